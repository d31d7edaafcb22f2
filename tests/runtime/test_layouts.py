"""Results, `out=` tensors and gradients have torch's strides, so that `.view` works wherever it works on torch."""

import itertools
from functools import partial

import pytest
import torch

from tests.runtime.test_dense_derivatives import DOUBLE, Torch, dispatch  # noqa: F401 - a fixture
from tests.support.dense import FLAGS, stored_as
from tests.support.parts import spd

FUNCTIONS = {
    f"solve_triangular {flags}": lambda on, a, b, flags=flags, **out: on.solve_triangular(a, b, **flags, **out)
    for flags in FLAGS
}
for upper in (False, True):
    FUNCTIONS |= {
        f"cholesky {upper}": lambda on, a, b, upper=upper, **out: on.cholesky(a, upper=upper, **out),
        f"cholesky_solve {upper}": lambda on, a, b, upper=upper, **out: on.cholesky_solve(b, a, upper, **out),
        f"cholesky_inverse {upper}": lambda on, a, b, upper=upper, **out: on.cholesky_inverse(a, upper, **out),
    }
# The dimensions that lead the matrices and the right-hand sides, and then n and k.
SIZES = [
    ((), (), 4, 3),
    ((2,), (2,), 9, 1),
    ((2,), (2,), 9, 2),
    ((), (2,), 4, 3),
    ((2, 1), (3,), 4, 2),
    ((2,), (), 3, 3),
]
ORDERS = ("rows", "columns", "batch last")


def inputs_of(name):
    for (own, leading, n, k), of_a, of_b in itertools.product(SIZES, ORDERS, ORDERS):
        if "solve" in name or of_b == "rows":
            b = torch.randn(*leading, *((k, n) if "'left': False" in name else (n, k)), dtype=DOUBLE)
            yield stored_as(of_a, spd(*own, n, dtype=DOUBLE)), stored_as(of_b, b)


def results(function, on, a, b):
    size = (plain := function(on, a, b)).shape
    found = {"result": plain}
    for label, empty in {"0": (0,), "0x3": (0, 3)}.items():
        found[f"out of {label}"] = function(on, a, b, out=a.new_empty(empty))
    for order in ORDERS:
        found[f"out by {order}"] = function(on, a, b, out=stored_as(order, a.new_empty(size)))
    cotangents = {order: stored_as(order, plain.cos()) for order in ORDERS} | {"sum": a.new_ones(()).expand(size)}
    leaves = a.detach().requires_grad_(), b.detach().requires_grad_()
    result = function(on, *leaves)
    for label, cotangent in cotangents.items():
        gradients = torch.autograd.grad(result, leaves, cotangent, retain_graph=True, allow_unused=True)
        found |= {f"gradient {of} for {label}": x for of, x in zip("ab", gradients, strict=True) if x is not None}
    first = torch.autograd.grad(result, leaves[0], cotangents["rows"], create_graph=True)
    found["second gradient"] = torch.autograd.grad(first, leaves[0], a.cos())[0]
    return found


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("patched", [pytest.param(False, marks=pytest.mark.full), True])
def test_strides_are_torchs(dispatch, launches, name, patched):  # noqa: F811
    of, differences = partial(results, FUNCTIONS[name]), []
    for a, b in inputs_of(name):
        theirs = of(Torch, a, b)
        with dispatch.patch_torch() if patched else torch.enable_grad():
            ours = of(Torch if patched else dispatch, a, b)
        assert all(torch.allclose(ours[key], x) for key, x in theirs.items())
        differences += [
            (key, tuple(a.shape), a.stride(), tuple(b.shape), b.stride(), ours[key].stride(), x.stride())
            for key, x in theirs.items()
            if ours[key].stride() != x.stride()
        ]
    assert launches
    assert not differences, "\n".join(map(str, differences))
