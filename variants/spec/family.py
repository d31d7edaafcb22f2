"""A *family* is a kernel with parameters. A *variant* is a family with a value for each parameter."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.values import ACCURACIES as ACCURACIES
from tuner.values import Accuracy as Accuracy
from tuner.variants.spec.plain_function import PlainFunction
from tuner.variants.spec.precision import DEFAULT_PRECISION, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Platform, Target

Value = int | str
Params = Mapping[str, Any]
LARGEST_GRAPH_INPUT = 1 << 28  # the most bytes of input for which a driver is run from a CUDA graph


@dataclass(frozen=True)
class Constraint:
    reason: str  # why a variant that breaks it is never built
    holds: Callable[[Params, Shape, Target], bool]
    only_in_search: bool = False  # whether a published variant may still serve the shapes where this does not hold


@dataclass(frozen=True)
class Footprint:
    """The resources that a CUDA variant needs at a shape, as far as the compiler does not report them."""

    launches: int  # how many of our own kernels one call launches
    threads: int  # per block
    shared_bytes: int  # of dynamic shared memory, per block


@dataclass(frozen=True, eq=False)
class Family:
    """A family with no template, driver or archived file is the op's baseline. Several families may share a name."""

    op: str
    name: str
    parameters: Mapping[str, tuple[Value, ...]]
    # For a parameter that came after a release, the value that the released variants have. Ids leave that value out.
    defaults: Params = field(default_factory=dict, kw_only=True)
    platform: Platform | None = None  # None if it runs wherever torch does
    template: Path | None = None
    precision: Precision = DEFAULT_PRECISION
    # The C++ type to export, with a {field} for each parameter and {scalar} for the precision's own type.
    instantiation: str = ""
    headers: tuple[str, ...] = ()  # other headers that the template needs; their names may have fields too
    plain: PlainFunction | None = None  # if set, `template` is a source file and `instantiation` names its function
    # The folder that a user's source may include files from. If it is set, the emulator takes ordinary CUDA.
    folder: Path | None = None
    # The `dims` of the C interface.
    dims: Callable[[Params, Shape], Sequence[int]] = lambda params, shape: shape.sizes
    points: tuple[Params, ...] = ()  # if there are any, only these combinations of values are variants
    driver: Path | None = None  # Python that composes the kernel with torch calls: see load/host.py
    archived: Mapping[str, str] = field(default_factory=dict)  # other files for its binary's archive, by name
    imports: str = ""  # a digest of the modules that its op file imports, which its binary does not carry
    constraints: tuple[Constraint, ...] = ()
    # The parameters of the variants that a search should try first. Any that are not legal are skipped.
    starting_params: Callable[[Shape, Target], Iterable[Params]] = lambda shape, target: ()
    # The best accuracy that a variant is meant to reach. The gate decides whether it does.
    accuracy: Callable[[Params], Accuracy] = lambda params: "strict"
    # How many problems a thread works on at once, with one in each SIMD lane.
    problems_at_once: Callable[[Params], int] = lambda params: 1
    # The share of its full throughput that a thread keeps, even if most of those lanes are empty.
    least_rate_share: float = 0
    footprint: Callable[[Params, Shape], Footprint] | None = None

    def runs_on(self, target: Target) -> bool:
        return self.platform in (None, target.platform)

    def variant(self, params: Params) -> "Variant":
        params = {**self.defaults, **params}
        named = (name for name in sorted(self.parameters) if (name, params[name]) not in self.defaults.items())
        text = ",".join(f"{name}={params[name]}" for name in named)
        return Variant(f"{self.op}/{self.name}/{text}", self.name, params, self, self.precision.name)

    def variants(self) -> Iterator["Variant"]:
        """Yields every combination of values, legal or not."""
        product = itertools.product(*self.parameters.values())
        return map(self.variant, self.points or (dict(zip(self.parameters, each, strict=True)) for each in product))


@dataclass(frozen=True)
class Variant:
    """A family with every parameter set. Its id and its dtype fix its code."""

    id: str
    family: str = field(compare=False)
    params: dict[str, Any] = field(compare=False)
    _family: Family = field(compare=False, repr=False)
    dtype: str = DEFAULT_PRECISION.name

    def __str__(self) -> str:
        return self.id


def family_of(variant: Variant) -> Family:
    return variant._family


def has_binary(variant: Variant) -> bool:
    family = variant._family
    return bool(family.template or family.driver or family.archived)


def why_illegal(variant: Variant, shape: Shape, target: Target) -> str | None:
    """Returns why the variant is not legal at this shape and target, or None if it is legal."""
    family = variant._family
    if not family.runs_on(target):
        return f"{family.name} is a {family.platform} family"
    return next((rule.reason for rule in family.constraints if not rule.holds(variant.params, shape, target)), None)
