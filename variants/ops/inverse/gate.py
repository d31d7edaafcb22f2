"""The accuracy gates of `cholesky_inverse` and `cholesky_backward`. See docs/accuracy.md."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from tuner.variants.ops.dense.factors import ILL_CONDITIONED, factors, in_other_order, normal, with_nan_above
from tuner.variants.ops.inverse.binding import BackwardBinding, InverseBinding
from tuner.variants.ops.inverse.residuals import backward_error, inverse_error
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case, Gate, Verdict, verdict_for
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

MARGIN = 10.0  # over torch's own error, or over ε if that is larger
LARGEST_BATCHED = 128  # up to this n, hard cases hold five matrices, and above it two


@dataclass(frozen=True)
class _Gate(Gate):
    """What the two gates share. Both accuracies are held to the same limit."""

    precision: Precision
    check_shapes = ("21x5", "3x32", "2x45", "1x150")

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        inputs = self._inputs(factors("dense", shape["batch"], shape["n"], self.precision, device, seed), seed)
        return self._case("the timing input", inputs, self._limit(inputs))

    def hard_shape(self, shape: Shape) -> Shape:
        return shape.with_sizes(batch=1)

    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        n = shape["n"]
        for kind in ILL_CONDITIONED:
            inputs = self._inputs(factors(kind, 1, n, self.precision, device))
            yield self._case(f"a {kind} factor", inputs, self._limit(inputs))
        factor, *others = inputs = self._inputs(
            factors("dense", 5 if n <= LARGEST_BATCHED else 2, n, self.precision, device)
        )
        limit = self._limit(inputs)
        for scale in self.precision.test_scales:
            scaled = (factor[:1] * math.sqrt(scale), *(x[:1] for x in others))
            yield self._case(f"the factor of a matrix times {scale:g}", scaled, limit)
        judge = self._case("", inputs, limit).judge
        for stored in itertools.product(*((x, in_other_order(x)) for x in map(with_nan_above, inputs))):
            yield Case(f"NaN above the diagonal, with strides {[x.stride()[1:] for x in stored]}", stored, judge)
        yield self._beside_a_singular_factor(tuple(x[:2] for x in inputs), limit)

    def in_other_storage_order(self, case: Case) -> Case:
        return replace(case, inputs=(in_other_order(case.inputs[0]), *case.inputs[1:]))

    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        return self._error(tuple(x[:1] for x in inputs), outputs[0][:1])

    @abstractmethod
    def _inputs(self, factor: torch.Tensor, seed: int = 0) -> Tensors: ...

    @abstractmethod
    def _error(self, inputs: Tensors, result: torch.Tensor) -> float: ...

    @abstractmethod
    def _baseline(self, inputs: Tensors) -> torch.Tensor: ...

    def _limit(self, inputs: Tensors) -> float:
        """The matrices of a batch are equally hard, so large ones need torch's error on only the first."""
        some = inputs if inputs[0].shape[-1] <= LARGEST_BATCHED else tuple(x[:1] for x in inputs)
        return MARGIN * max(self._error(some, self._baseline(some)), 1)

    def _case(self, name: str, inputs: Tensors, limit: float) -> Case:
        return Case(name, inputs, lambda outputs: verdict_for(self._error(inputs, outputs[0]) / limit))

    def _beside_a_singular_factor(self, pair: Tensors, limit: float) -> Case:
        """The runtime knows a singular factor by the first element of its result. The other matrix must not suffer."""
        last, singular = pair[0].shape[-1] - 1, pair[0].clone()
        singular[0, last, last] = 0
        judge_second = self._case("", tuple(x[1:] for x in pair), limit).judge

        def judge(outputs: Tensors) -> Verdict:
            if outputs[0][0, 0, 0].isfinite():
                return Verdict(fault="the result for a singular factor starts with a finite number")
            return judge_second((outputs[0][1:],))

        return Case("a zero on the diagonal", (singular, *pair[1:]), judge)


class InverseGate(_Gate):
    def _inputs(self, factor: torch.Tensor, seed: int = 0) -> Tensors:
        return (factor,)

    def _error(self, inputs: Tensors, result: torch.Tensor) -> float:
        return inverse_error(inputs[0], result)

    def _baseline(self, inputs: Tensors) -> torch.Tensor:
        return InverseBinding().baseline(*inputs)[0]


class BackwardGate(_Gate):
    def _inputs(self, factor: torch.Tensor, seed: int = 0) -> Tensors:
        return factor, normal(tuple(factor.shape), factor, seed)

    def _error(self, inputs: Tensors, result: torch.Tensor) -> float:
        return backward_error(inputs[0], inputs[1], result)

    def _baseline(self, inputs: Tensors) -> torch.Tensor:
        return BackwardBinding().baseline(*inputs)[0]
