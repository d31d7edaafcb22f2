"""Diagonally dominant tridiagonal systems: lower[i]·x[i − 1] + diagonal[i]·x[i] + upper[i]·x[i + 1] = rhs[i]."""

import itertools
import math
from collections.abc import Iterator

import torch

from tuner.variants.ops.catalog import AXES
from tuner.variants.ops.tridiagonal import gate
from tuner.variants.ops.tridiagonal.families import FAMILIES
from tuner.variants.ops.tridiagonal.reduction import dtype_of, neighbours, size_of, solve, without_corners
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.op import Again, Case, Layout, Op, Tensors
from tuner.variants.spec.shape import LARGEST_SIZE, Shape


class Tridiagonal(Op):
    """`batch` counts the systems, and `rhs` the right-hand sides of each."""

    name = "tridiagonal"
    axes = AXES[name]
    dtype = torch.float32
    families = FAMILIES
    suites = {}  # noqa: RUF012
    check_shapes = ("70x17", "33x64x2", "5x1", "2x1100x5")
    broadcasts = has_tangents = True

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        return (solve(*inputs),)

    def fake(self, *inputs: torch.Tensor) -> Tensors:
        return (inputs[-1].new_empty(size_of(*inputs), dtype=dtype_of(*inputs)),)

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        size, shared = size_of(*inputs), _shared(*inputs)
        return Shape(
            self.axes, (math.prod(size[: shared.start] + size[shared.stop : -1]), size[-1], math.prod(size[shared]))
        )

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """Each is outer × rhs × inner × n, and a coefficient has 1 for rhs."""
        size, shared = size_of(*inputs), _shared(*inputs)
        outer, inner = math.prod(size[: shared.start]), math.prod(size[shared.stop : -1])
        *coefficients, rhs = (x.expand(size) for x in inputs)
        first: list[slice | int] = [*[slice(None)] * shared.start, *[0] * len(size[shared])]
        return tuple(x.reshape(outer, -1, inner, size[-1]) for x in (*(x[*first] for x in coefficients), rhs))

    def strides(self, *operands: torch.Tensor) -> list[int]:
        strides = [stride * (size > 1) for x in operands for size, stride in zip(x.shape, x.stride(), strict=True)]
        return [*strides, operands[0].shape[2]]

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        return (Layout.contiguous(size_of(*inputs), self.dtype),)

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        return gate.timing_case(shape, device, seed)

    def gate_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        return gate.hard_cases(shape["n"], device)

    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        return gate.measure_for(tuple(x[:64] for x in inputs))(outputs[0][:64])

    def ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """A factor of two each way. Odd sizes are ragged."""
        low, high = (shape["n"] // 2 - 1) | 1, min(2 * shape["n"] + 1, LARGEST_SIZE)
        return shape.with_sizes(batch=1, n=max(low, 1), rhs=1), shape.with_sizes(batch=1, n=high, rhs=3)

    def served(self, low: Shape, high: Shape) -> dict[str, tuple[int, int]]:
        # Systems and right-hand sides are independent, and the gate has several of each.
        return {"batch": (1, LARGEST_SIZE), "n": (low["n"], high["n"]), "rhs": (1, LARGEST_SIZE)}

    def memory(self, shape: Shape) -> int:
        """Most of it is the float64 solve, of the timing input and of nine systems in the gate."""
        return 200 * shape["n"] * (self.problems(shape) + 9)

    def flops(self, shape: Shape) -> float:
        return shape["batch"] * shape["n"] * (3 + 5 * shape["rhs"])

    def traffic(self, shape: Shape) -> float:
        return 4 * shape["batch"] * shape["n"] * (3 + 2 * shape["rhs"])

    def problems(self, shape: Shape) -> int:
        return shape["batch"] * shape["rhs"]

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return *inputs[:3], *outputs

    def gradients(self, again: Again, saved: Tensors, cotangents: Tensors) -> Tensors:
        """One solve with the transpose. Autograd sums over what was broadcast."""
        (lower, diagonal, upper, x), (cotangent,) = saved, cotangents
        (y,) = again(torch.atleast_1d(upper).roll(1, -1), diagonal, torch.atleast_1d(lower).roll(-1, -1), cotangent)
        before, after = neighbours(x)
        return -y * before, -y * x, -y * after, y

    def tangents(self, again: Again, saved: Tensors, tangents: Tensors) -> tuple[torch.Tensor | None, ...]:
        (*coefficients, x), (lower, diagonal, upper, rhs) = saved, tangents
        if x.shape[-1] == 0:
            return (torch.zeros_like(x),)
        (lower, upper), (before, after) = without_corners(lower, upper, x.shape[-1]), neighbours(x)
        return again(*coefficients, rhs - lower * before - diagonal * x - upper * after)


def _shared(*inputs: torch.Tensor) -> slice:
    """The largest run of leading dimensions along which only the right-hand side changes."""
    size = size_of(*inputs)
    strides = [x.expand(size).stride() for x in inputs[:3]]

    def is_shared(dim: int) -> bool:
        return size[dim] == 1 or not any(each[dim] for each in strides)

    runs = [list(dims) for shared, dims in itertools.groupby(range(len(size) - 1), is_shared) if shared]
    slices = [slice(0, 0), *(slice(run[0], run[-1] + 1) for run in runs)]
    return max(slices, key=lambda run: math.prod(size[run.start : run.stop]))
