"""Kernels, rows and inputs for `eigh`, `svd` and `qr`."""

import functools

import torch

from tests.support.own_ops import row_of
from tests.support.parts import binary_of
from tuner.store.rows import Serves
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.dense.gate import CaseMaker
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.spectral.matrices import hard_matrices
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import host_target

OPS, DTYPES = ("eigh", "svd", "qr"), (torch.float32, torch.float64)


def shape_for(op, batch, m, n):
    return Shape(op.axes, (batch, m, n)[: len(op.axes)])


def householder(op, target=None):
    return op.variant(f"householder/lanes={op.precision.lanes(target or host_target())}")


def tall(op, target=None):
    return op.variant(f"tall/lanes={op.precision.lanes(target or host_target())},chunk=512")


@functools.cache
def kernel_of(name, dtype=torch.float32, variant=None):
    op = get_op(name, dtype)
    return Kernel(op, binary_of(variant or householder(op)), Device())


@functools.cache
def serving_row(name, dtype=torch.float32, variant=None):
    """It covers every batch of matrices with sides up to 300."""
    op = get_op(name, dtype)
    serves = Serves({axis: (1, 10_000 if axis == "batch" else 300) for axis in op.axes})
    return row_of(op, variant or householder(op).id, shape_for(op, 1, 8, 8), serves=serves)


def hard_cases(op, m, n, seed=0):
    make = CaseMaker(op.binding, op.precision, "strict", torch.device("cpu"), seed)
    return list(op.binding.hard_cases(make, *shape_for(op, 1, m, n).sizes))


def finite_hard_matrices(name, dtype, m, n, seed=0):
    kinds = hard_matrices(m, n, name == "eigh", get_op(name, dtype).precision, seed)
    return {kind: x.to(dtype) for kind, x in kinds.items() if x.isfinite().all()}


def matrices(name, *size, dtype=torch.float32):
    a = torch.randn(size, dtype=dtype)
    return a + a.mT if name == "eigh" else a
