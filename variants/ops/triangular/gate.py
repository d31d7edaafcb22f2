"""The accuracy gates of the two solves. See docs/accuracy.md."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from tuner.variants.ops.dense.factors import ILL_CONDITIONED, factors, in_other_order, normal, with_nan_above
from tuner.variants.ops.triangular.residuals import backward_error
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case, Gate, Judge, Verdict, verdict_for
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Flags, Tensors

MARGIN = 10.0  # over torch's own error, or over ε if that is larger
MOST_HARD_COLUMNS = 70  # more than any kernel's tile of right-hand sides, and ragged
STEEP_ROWS = 16  # the inverse of so many rows is about a million times their size
LARGEST_BATCHED = 128  # up to this n, hard cases hold five matrices, and above it two


@dataclass(frozen=True)
class _Gate(Gate):
    """What the two gates share. Both accuracies are held to the same limit."""

    precision: Precision
    check_shapes = ("21x5x3", "3x32x1", "2x45x19", "1x150x2")

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        factor = factors("dense", shape["batch"], shape["n"], self.precision, device, seed)
        return self._case("the timing input", factor, normal(shape.sizes, factor, seed))

    def hard_shape(self, shape: Shape) -> Shape:
        return shape.with_sizes(batch=1, k=min(shape["k"], MOST_HARD_COLUMNS))

    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        n, k = shape["n"], min(shape["k"], MOST_HARD_COLUMNS)
        batch = 5 if n <= LARGEST_BATCHED else 2
        for kind in (*ILL_CONDITIONED, "steep"):
            factor = (
                _steep(n, self.precision, device) if kind == "steep" else factors(kind, 1, n, self.precision, device)
            )
            b = normal((1, n, k), factor)
            yield self._case(f"a {kind} factor", factor, b)
            # Here the solution is far smaller than A⁻¹ could make it, which a product with an inverse gets wrong.
            for triangle in self._triangles(factor):
                b = triangle @ b
            yield self._case(f"a {kind} factor with a small solution", in_other_order(factor), b)
        factor = factors("dense", batch, n, self.precision, device)
        b = normal((batch, n, k), factor)
        for scale in self.precision.test_scales:
            root = scale ** (1 / len(self._triangles(factor)))
            yield self._case(f"input times {scale:g}", factor[:1] * root, b[:1] * scale)
        yield self._case("scaled columns", factor[:1] * normal((n,), factor).exp() ** 2, b[:1])
        yield from self._in_every_form(factor, b)
        yield self._case("one matrix for a batch", factor[0], b)
        yield self._case("a matrix for each leading index", factor[:2, None], normal((2, 3, n, min(k, 5)), factor))
        yield self._case("a matrix for each trailing index", factor[:2], normal((3, 2, n, 1), factor))
        yield self._case("one right-hand side for a batch", factor, b[0])
        yield self._with_a_zero_pivot(factor[:2], b[:2])

    def in_other_storage_order(self, case: Case) -> Case:
        factor, b = self._inputs(*case.inputs)
        return replace(case, inputs=self._inputs(in_other_order(factor), b))

    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        factor, b = self._inputs(*inputs)
        return backward_error(self._triangles(factor[:1]), outputs[0][:1], b[:1])

    @abstractmethod
    def _inputs(self, factor: torch.Tensor, b: torch.Tensor) -> Tensors:
        """In the order that the op takes them. Applied twice, it gives the factor first again."""

    @abstractmethod
    def _triangles(self, factor: torch.Tensor) -> Tensors:
        """The matrices that turn X into B, in the order in which they are applied."""

    @abstractmethod
    def _in_every_form(self, factor: torch.Tensor, b: torch.Tensor) -> Iterator[Case]:
        """Every flag and storage order, with NaN wherever a kernel must not read."""

    def _case(self, name: str, factor: torch.Tensor, b: torch.Tensor) -> Case:
        triangles, x = self._triangles(factor), b
        for triangle, upper in zip(triangles[::-1], (False, True), strict=False):
            x = torch.linalg.solve_triangular(triangle, x, upper=upper)
        limit = MARGIN * max(backward_error(triangles, x, b), 1)
        return Case(
            name, self._inputs(factor, b), lambda outputs: verdict_for(backward_error(triangles, outputs[0], b) / limit)
        )

    def _with_a_zero_pivot(self, factor: torch.Tensor, b: torch.Tensor) -> Case:
        """The first matrix is singular. As in torch, its solution is not finite from there on, and no other suffers."""
        row, singular = factor.shape[-1] // 2, factor.clone()
        singular[0, row, row] = 0
        judge_second = self._case("", factor[1:], b[1:]).judge
        first_lost = row if len(self._triangles(factor)) == 1 else 0

        def judge(outputs: Tensors) -> Verdict:
            (x,) = outputs
            if x[0, first_lost:].isfinite().any() or not x[0, :first_lost].isfinite().all():
                return Verdict(fault="the solution is not finite in just the rows where torch's is")
            return judge_second((x[1:],))

        return Case("a zero on the diagonal", self._inputs(singular, b), judge)


class SolveGate(_Gate):
    def _inputs(self, factor: torch.Tensor, b: torch.Tensor) -> Tensors:
        return factor, b

    def _triangles(self, factor: torch.Tensor) -> Tensors:
        return (factor,)

    def _in_every_form(self, factor: torch.Tensor, b: torch.Tensor) -> Iterator[Case]:
        for unit in (False, True):
            lower = factor / factor.diagonal(dim1=-2, dim2=-1).unsqueeze(-2) if unit else factor
            judge = self._case("", lower, b).judge
            lower = with_nan_above(lower, 0 if unit else 1)
            for upper, left, reordered in itertools.product((False, True), repeat=3):
                a, sides = in_other_order(lower) if reordered else lower, b if reordered == unit else in_other_order(b)
                yield _restated(a, sides, judge, {"upper": upper, "left": left, "unitriangular": unit})


def _steep(n: int, precision: Precision, device: torch.device) -> torch.Tensor:
    """Small triangles along the diagonal, whose inverses more than double from each row to the next."""
    identity, block = torch.eye(n, dtype=precision.dtype, device=device), torch.arange(n, device=device) // STEEP_ROWS
    below = (1 + normal((n, n), identity).sigmoid()).tril_(-1).mul_(block[:, None] == block)
    return (identity - below)[None]


def _restated(lower: torch.Tensor, b: torch.Tensor, judge: Judge, flags: Flags) -> Case:
    """The system lower·X = b, reversed and transposed into the form that the flags call for."""
    left, reverses = flags["left"], flags["upper"] == flags["left"]
    inputs = (lower.flip((-2, -1)), b.flip(-2)) if reverses else (lower, b)

    def judge_restated(outputs: Tensors) -> Verdict:
        x = outputs[0] if left else outputs[0].mT
        return judge((x.flip(-2) if reverses else x,))

    inputs = inputs if left else (inputs[0].mT, inputs[1].mT)
    name = ", ".join(f"{flag}={value}" for flag, value in flags.items())
    return Case(f"{name} and strides {inputs[0].stride()[1:]}", inputs, judge_restated, flags)


class CholeskySolveGate(_Gate):
    def _inputs(self, factor: torch.Tensor, b: torch.Tensor) -> Tensors:
        return b, factor

    def _triangles(self, factor: torch.Tensor) -> Tensors:
        return factor.mT, factor

    def _in_every_form(self, factor: torch.Tensor, b: torch.Tensor) -> Iterator[Case]:
        judge, lower = self._case("", factor, b).judge, with_nan_above(factor)
        for a, sides in itertools.product((lower, in_other_order(lower)), (b, in_other_order(b))):
            yield Case(f"strides {a.stride()[1:]} and {sides.stride()[1:]}", (sides, a), judge)
