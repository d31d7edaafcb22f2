"""Batched fp32 Cholesky: `L, info` as from `torch.linalg.cholesky_ex`."""

import math
from collections.abc import Iterator, Mapping

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import AXES
from tuner.variants.ops.cholesky import derivatives, gate, parity
from tuner.variants.ops.cholesky.cpu.interleaved import INTERLEAVED, LARGEST_INTERLEAVED
from tuner.variants.ops.cholesky.cpu.packed import PACKED
from tuner.variants.ops.cholesky.cuda import FAMILIES as CUDA_FAMILIES
from tuner.variants.ops.cholesky.residuals import residual
from tuner.variants.spec.family import Accuracy, Family
from tuner.variants.spec.op import Again, Case, Layout, Op, Override, Tensors
from tuner.variants.spec.shape import LARGEST_SIZE, Shape

LIBRARY = Family("cholesky", "library", {"method": ("batched",)})

_SMALL = ("4096x32", "1024x64", "256x128", "64x256", "16x512", "4x1024", "2x2048", "8x2048", "1x4096")
_LARGE = ("640x512", "60x1024", "2x4096", "1x8192", "1x16384", "1x32768")


class Cholesky(Op):
    name = "cholesky"
    axes = AXES[name]
    dtype = torch.float32
    families = (*CUDA_FAMILIES, INTERLEAVED, PACKED, LIBRARY)
    suites = {"cholesky9": _SMALL, "cholesky15": _SMALL + _LARGE}  # noqa: RUF012
    check_shapes = ("5x17", "3x45", "2x128", "3x203")
    broadcasts = has_tangents = has_info = True
    checking_operators = ("linalg_cholesky", "linalg_cholesky.out")

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        outputs: Tensors = torch.linalg.cholesky_ex(*inputs)
        return outputs

    def transposed_baseline(self, *inputs: torch.Tensor) -> Tensors:
        upper, info = torch.linalg.cholesky_ex(inputs[0].mT, upper=True)
        return upper.clone(memory_format=torch.contiguous_format).mT, info

    def rescue(self, inputs: Tensors, outputs: Tensors, transposed: bool) -> bool:
        (a,), (factor, info) = inputs, outputs
        failed = info != 0
        if failed.all():
            return False
        redone, still_failed = (self.transposed_baseline if transposed else self.baseline)(a[failed])
        # torch's rounding depends on a matrix's place in its batch, so it may yet succeed in the caller's own.
        if still_failed.any():
            return False
        factor[failed] = redone
        info.zero_()
        return True

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        (a,) = inputs
        if a.layout != torch.strided or a.dim() < 2 or a.shape[-1] != a.shape[-2]:
            raise InputError(f"cholesky takes dense square matrices, not a {a.layout} tensor of {tuple(a.shape)}")
        return Shape(self.axes, (math.prod(a.shape[:-2]), a.shape[-1]))

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        (a,) = inputs
        return (a.reshape(-1, *a.shape[-2:]),)

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        *batch, _, n = size = tuple(inputs[0].shape)
        info = Layout.contiguous(batch, torch.int32)
        return Layout(size, (*(step * n * n for step in info.stride), 1, n), self.dtype), info

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        return gate.timing_case(shape["batch"], shape["n"], accuracy, device, seed)

    def gate_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        return gate.hard_cases(shape["n"], accuracy, device)

    def filling(self, case: Case, lanes: int) -> Case:
        return gate.repeated(case, lanes) if lanes and case.inputs[0].shape[-1] <= LARGEST_INTERLEAVED else case

    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        # The rest of the timing batch differs from its first matrix only in signs.
        return residual(inputs[0][:1], outputs[0][:1])

    def ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """A factor of √2 each way, so that rows at powers of two leave no gap. Odd sizes are ragged."""
        n = shape["n"]
        low, high = (int(n / math.sqrt(2)) - 1) | 1, math.ceil(n * math.sqrt(2)) | 1
        return shape.with_sizes(batch=1, n=max(low, 1)), shape.with_sizes(batch=1, n=high)

    def served(self, low: Shape, high: Shape) -> dict[str, tuple[int, int]]:
        # Matrices are factored independently, so accuracy does not depend on the batch.
        return {"batch": (1, LARGEST_SIZE), "n": (low["n"], high["n"])}

    def memory(self, shape: Shape) -> int:
        """Seven copies of the batch for two inputs and their checked runs, and eight matrices for the gate."""
        return 4 * (shape["n"] ** 2 + 1) * (7 * shape["batch"] + 8)

    def flops(self, shape: Shape) -> float:
        return shape["batch"] * shape["n"] ** 3 / 3

    def traffic(self, shape: Shape) -> float:
        return 6 * shape["batch"] * shape["n"] ** 2

    def problems(self, shape: Shape) -> int:
        return shape["batch"]

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return outputs[:1]

    def gradients(self, again: Again, saved: Tensors, cotangents: Tensors) -> Tensors:
        return (derivatives.gradient(saved[0], cotangents[0]),)

    def tangents(self, again: Again, saved: Tensors, tangents: Tensors) -> tuple[torch.Tensor | None, ...]:
        return derivatives.tangent(saved[0], tangents[0]), None

    def overrides(self) -> Mapping[str, Override]:
        # torch.linalg.cholesky is made of the first.
        return {"linalg_cholesky_ex": parity.cholesky_ex, "linalg_cholesky_ex.L": parity.cholesky_ex_into}
