"""Variants of the four ops that take a triangular factor, and inputs that torch can judge."""

import math

import torch

from tests.support.parts import spd
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import family_of
from tuner.variants.spec.shape import Shape

NAMES = ("solve_triangular", "cholesky_solve", "cholesky_inverse", "cholesky_backward")
OPS = [get_op(name, dtype) for name in NAMES for dtype in ("float32", "float64")]


def variant(text, dtype="float32"):
    return get_op(text.partition("/")[0], dtype).variant(text)


def op_of(variant):
    family = family_of(variant)
    return get_op(family.op, family.precision.name)


def shape_for(op, batch, n, k):
    return Shape(op.axes, (batch, n, k)[: len(op.axes)])


def call_for(op, batch, n, k, device="cpu"):
    """The inputs and flags of a call with NaN above each diagonal, and torch's result in float64."""
    factor = torch.linalg.cholesky(spd(batch, n, device=device, dtype=op.precision.dtype))
    masked = torch.full_like(factor, math.nan).triu(1)
    b = torch.randn(batch, n, n if op.name == "cholesky_backward" else k, device=device, dtype=factor.dtype)
    wide, given = factor.double(), factor + masked
    if op.name == "solve_triangular":
        return (given.mT, b), {"upper": True}, torch.linalg.solve_triangular(wide.mT, b.double(), upper=True)
    if op.name == "cholesky_solve":
        return (b, given), {}, torch.cholesky_solve(b.double(), wide)
    if op.name == "cholesky_inverse":
        return (given,), {}, torch.cholesky_inverse(wide)
    a = (wide @ wide.mT).requires_grad_()
    return (given, b + masked), {}, torch.autograd.grad(torch.linalg.cholesky(a), a, b.double().tril())[0]


def assert_agrees(result, expected):
    tolerance = 50 * torch.finfo(result.dtype).eps * float(expected.abs().max())
    torch.testing.assert_close(result.double(), expected, atol=tolerance, rtol=0)


# Each kernel and each driver. The solves share theirs, so they take turns.
SAMPLE = (
    variant("cholesky_solve/tiled/edge=32,threads=256,rounds=4"),
    variant("solve_triangular/tiled/edge=16,threads=128,rounds=1", "float64"),
    variant("solve_triangular/vector/edge=32,threads=128"),
    variant("cholesky_solve/vector/edge=8,threads=128", "float64"),
    variant("cholesky_solve/blocked/kernel=tiled,width=32,passes=2,replay=0"),
    variant("cholesky_inverse/resident/edge=32,threads=128"),
    variant("cholesky_backward/resident/edge=32,threads=128", "float64"),
    variant("cholesky_backward/resident/edge=16,threads=256"),
    variant("cholesky_inverse/blocked/width=32"),
    variant("cholesky_backward/blocked/width=32"),
)


def largest_n(variant):
    """For the drivers, which have no limit, a size with several blocks."""
    if "edge" not in variant.params:
        return 150
    return min(variant.params["edge"] * {"resident": 4, "tiled": 8, "vector": 16}[variant.family], 128)
