"""Rows, seeded inputs and calls of torch's functions, for the four LU ops."""

import functools

import torch

from tests.support.dense import LAYOUTS, stored_as
from tests.support.own_ops import row_of
from tuner.store.rows import Serves
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import why_illegal
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import host_target

OPS = ("lu_factor", "lu_solve", "solve", "inv")
FUNCTIONS = (*OPS, "lu_factor_ex", "solve_ex", "inv_ex", "det", "slogdet")
EVERYWHERE = {"batch": (1, 10_000), "n": (1, 64), "k": (1, 10_000)}


@functools.cache
def serving_row(name, dtype):
    """One kernel for every batch up to n = 64."""
    op = get_op(name, dtype)
    small, large = (Shape(op.axes, sizes[: len(op.axes)]) for sizes in ((1, 1, 1), (64, 40, 40)))
    starts = op.starting_variants(large, host_target())
    variant = next(each for each in starts if not why_illegal(each, small, host_target()))
    serves = Serves({axis: EVERYWHERE[axis] for axis in op.axes})
    return row_of(op, variant.id, small.with_sizes(n=8), serves=serves)


def regular(*size, dtype=torch.float32):
    """Well-conditioned matrices whose pivots are off the diagonal and far from a tie. The last size is n."""
    *_, n = size
    a = torch.randn(*size, n, dtype=dtype) / (4 * n**0.5) + 2 * torch.eye(n, dtype=dtype)
    return a.take_along_dim(torch.rand(size).argsort(-1)[..., None], dim=-2)


def whole_and_singular(count, n, dtype=torch.float32):
    """Whether one gets a pivot of exactly zero depends on the rounding."""
    a = torch.randint(-9, 10, (count, n, n)).to(dtype)
    a[:, -1] = a[:, 0] * torch.randint(-3, 4, (count, 1)) + a[:, n // 2] * torch.randint(2, (count, 1)) * (n > 2)
    return a


def random_call(function, dtype, random):
    """Makes arguments and options for one of FUNCTIONS. Each call of the result gives new values in the same form."""
    n, k = random.randint(1, 40 if random.random() < 0.2 else 12), random.choice([1, 1, 2, random.randint(3, 30)])
    leading = random.choice([(), (random.randint(1, 37),), (random.randint(1, 37),), (2, 3)])
    own, other = random.choice([(leading, leading)] * 3 + [((), leading), (leading, (1,) * len(leading))])
    options = {"left": random.random() < 0.7} if function in ("solve", "lu_solve") else {}
    options |= {"adjoint": random.random() < 0.5} if function == "lu_solve" else {}
    is_vector = function.startswith("solve") and options.get("left", True) and own == other and random.random() < 0.4
    # With two leading dimensions, the last layout needs a copy, which the native cache leaves to Python.
    layouts = [random.choice(LAYOUTS[:2] * 2 + LAYOUTS[: 5 - (len(leading) > 1)]) for _ in range(2)]

    def arguments():
        a, b = regular(*own, n, dtype=dtype), torch.randn(*other, n, k, dtype=dtype)
        if "solve" not in function:
            return (stored_as(layouts[0], a),)
        b = b[..., 0] if is_vector else stored_as(layouts[1], b if options.get("left", True) else b.mT)
        a, *pivots = torch.linalg.lu_factor(a) if function == "lu_solve" else (a,)
        return stored_as(layouts[0], a), *pivots, b

    return arguments, options
