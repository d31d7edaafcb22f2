"""A built-in op as its folder declares it. The registry makes an `Op` of it for each precision."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from tuner.variants.errors import InputError
from tuner.variants.spec.binding import Binding
from tuner.variants.spec.family import Family
from tuner.variants.spec.gate import Case, Judge
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.signature import Flag, Flags, Signature


class Operand(NamedTuple):
    """An input or an output, for one problem. The dimensions that lead these broadcast, and make the axis `batch`."""

    # Each is an axis. For an output it may be a function, which takes the other axes and the flags by name.
    sizes: tuple[str | Callable[..., int], ...]
    dtype: torch.dtype | None = None  # None for the op's own
    column_major: bool = False  # An input may have any strides, and this is how its example is stored.
    only_if: Callable[..., bool] | None = None  # Takes the flags by name. A call for which it fails lacks this output.


SQUARE = Operand(("n", "n"), column_major=True)
INFO = Operand((), torch.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Declaration(Binding):
    """Below, `sizes` stands for the size of each of the op's axes in order, and `make` for a `CaseMaker`."""

    name: str
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]  # an `info` comes last
    # Numbers that follow the tensors, each a float, an int or a bool. A kernel finds them after its outputs.
    scalars: Mapping[str, type] = field(default_factory=dict)
    # The values of each flag, its default first. A kernel finds the index of each value after the strides.
    flags: Mapping[str, tuple[Flag, ...]] = field(default_factory=dict)
    gives_up_in: str = ""  # the output in which a kernel leaves a problem to torch: see `Alarm`
    raced_in_both_orders: tuple[str, ...] = ()  # inputs that are timed by rows and by columns: see `storage_order`
    signature: Callable[["Declaration", Precision], Signature] | None = None  # for another way to make the batch

    families: Callable[[str, Precision], Iterable[Family]] = lambda name, precision: ()
    method: str = "batched"  # the baseline's variant is library/method=…
    marker: bytes = b""  # a published binary that lacks these bytes is wrong for some inputs, and is not used
    suites: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # named lists of shapes

    flops: Callable[..., float]  # (*sizes)
    traffic: Callable[..., float] | None = None  # (*sizes): elements read and written; by default, every operand's
    memory: Callable[..., int] | None = None  # (*sizes): elements that checking and timing a kernel need
    # The axes that count independent problems. A row serves any size on them, and is checked at 1 and at this size.
    independent: Mapping[str, int] = field(default_factory=lambda: {"batch": 1})
    # For another axis, from a row's own size to the ends of its range. The default is `orders_around`.
    ranges: Mapping[str, Callable[[int], tuple[int, int]]] = field(default_factory=dict)
    gain_kept: float = 1  # the share of a row's speed-up that is counted on, a doubling of the work away from its shape

    check_shapes: tuple[str, ...]  # small shapes for `tuner check`, some with whole tiles and some without
    example: Callable[..., tuple[torch.Tensor | float, ...]]  # (make, *sizes): typical tensors and scalars
    hard_cases: Callable[..., Iterable[Case]]  # (make, *sizes): what else a finalist must pass
    # (*tensors, *scalars, *outputs, **flags): the worst error in units of ε. It gets only the flags that a case sets.
    error: Callable[..., float]
    judge: Callable[..., Judge] | None = None  # (make, *tensors), if a margin over torch's `error` is not the rule
    largest_hard: Mapping[str, int] = field(default_factory=dict)  # hard cases need be no larger on these axes
    reported_problems: int | None = 1  # how many problems of the timing input give the table's residual; None for all
    fill_lanes: Callable[[Case, int], Case] = lambda case, lanes: case  # see `Gate.fill_lanes`

    def outputs_for(self, flags: Flags) -> dict[str, Operand]:
        return {name: each for name, each in self.outputs.items() if not each.only_if or each.only_if(**flags)}

    def __post_init__(self) -> None:
        if self.saved is not Binding.saved and not self.gradients:
            raise InputError(f"{self.name} has no gradients of its own, so it must save its inputs for autograd")
        if "info" in self.outputs and self.gives_up_in not in ("", "info"):
            raise InputError(f"{self.name} can give up only in its info, which programs check")
