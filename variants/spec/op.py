"""An op is identified by a name and a dtype. The rest of the package knows it only through the parts listed here."""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tuner.variants.errors import InputError, choose
from tuner.variants.spec.binding import Binding
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.family import Family, Value, Variant, has_binary, why_illegal
from tuner.variants.spec.gate import Gate
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.signature import Flags, Signature, Tensors
from tuner.variants.spec.targets import Target


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    name: str
    precision: Precision
    signature: Signature
    gate: Gate
    costs: Costs
    binding: Binding
    families: tuple[Family, ...]  # exactly one of them has no code, and stands for the baseline
    suites: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # named lists of shapes
    marker: bytes = b""  # every sound binary holds these bytes

    def __repr__(self) -> str:
        return f"{self.name} in {self.precision}"

    @property
    def axes(self) -> Axes:
        return self.signature.axes

    @property
    def version(self) -> str:
        """Changes whenever an edit may have changed what a user's op computes. It is empty for a built-in op."""
        return ""

    @property
    def is_built_in(self) -> bool:
        return True

    @property
    def baseline_binary(self) -> bytes | None:
        """The binary that a row holds if the baseline was the fastest."""
        return None

    @property
    def packages(self) -> frozenset[str]:
        """The installed packages that a user's op file imports, besides torch and the standard library."""
        return frozenset()

    def place_of(self, error: BaseException) -> str | None:
        """The file and line of a user's Python at which the error was raised."""
        return None

    @functools.cached_property
    def baseline_variant(self) -> Variant:
        firsts = (next(family.variants()) for family in self.families)
        return next(variant for variant in firsts if not has_binary(variant))

    def with_flags(self, flags: Flags) -> "Op":
        """The same op and kernels, for calls with these flags."""
        if not flags:
            return self
        binding = replace(self.binding, baseline=functools.partial(self.binding.baseline, **flags))
        return replace(self, signature=self.signature.with_flags(flags), binding=binding)

    def with_alignment(self, alignment: int) -> "Op":
        """The same op, for a kernel whose inputs must be at multiples of this many bytes."""
        signature = copy.copy(self.signature)
        signature.alignment = alignment
        return replace(self, signature=signature)

    def copy_test(self, like: Tensors) -> Callable[[Tensors], bool]:
        """A quick test of whether the addresses of inputs with these sizes make `signature.operands` copy one."""
        return lambda inputs: False

    def accepts(self, binary: bytes | None) -> bool:
        """Whether a published row with this binary was made for the op's present version."""
        return binary is None or self.marker in binary

    def variant_in(self, binary: bytes | None) -> Variant | None:
        """The variant that a binary was built from, if the binary needs its family's constraints and `dims` to run."""
        return None

    def legal(self, shape: Shape, target: Target) -> list[Variant]:
        return [
            variant
            for family in self.families
            if family.runs_on(target)
            for variant in family.variants()
            if why_illegal(variant, shape, target) is None
        ]

    def starting_variants(self, shape: Shape, target: Target) -> list[Variant]:
        """The legal variants that the families recommend trying first."""
        families = [family for family in self.families if family.runs_on(target)]
        named = (family.variant(params) for family in families for params in family.starting_params(shape, target))
        return [variant for variant in dict.fromkeys(named) if why_illegal(variant, shape, target) is None]

    def variant(self, text: str) -> Variant:
        """The variant with this id. Its parameters may come in any order, and the op may be left out."""
        name, _, settings = text.strip().removeprefix(f"{self.name}/").partition("/")
        choose("family", name, {family.name: family for family in self.families})
        pairs = [[part.strip() for part in setting.partition("=")] for setting in filter(None, settings.split(","))]
        # Of the families with this name, take the one that knows most of the given values.
        family = max(
            (family for family in self.families if family.name == name),
            key=lambda family: sum(value in map(str, family.parameters.get(key, ())) for key, _, value in pairs),
        )
        params: dict[str, Value] = {}
        for key, _, value in pairs:
            values = choose(f"parameter of {name}", key, family.parameters)
            if key in params:
                raise InputError(f"variant {text!r} sets {key} twice")
            params[key] = choose(f"value of {key}", value, {str(each): each for each in values})
        if missing := [key for key in family.parameters if key not in params and key not in family.defaults]:
            raise InputError(f"variant {text!r} does not set {', '.join(missing)}")
        if family.points and params not in family.points:
            raise InputError(f"{name} has no variant with the values of {text!r}")
        return family.variant(params)
