"""The solves and the inverse, as a program calls them: by the typed methods, and under `patch_torch()`."""

import contextlib
import random
import re
import warnings
from functools import partial

import pytest
import torch

from tests.support.dense import DTYPES, SOLVES, SYMMETRIC, assert_right, factor, random_call, serving_row
from tests.support.own_ops import own_op_named, row_of
from tuner.variants.spec.shape import Shape

TORCH = {
    "solve_triangular": torch.linalg.solve_triangular,
    "cholesky_solve": torch.cholesky_solve,
    "cholesky_inverse": torch.cholesky_inverse,
}


@pytest.fixture
def dispatch(publish):
    return publish(*(serving_row(name, dtype) for name in SOLVES + SYMMETRIC for dtype in DTYPES))


@pytest.fixture(params=["typed", "patched"])
def ours(request, dispatch):
    def call(name, *arguments, **options):
        with dispatch.patch_torch() if request.param == "patched" else contextlib.nullcontext():
            return (getattr(dispatch, name) if request.param == "typed" else TORCH[name])(*arguments, **options)

    return call


def long_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", TORCH)
def test_every_flag_broadcast_layout_and_out_gives_what_torch_gives(ours, launches, name, dtype):
    rng = random.Random(1)
    for number in range(80):
        inputs, options = random_call(name, dtype, rng)
        if name != "solve_triangular" and number % 2:
            inputs, options = [*inputs[:-1], inputs[-1].mT], {"upper": True}
        theirs = TORCH[name](*inputs, **options)
        out = rng.choice([None, None, torch.empty(0, dtype=dtype), torch.empty(theirs.shape, dtype=dtype)])
        found = ours(name, *inputs, **options, **({} if out is None else {"out": out}))
        assert_right(found, theirs.double())
        assert found is out if out is not None else long_strides(found) == long_strides(theirs)
    assert len(launches) == 80


def test_a_solve_may_overwrite_its_right_hand_sides(ours):
    lower, b = factor(3, 9), torch.randn(3, 9, 4)
    theirs = torch.linalg.solve_triangular(lower, b, upper=False)
    assert_right(ours("solve_triangular", lower, b, upper=False, out=b), theirs)


SQUARE, SIDES, SINGULAR = torch.eye(4) + 1, torch.ones(4, 2), torch.stack([torch.eye(4), torch.eye(4).tril(-1)])
UNUSUAL = {
    "not square": (torch.ones(4, 3), SIDES, {}),
    "other sizes": (SQUARE, torch.ones(5, 2), {}),
    "a vector": (SQUARE, torch.ones(4), {}),
    "batches that do not broadcast": (SQUARE.repeat(2, 1, 1), SIDES.repeat(3, 1, 1), {}),
    "mixed dtypes": (SQUARE, SIDES.double(), {}),
    "integers": (SQUARE.long(), SIDES.long(), {}),
    "halves": (SQUARE.half(), SIDES.half(), {}),
    "complex": (SQUARE * 1j, SIDES * 1j, {}),
    "no columns": (SQUARE, torch.ones(4, 0), {}),
    "no rows": (torch.ones(0, 0), torch.ones(0, 2), {}),
    "no batch": (torch.ones(0, 4, 4), SIDES, {}),
    "a list": (SQUARE.tolist(), SIDES, {}),
    "a negated view": (SQUARE._neg_view(), SIDES._neg_view(), {}),
    "a number for a flag": (SQUARE, SIDES, {"upper": 1}),
    "out of another dtype": (SQUARE, SIDES, {"out": torch.empty(0, dtype=torch.int32)}),
    "out of another size": (SQUARE, SIDES, {"out": torch.empty(7)}),
    "out with a gradient": (SQUARE.clone().requires_grad_(), SIDES, {"out": torch.empty(0)}),
    "singular": (SINGULAR, SIDES, {}),
    "singular and upper": (SINGULAR, SIDES, {"upper": True}),
}


def outcome(function, *arguments, **options):
    options = {key: value.clone() if key == "out" else value for key, value in options.items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **options)
        except (RuntimeError, TypeError, IndexError) as error:
            return type(error), re.sub(r" \(position \d\)", "", str(error).partition("\n")[0])
    finite = result.isfinite()
    return (
        result.dtype,
        finite.tolist(),
        torch.view_as_real(result[finite] + 0j).round(decimals=4).tolist(),
        len(caught),
    )


@pytest.mark.parametrize("case", UNUSUAL)
@pytest.mark.parametrize("name", TORCH)
def test_an_unusual_call_gives_torchs_result_warning_or_error(ours, name, case):
    a, b, options = UNUSUAL[case]
    arguments = {"solve_triangular": (a, b), "cholesky_solve": (b, a), "cholesky_inverse": (a,)}[name]
    options = {"upper": False, **options}
    assert outcome(partial(ours, name), *arguments, **options) == outcome(TORCH[name], *arguments, **options)


def test_a_broadcast_matrix_folds_into_k_and_a_right_solve_counts_rows(dispatch):
    with dispatch.record() as workload:
        dispatch.solve_triangular(factor(3, 8), torch.ones(5, 3, 8, 2), upper=False)
        dispatch.solve_triangular(factor(2, 1, 8), torch.ones(2, 7, 3, 8), upper=False, left=False)
        dispatch.cholesky_solve(torch.ones(4, 8, 1).double(), factor(8).double().expand(4, 8, 8))
    assert sorted((use.op, use.dtype, use.shape, use.match) for use in workload.uses) == [
        ("cholesky_solve", "float64", "1x8x4", "nearest"),
        ("solve_triangular", "float32", "2x8x21", "nearest"),
        ("solve_triangular", "float32", "3x8x10", "nearest"),
    ]


def test_a_storage_order_that_lost_goes_to_torch(publish, launches):
    dispatch = publish(serving_row("solve_triangular", torch.float32, storage_order=(0, 0)))
    by_columns, b, counts = factor(8), torch.ones(8, 8), []
    # From the right, the kernel sees the transpose.
    for a, left in ((by_columns, True), (by_columns.contiguous(), True), (by_columns, False)):
        found = dispatch.solve_triangular(a, b, upper=False, left=left)
        assert_right(found, torch.linalg.solve_triangular(a, b, upper=False, left=left))
        counts.append(len(launches))
    assert counts == [1, 1, 1]


def test_a_users_op_keeps_its_name_beside_a_built_in_op_of_that_name(publish, launches, tmp_path):
    op = own_op_named("cholesky_inverse", tmp_path)
    own_row = row_of(op, "loop/unroll=4", Shape.parse(op.axes, "5x3"))
    dispatch = publish(own_row, serving_row("cholesky_inverse", torch.float32))
    x, s, lower = torch.randn(5, 3), torch.randn(3), factor(5, 3)
    torch.compiler.reset()
    for call in (dispatch.call, torch.compile(dispatch.call, backend="aot_eager", fullgraph=True)):
        assert_right(call("cholesky_inverse", x, s), x * s * s)
    assert dispatch.select("cholesky_inverse", batch=5, n=3).variant == own_row.variant
    assert_right(dispatch.cholesky_inverse(lower), torch.cholesky_inverse(lower))
    assert launches == [(5, 3), (5, 3), (5, 3, 3)]


def test_a_users_op_keeps_its_gradient_for_complex_inputs(publish, tmp_path):
    op = own_op_named("squared", tmp_path)
    dispatch = publish(row_of(op, "loop/unroll=4", Shape.parse(op.axes, "5x3")))
    x, s = (torch.randn(size, dtype=torch.complex64, requires_grad=True) for size in ((5, 3), (3,)))
    ours, theirs = (torch.autograd.grad(y.abs().sum(), (x, s)) for y in (dispatch.call("squared", x=x, s=s), x * s * s))
    torch.testing.assert_close(ours, theirs)
