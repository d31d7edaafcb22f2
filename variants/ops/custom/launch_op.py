"""The op of one Triton kernel at one of its keys. It has a single shape, and each config is a variant.

There is no torch function to compare with. The baseline is the *reference*, a config that most others agree with.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import InputError
from tuner.variants.load import archive
from tuner.variants.load.launches.description import FORM, MEMBER, Description
from tuner.variants.load.launches.saved import SavedLaunch
from tuner.variants.spec.binding import Binding
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.family import Family, Params, Variant
from tuner.variants.spec.gate import Gate
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import ALL_PRECISIONS
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.signature import Signature
from tuner.variants.spec.targets import Target, host_target

ARGUMENTS_GONE = "a Triton kernel's arguments are not kept, so it runs only while its program is tuned"
_COPIES = 8  # of the arguments, at most, that checking holds


@dataclass(frozen=True, eq=False, kw_only=True)
class TritonFamily(Family):
    """The configs of an autotuned kernel, from an op file or from a program."""

    describe: Callable[[Shape, Target], Description]
    provenance: tuple[str, str] | None = None  # of its trials, if that is not the usual compiler and source


def _only_replayed(*_: object, **__: object) -> NoReturn:
    raise InputError(ARGUMENTS_GONE)


class _Signature(Signature):
    shape_of = operands = outputs = _only_replayed

    def __init__(self, axes: Axes) -> None:
        self.axes = axes


class _Gate(Gate):
    """The checks are in tuner/measure/replay.py, since no other inputs can be made."""

    timing_case = hard_cases = dry_run = _only_replayed

    def __init__(self, shape: Shape) -> None:
        self.check_shapes = (str(shape),)


class _Costs(Costs):
    def __init__(self, size: int) -> None:
        self._size = max(size, 1)

    def flops(self, shape: Shape) -> float:
        return self._size

    def traffic(self, shape: Shape) -> float:
        return self._size

    def memory(self, shape: Shape) -> int:
        return _COPIES * self._size

    def reach(self, axis: str, size: int) -> tuple[int, int]:
        return size, size

    def distance(self, one: Shape, other: Shape) -> float:
        sizes = sum(abs(math.log2(one[axis] / other[axis])) for axis in one.axes if axis != FORM)
        return sizes + (one[FORM] != other[FORM])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LaunchOp(Op):
    description: Description
    shape: Shape
    saved: SavedLaunch | None  # None if it is from a row
    scratch: frozenset[str]  # the arguments that need not agree
    reference: Params
    # The rest is what the vote found out, and stays in the search process.
    failures: Mapping[Variant, Any] = field(default_factory=dict)  # the finding of each config that failed
    reference_runs: bool = False
    dispute: str = ""  # why the op cannot be tuned, as when the reference has no majority

    def __reduce__(self) -> tuple[object, ...]:
        return launch_op, (self.description, self.saved, self.scratch, self.reference)

    @property
    def family(self) -> TritonFamily:
        (family,) = self.families
        assert isinstance(family, TritonFamily)
        return family

    @functools.cached_property
    def baseline_variant(self) -> Variant:
        return self.family.variant(self.reference)

    @property
    def baseline_binary(self) -> bytes:
        return build(recipe_for(self.baseline_variant, host_target()))

    def starting_variants(self, shape: Shape, target: Target) -> list[Variant]:
        return [self.baseline_variant]

    def accepts(self, binary: bytes | None) -> bool:
        other = description_in(binary)
        return (other.toolchain, other.digest) == (self.description.toolchain, self.description.digest)


def launch_op(
    description: Description,
    saved: SavedLaunch | None = None,
    scratch: frozenset[str] = frozenset(),
    reference: Params | None = None,
) -> LaunchOp:
    name, points = description.name, tuple(params for params, _ in description.configs)
    precision = next(each for each in ALL_PRECISIONS if each.name == description.dtype)
    shape = Shape(Axes(description.shape), tuple(description.shape.values()))
    # Times hold for launches of about one size, and a wrong result for any: see `known_failures`.
    checked = hashlib.sha256(repr((description.shape, sorted(scratch))).encode()).hexdigest()[:16]
    source_hash = f"{description.digest}-{checked}-{round(math.log2(max(saved.cost, 1))) if saved else 0}"
    family = TritonFamily(
        name,
        "config",
        {each: tuple(dict.fromkeys(point[each] for point in points)) for each in points[0]},
        precision=precision,
        points=points,
        archived={MEMBER: description.text},
        describe=lambda shape, target: description,
        provenance=(description.toolchain, source_hash),
    )
    parts = _Signature(shape.axes), _Gate(shape), _Costs(saved.size if saved else 0), Binding(baseline=_only_replayed)
    own: dict[str, Any] = {"description": description, "shape": shape, "saved": saved, "scratch": scratch}
    return LaunchOp(name, precision, *parts, (family,), **own, reference=reference or points[0])


def description_in(binary: bytes | None) -> Description:
    return Description.parse(archive.unpack(binary or b"")[1][MEMBER])
