"""`dispatch.tridiagonal`, beside a dense solve."""

import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.commands import tuner_json
from tests.support.own_ops import row_of
from tests.support.parts import edited
from tests.support.searches import WITHOUT_RAY
from tests.variants.ops.tridiagonal.test_families import CPU, OP, OP64, SIMD, SIMD64
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device
from tuner.variants.ops import tridiagonal
from tuner.variants.ops.tridiagonal.gate import systems
from tuner.variants.spec.precision import FLOAT64
from tuner.variants.spec.shape import Shape


@pytest.fixture
def dispatch(store):
    Releases(store).publish([row_of(OP, SIMD.id, Shape.parse(OP.axes, "4x6"), baseline_us=1e5)])
    return load_dispatch()


@pytest.fixture
def dispatch64(store):
    shape = Shape.parse(OP.axes, "4x6")
    rows = [row_of(op, variant.id, shape, dtype=op.precision.name) for op, variant in ((OP, SIMD), (OP64, SIMD64))]
    Releases(store).publish([replace(row, baseline_us=1e5) for row in rows])
    return load_dispatch()


def dense(*inputs):
    lower, diagonal, upper, rhs = torch.broadcast_tensors(*map(torch.as_tensor, inputs))
    matrix = lower[..., 1:].diag_embed(-1) + diagonal.diag_embed() + upper[..., :-1].diag_embed(1)
    return (matrix.inverse() @ rhs[..., None])[..., 0]


def broadcast():
    lower, diagonal, upper, rhs = systems(4, 6, 2, CPU)
    return lower[0, 0], diagonal.abs()[..., :1] + 2, upper[0, 0, 0], rhs


def test_a_row_serves_other_batches_and_right_hand_sides(dispatch, launches):
    for inputs in (systems(4, 6, 1, CPU), systems(9, 7, 3, CPU), broadcast(), systems(2, 50, 1, CPU)):
        torch.testing.assert_close(dispatch.tridiagonal(*inputs), dense(*inputs))
    assert len(launches) == 3
    asked = [{"n": 6}, {"n": 6, "rhs": 1}, {"n": 6, "rhs": 2}, {"n": 50}]
    matches = [dispatch.select("tridiagonal", batch=4, **axes).match for axes in asked]
    assert matches == ["exact", "exact", "nearest", "fallback"]


def test_numbers_are_coefficients_and_a_scaled_identity_launches_nothing(dispatch, launches):
    rhs = torch.randn(4, 6)
    torch.testing.assert_close(dispatch.tridiagonal(-1, 2.5, -1, rhs), dense(-1.0, 2.5, -1.0, rhs))
    assert torch.equal(dispatch.tridiagonal(0, 3, 0.0, rhs), rhs / 3)
    assert len(launches) == 1
    torch.testing.assert_close(dispatch.tridiagonal(0.5, 2, 0.5, torch.tensor([5, 5])), torch.tensor([2.0, 2.0]))


@pytest.mark.parametrize(
    "number", [np.float32, np.float16, np.longdouble, np.int64, np.uint8, np.array, Fraction, Decimal]
)
def test_any_kind_of_number_is_a_coefficient(dispatch, launches, number):
    rhs = torch.randn(4, 6)
    assert torch.equal(dispatch.tridiagonal(number(1), number(3), 1, rhs), dispatch.tridiagonal(1, 3, 1, rhs))
    assert len(launches) == 2
    torch.testing.assert_close(dispatch.tridiagonal(number(0), number(3), np.False_, rhs), rhs / 3)


def test_a_complex_number_keeps_its_imaginary_part(dispatch):
    rhs = torch.randn(4, 6)
    torch.testing.assert_close(dispatch.tridiagonal(1, np.complex64(3j), 1, rhs), dense(1 + 0j, 3j, 1 + 0j, rhs + 0j))


def test_a_numpy_scalar_compiles(dispatch):
    rhs, diagonal = torch.randn(4, 6), np.float32(2.5)
    compiled = torch.compile(lambda b: dispatch.tridiagonal(-1, diagonal, -1, b), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(rhs), dense(-1.0, 2.5, -1.0, rhs))


def test_a_dtype_with_no_row_goes_to_torch(dispatch, launches):
    lower, *rest = systems(4, 6, 1, CPU)
    for inputs in ([x.double() for x in (lower, *rest)], [lower, *(x.double() for x in rest)]):
        torch.testing.assert_close(dispatch.tridiagonal(*inputs), dense(*(x.double() for x in inputs)))
    assert not launches


def test_each_dtype_runs_its_own_row_and_a_mixture_goes_to_torch(dispatch64, launches):
    lower, *rest = inputs = systems(4, 6, 2, CPU, precision=FLOAT64)
    torch.testing.assert_close(dispatch64.tridiagonal(*inputs), dense(*inputs), atol=1e-14, rtol=1e-14)
    narrow = [x.float() for x in inputs]
    torch.testing.assert_close(dispatch64.tridiagonal(*narrow), dense(*narrow))
    assert len(launches) == 2
    torch.testing.assert_close(dispatch64.tridiagonal(lower.float(), *rest), dense(lower.float().double(), *rest))
    assert len(launches) == 2


def test_numbers_keep_their_digits_in_float64(dispatch64, launches):
    rhs, numbers = torch.randn(4, 6, dtype=torch.float64), (0.1, 2.3, -0.7)
    expected = dense(*map(rhs.new_tensor, numbers), rhs)
    torch.testing.assert_close(dispatch64.tridiagonal(*numbers, rhs), expected, atol=1e-14, rtol=1e-14)
    assert len(launches) == 1


def test_bad_arguments_name_their_cause(dispatch):
    with pytest.raises(ValueError, match="lower and upper have n entries too"):
        dispatch.tridiagonal(torch.ones(5), torch.ones(6), torch.ones(5), torch.ones(6))
    with pytest.raises(TypeError, match="upper must be a tensor or a number, not list"):
        dispatch.tridiagonal(1, 4, [1], torch.ones(6))


@pytest.mark.parametrize("make", [lambda: systems(2, 6, 2, CPU), broadcast], ids=["full", "broadcast"])
@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd, torch.func.hessian])
def test_derivatives_run_on_our_kernel(dispatch, launches, make, transform):
    inputs = make()
    ours, theirs = (
        transform(lambda *each, solve=solve: solve(*each).sin().sum(), argnums=(0, 1, 2, 3))(*inputs)
        for solve in (dispatch.tridiagonal, dense)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert len(launches) >= 2


@pytest.mark.parametrize("make", [lambda: systems(2, 4, 2, CPU), broadcast], ids=["full", "broadcast"])
def test_gradcheck_and_gradgradcheck_pass_on_our_kernel(dispatch64, launches, monkeypatch, make):
    monkeypatch.setattr(tridiagonal, "solve", lambda *_: pytest.fail("a solve fell back to torch"))
    inputs = [x.double().requires_grad_() for x in make()]
    assert torch.autograd.gradcheck(dispatch64.tridiagonal, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(dispatch64.tridiagonal, inputs, check_fwd_over_rev=True)
    assert launches


def test_unused_places_reach_no_derivative(dispatch):
    lower, diagonal, upper, rhs = systems(4, 6, 1, CPU)
    lower[..., 0] = upper[..., -1] = math.nan
    inputs = [x.requires_grad_() for x in (lower, diagonal, upper, rhs)]
    ours, theirs = (torch.autograd.grad(solve(*inputs).sum(), inputs) for solve in (dispatch.tridiagonal, dense))
    torch.testing.assert_close(ours, theirs)
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x.detach(), 2 * x.detach()) for x in inputs]
        torch.testing.assert_close(forward_ad.unpack_dual(dispatch.tridiagonal(*duals)).tangent, torch.zeros_like(rhs))


def test_vmap_and_compile(dispatch, launches):
    lower, diagonal, upper, rhs = systems(4, 6, 3, CPU)
    mapped = torch.vmap(dispatch.tridiagonal, in_dims=(None, None, None, 1), out_dims=1)
    expected = dense(lower, diagonal, upper, rhs)
    torch.testing.assert_close(mapped(lower[:, 0], diagonal[:, 0], upper[:, 0], rhs), expected)
    torch.compiler.reset()
    compiled = torch.compile(lambda b: dispatch.tridiagonal(-1, 3, upper, b) * 2, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(rhs), 2 * dense(-1.0, 3.0, upper, rhs))
    assert len(launches) == 2


def not_dominant():
    """A zero first pivot, a tiny one, a zero diagonal and a dominant system. All are well conditioned."""
    one = torch.ones(4, 6)
    diagonal = 4 * one
    diagonal[0, 0], diagonal[1, 0], diagonal[2] = 0, 1e-12, 0
    return [one, diagonal, 1.5 * one, torch.randn(4, 6)]


def with_gradients(solve, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    x = solve(*inputs)
    return x, torch.autograd.grad(x.sin().real.sum(), inputs)


WAYS = {
    "eager": lambda solve: solve,
    "vmap": torch.vmap,
    "compiled": partial(torch.compile, backend="aot_eager", fullgraph=True),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["a row", "no row"])
def test_systems_that_need_pivoting_and_their_gradients(dispatch, launches, way, dtype):
    torch.compiler.reset()
    inputs = [x.to(dtype) for x in not_dominant()]
    ours = with_gradients(WAYS[way](lambda *each: dispatch.tridiagonal(*each)), *inputs)
    torch.testing.assert_close(ours, with_gradients(dense, *inputs), atol=1e-3, rtol=1e-3)
    assert len(launches) == (2 if dtype == torch.float32 else 0)


def test_other_dtypes_pivot_too(dispatch):
    rotated, halves = [x.double() * (1 + 0.1j) for x in not_dominant()], [x.bfloat16() for x in not_dominant()]
    torch.testing.assert_close(dispatch.tridiagonal(*rotated), dense(*rotated))
    torch.testing.assert_close(with_gradients(dispatch.tridiagonal, *rotated), with_gradients(dense, *rotated))
    torch.testing.assert_close(dispatch.tridiagonal(*halves), dense(*(x.float() for x in halves)).bfloat16())


def test_a_vectorised_jacobian(dispatch):
    """It uses torch's older vmap, under which the baseline can read no value."""
    inputs, jacobian = tuple(x.double() for x in not_dominant()), torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(dispatch.tridiagonal, inputs, vectorize=True), jacobian(dense, inputs))


def test_a_trace_on_dominant_systems_solves_others_too(dispatch):
    traced = make_fx(lambda *inputs: OP.binding.baseline(*inputs)[0])(*(x[:, 0] for x in systems(4, 6, 1, CPU)))
    inputs = not_dominant()
    torch.testing.assert_close(traced(*inputs), dense(*inputs))


def test_a_row_whose_kernel_never_pivots_does_not_serve(store, launches):
    recipe = edited(recipe_for(SIMD, Device().target), "simd.hpp", "pivot(stable);", ";")
    binary = build(edited(recipe, "tridiagonal/pivoting.h", "tridiagonal_solves_any_system", "another_name"))
    Releases(store).publish([replace(row_of(OP, SIMD.id, Shape.parse(OP.axes, "4x6")), binary=binary)])
    dispatch, inputs = load_dispatch(), not_dominant()
    with pytest.warns(UserWarning, match="tune this shape again"):
        torch.testing.assert_close(dispatch.tridiagonal(*inputs), dense(*inputs))
    assert (dispatch.select("tridiagonal", batch=4, n=6).match, launches) == ("fallback", [])


@pytest.mark.full
def test_a_recorded_workload_is_tuned_and_then_served(dispatch, tmp_path):
    inputs = systems(64, 40, 3, CPU)
    with dispatch.record() as workload:
        dispatch.tridiagonal(*inputs)
    workload.save(tmp_path / "shapes.csv")
    options = ("--op", "tridiagonal", "--device", "cpu", "--trials", 3)
    (result,) = tuner_json("search", "--shapes", tmp_path / "shapes.csv", *options, **WITHOUT_RAY)["results"]
    assert result["shape"] == {"batch": 64, "n": 40, "rhs": 3}
    assert dispatch.reload()
    assert dispatch.select("tridiagonal", **result["shape"]).variant == result["variant"]
    torch.testing.assert_close(dispatch.tridiagonal(*inputs), dense(*inputs))
