"""The gate of every built-in op. A declaration gives it the inputs and the measure of error. See docs/ops.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from tuner.variants.ops.dense import matrices
from tuner.variants.spec.declaration import Declaration
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case, Gate, Judge, Verdict, verdict_for
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Flag, Tensors

MARGIN = 10.0  # over torch's own error, or over ε if that is larger
LARGEST_BATCHED = 128  # up to this n, hard cases hold five matrices, and above it two


@dataclass(frozen=True)
class CaseMaker:
    """The first argument of a declaration's `example`, `hard_cases` and `judge`. Its `inputs` include the scalars."""

    declared: Declaration
    precision: Precision
    accuracy: Accuracy
    device: torch.device
    seed: int = 0

    def normal(self, *size: int) -> torch.Tensor:
        random = torch.Generator(self.device).manual_seed(self.seed + 1)
        return torch.randn(size, generator=random, dtype=self.precision.dtype, device=self.device)

    def factors(self, kind: str, batch: int, n: int) -> torch.Tensor:
        """Distinct lower factors that are all equally hard. They are column-major, as torch's are."""
        transposed = matrices.transposed_factor(kind, n, self.precision, self.device, self.seed)
        return matrices.with_flipped_signs(transposed, batch).mT

    def case(self, name: str, *inputs: Any, **flags: Flag) -> Case:
        count = sum(isinstance(x, torch.Tensor) for x in inputs)
        return Case(name, inputs[:count], self.judge(*inputs, **flags), flags, inputs[count:])

    def judge(self, *inputs: Any, **flags: Flag) -> Judge:
        if self.declared.judge:
            return self.declared.judge(self, *inputs, **flags)
        return self.within(self.limit(*inputs, **flags), *inputs, **flags)

    def limit(self, *inputs: Any, **flags: Flag) -> float:
        """The margin over torch's own error on these inputs. It is the same for both accuracies."""
        return MARGIN * max(self.declared.error(*inputs, *self.theirs(*inputs, **flags), **flags), 1)

    def theirs(self, *inputs: Any, **flags: Flag) -> Tensors:
        defaults = {name: values[0] for name, values in self.declared.flags.items()}
        return self.declared.baseline(*inputs, **defaults | flags)

    def within(self, limit: float, *inputs: Any, **flags: Flag) -> Judge:
        return lambda outputs: verdict_for(self.declared.error(*inputs, *outputs, **flags) / limit)


class DeclaredGate(Gate):
    def __init__(self, declared: Declaration, precision: Precision) -> None:
        self._declared, self.precision, self.check_shapes = declared, precision, declared.check_shapes

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        make = CaseMaker(self._declared, self.precision, accuracy, device, seed)
        return make.case("the timing input", *self._declared.example(make, *shape.sizes))

    def hard_shape(self, shape: Shape) -> Shape:
        largest = dict.fromkeys(self._declared.independent, 1) | dict(self._declared.largest_hard)
        return shape.with_sizes(**{axis: min(shape[axis], size) for axis, size in largest.items()})

    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        make = CaseMaker(self._declared, self.precision, accuracy, device)
        return iter(self._declared.hard_cases(make, *self.hard_shape(shape).sizes))

    def residual(self, inputs: Tensors, outputs: Tensors) -> float | None:
        if self._declared.scalars:
            return None
        return self._declared.error(*(x[: self._declared.reported_problems] for x in (*inputs, *outputs)))

    def fill_lanes(self, case: Case, lanes: int) -> Case:
        return self._declared.fill_lanes(case, lanes)

    def in_storage_order(self, case: Case, order: int) -> Case:
        turned = [name for bit, name in enumerate(self._declared.raced_in_both_orders) if order >> bit & 1]
        named = zip(self._declared.inputs, case.inputs, strict=True)
        return replace(case, inputs=tuple(matrices.in_other_order(x) if name in turned else x for name, x in named))


def hard_batch(n: int) -> int:
    return 5 if n <= LARGEST_BATCHED else 2


def beside_a_failure(fault_of: Callable[..., str | None], judge: Judge, failed: int = 0) -> Judge:
    """Judges two problems. `fault_of` takes the outputs of the one that must fail, and `judge` the other's."""

    def judge_both(outputs: Tensors) -> Verdict:
        if fault := fault_of(*(x[failed] for x in outputs)):
            return Verdict(fault=fault)
        return judge(tuple(x[1 - failed : 2 - failed] for x in outputs))

    return judge_both


def worst(measure: Callable[..., torch.Tensor], problems_at_a_time: int, *batches: torch.Tensor) -> float:
    """The largest measure of a batch, over ε. It goes in pieces for a CPU's cache, or in larger ones on a GPU."""
    step = max(problems_at_a_time, 1) * (128 if batches[0].is_cuda else 1)
    pieces = zip(*(each.split(step) for each in batches), strict=True)
    return float(torch.stack([measure(*piece) for piece in pieces]).max()) / torch.finfo(batches[0].dtype).eps
