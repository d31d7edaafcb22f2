"""Kernels, rows and seeded inputs for the solves, the inverse and the backward pass."""

import functools
import itertools
import math

import torch

from tests.support.own_ops import row_of
from tests.support.parts import spd
from tuner.store.rows import Serves
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import host_target

SOLVES, SYMMETRIC = ("solve_triangular", "cholesky_solve"), ("cholesky_inverse", "cholesky_backward")
DTYPES = (torch.float32, torch.float64)
FLAGS = [
    dict(zip(("upper", "left", "unitriangular"), values, strict=True))
    for values in itertools.product((False, True), repeat=3)
]
LAYOUTS = ("rows", "columns", "padded", "spread", "batch last")


def variant_of(name, family, dtype, **changes):
    """The family's first starting point on this CPU."""
    op = get_op(name, dtype)
    shape = Shape(op.axes, (64, 32, 1 if family == "streaming" else 32)[: len(op.axes)])
    first = next(each for each in op.starting_variants(shape, host_target()) if each.family == family)
    settings = ",".join(f"{key}={value}" for key, value in (first.params | changes).items())
    return op.variant(f"{family}/{settings}")


@functools.cache
def serving_row(name, dtype, **serves):
    """`packed` serves every batch up to n = 64."""
    op = get_op(name, dtype)
    ranges = {"batch": (1, 10_000), "n": (1, 64), "k": (1, 10_000)}
    serves = Serves({axis: ranges[axis] for axis in op.axes} | serves)
    shape = Shape(op.axes, (1, 8, 1)[: len(op.axes)])
    return row_of(op, variant_of(name, "packed", dtype).id, shape, serves=serves)


def factor(*size, dtype=torch.float32):
    """Well-conditioned lower factors; the last size is n."""
    return torch.linalg.cholesky(spd(*size, dtype=dtype))


def triangle(*size, dtype=torch.float32, upper=False, unitriangular=False, left=True):
    """Well-conditioned, with NaN wherever a solve must not read."""
    unused = torch.ones(size[-1], size[-1], dtype=torch.bool).triu(0 if unitriangular else 1)
    lower = factor(*size, dtype=dtype).masked_fill(unused, math.nan)
    return lower.mT if upper else lower


def stored_as(layout, x):
    """The same values under other strides. Any gaps hold NaN."""
    if layout == "rows":
        return x.contiguous()
    if layout == "columns":
        return x.mT.contiguous().mT
    if layout == "batch last":
        return x.movedim(0, -1).contiguous().movedim(-1, 0)
    columns = x.shape[-1]
    room = x.new_full((*x.shape[:-1], 2 * columns + 3), math.nan)
    return (room[..., 1 : columns + 1] if layout == "padded" else room[..., : 2 * columns : 2]).copy_(x)


def random_call(name, dtype, random, largest_n=40):
    """Inputs and flags for the op, with sizes, broadcasting and layouts drawn from `random`."""
    n = random.randint(1, largest_n if random.random() < 0.3 else 20)
    leading = random.choice([(), (random.randint(1, 37),), (2, 3), (2, 2, 3)]) if n <= 40 else (random.randint(1, 3),)
    own = tuple(size if random.random() < 0.7 else 1 for size in leading)[random.choice([0, 0, 0, 1]) :]
    flags = random.choice(FLAGS) if name == "solve_triangular" else {}
    if name in SYMMETRIC:
        inputs = [triangle(*leading, n, dtype=dtype), torch.randn(*leading, n, n, dtype=dtype)][
            : 1 + SYMMETRIC.index(name)
        ]
    else:
        k = random.choice([1, 1, random.randint(2, 8), random.randint(9, 110)])
        sides = torch.randn(*leading, n, k, dtype=dtype)
        inputs = [triangle(*own, n, dtype=dtype, **flags), sides if flags.get("left", True) else sides.mT]
        inputs = inputs[::-1] if name == "cholesky_solve" else inputs
    return [stored_as(random.choice(LAYOUTS[:2] * 2 + LAYOUTS), x) for x in inputs], flags


def expected(name, inputs, flags):
    """torch's result in float64."""
    return get_op(name).with_flags(flags).binding.baseline(*(x.double().nan_to_num(0) for x in inputs))[0]


def assert_right(found, truth, note=""):
    """To rounding, for the well-conditioned inputs above."""
    error = (found - truth).abs().max() / truth.abs().max()
    assert (found.shape, bool(error < 100 * torch.finfo(found.dtype).eps)) == (truth.shape, True), f"{error:.2g} {note}"
