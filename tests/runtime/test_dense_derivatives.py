"""Derivatives of the dense ops are torch's, and run on our kernels."""

import contextlib
from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint

from tests.support.dense import FLAGS, SOLVES, SYMMETRIC, factor, serving_row
from tests.support.parts import spd
from tuner.runtime import router
from tuner.variants.ops.dense import derivatives
from tuner.variants.ops.dense.matrices import matrix

DOUBLE = torch.float64


class Torch:
    """torch's functions under the typed methods' names."""

    cholesky, solve_triangular = map(staticmethod, (torch.linalg.cholesky, torch.linalg.solve_triangular))
    cholesky_solve, cholesky_inverse = map(staticmethod, (torch.cholesky_solve, torch.cholesky_inverse))


@pytest.fixture
def dispatch(publish, monkeypatch):
    """Under the patch, our formulas are used even for these tiny inputs."""
    monkeypatch.setattr(router, "LEAST_DIFFERENTIATED_BYTES", 0)
    return publish(*(serving_row(name, DOUBLE) for name in ("cholesky", *SOLVES, *SYMMETRIC)))


@pytest.fixture(params=["typed", "patched"])
def face(request, dispatch):
    with dispatch.patch_torch() if request.param == "patched" else contextlib.nullcontext():
        yield dispatch if request.param == "typed" else Torch


def triangular(x, upper):
    return x.triu() if upper else x.tril()


# Each takes a face, a well-conditioned square matrix and right-hand sides.
FUNCTIONS = {
    f"solve_triangular {flags}": lambda on, a, b, flags=flags: on.solve_triangular(
        a, b if flags["left"] else b.mT, **flags
    )
    for flags in FLAGS
}
for upper in (False, True):
    FUNCTIONS |= {
        f"cholesky {upper}": lambda on, a, b, upper=upper: on.cholesky(a + a.mT, upper=upper) @ b,
        f"cholesky_solve {upper}": lambda on, a, b, upper=upper: on.cholesky_solve(b, triangular(a, upper), upper),
        f"cholesky_inverse {upper}": lambda on, a, b, upper=upper: on.cholesky_inverse(triangular(a, upper), upper) @ b,
    }


def leaves(own=(2,), leading=(2,), n=3, k=2):
    return spd(*own, n, dtype=DOUBLE).requires_grad_(), torch.randn(*leading, n, k, dtype=DOUBLE, requires_grad=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradcheck_to_second_order_on_our_kernels(dispatch, face, name):
    function, inputs = partial(FUNCTIONS[name], face), leaves()
    # The patch leaves forward mode to torch, whose own formula for the inverse fails this check in torch 2.13.
    forward_too = face is not Torch or "inverse" not in name
    with dispatch.record() as workload:
        assert gradcheck(function, inputs, check_forward_ad=forward_too, fast_mode=True)
        assert gradgradcheck(function, inputs, check_fwd_over_rev=forward_too, fast_mode=True)
    assert {use.match for use in workload.uses if use.op != "matmul"} == {"nearest"}
    assert name.split()[0] != "cholesky" or "cholesky_backward" in {use.op for use in workload.uses}
    assert gradcheck(function, inputs, check_batched_grad=True, fast_mode=True)


def test_the_backward_op_has_derivatives_of_its_own(dispatch):
    inputs = factor(2, 3, dtype=DOUBLE).requires_grad_(), torch.randn(2, 3, 3, dtype=DOUBLE, requires_grad=True)
    assert gradcheck(partial(dispatch.call, "cholesky_backward"), inputs, check_forward_ad=True)
    assert gradgradcheck(partial(dispatch.call, "cholesky_backward"), inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize(
    "sizes", [((2,), (2,), 9, 1), ((), (2, 3), 4, 2), ((3, 1), (2, 1, 2), 4, 1), ((2, 3), (3,), 9, 2)], ids=str
)
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_derivatives_follow_torchs_conventions_with_broadcasting_and_a_full_matrix(dispatch, sizes, mode):
    """The unused triangle is not masked here, so its derivative must be whatever torch gives."""
    functions = [lambda on, a, b, flags=flags: FUNCTIONS[f"solve_triangular {flags}"](on, a, b) for flags in FLAGS]
    for upper in (False, True):
        functions.append(lambda on, a, b, upper=upper: on.cholesky_solve(b, a, upper))
        if mode == "reverse":
            functions.append(lambda on, a, b, upper=upper: on.cholesky_inverse(a, upper) @ b)
    inputs = leaves(*sizes)

    def derivatives(function, on):
        if mode == "forward":
            return func.jvp(partial(function, on), inputs, tuple(x.detach().cos() for x in inputs))
        return torch.autograd.grad(function(on, *inputs).sin().sum(), inputs)

    for function in functions:
        theirs = derivatives(function, Torch)
        torch.testing.assert_close(derivatives(function, dispatch), theirs)
        with dispatch.patch_torch():
            torch.testing.assert_close(derivatives(function, Torch), theirs)


@pytest.fixture
def unasked():
    """torch has not yet been asked how it differentiates, and its answers in this test are forgotten."""
    derivatives._has_gradient_above_diagonal.cache_clear()
    yield
    derivatives._has_gradient_above_diagonal.cache_clear()


@pytest.mark.parametrize("k", [1, 9])
def test_derivatives_follow_a_torch_that_differentiates_only_the_triangle(dispatch, unasked, monkeypatch, k):
    """torch 2.16 does so for the solve. These are true derivatives, so finite differences can judge them."""
    monkeypatch.setattr(torch, "cholesky_solve", lambda b, lower: Torch.cholesky_solve(b, lower.tril()))
    monkeypatch.setattr(torch, "cholesky_inverse", lambda lower: Torch.cholesky_inverse(lower.tril()))
    a, b = leaves(n=9, k=k)
    for upper in (False, True):
        for function, inputs in ((dispatch.cholesky_solve, (b, a)), (dispatch.cholesky_inverse, (a,))):
            assert gradcheck(partial(function, upper=upper), inputs, check_forward_ad=True, fast_mode=True)


def program(on, a, b, inverts=True):
    lower = on.cholesky(a + a.mT)
    inverse = on.cholesky_inverse(lower) if inverts else lower
    whitened = on.solve_triangular(lower.mT, b.mT, upper=True, left=False)
    return whitened.sin().sum() + on.cholesky_solve(b, lower).square().sum() + inverse.cos().sum()


def backward_of(function):
    return lambda *inputs: torch.autograd.grad(function(*inputs), inputs)


def compiled(function):
    torch.compiler.reset()
    return backward_of(torch.compile(function, backend="aot_eager", fullgraph=True))


def with_hooks(function):
    def gradients(*inputs):
        with torch.autograd.graph.save_on_cpu():
            return backward_of(function)(*inputs)

    return gradients


TRANSFORMS = {
    "vmap of grad": lambda f: func.vmap(func.grad(f, (0, 1))),
    "vmap over the sides alone": lambda f: lambda a, b: func.vmap(f, (None, 0))(a[0], b),
    "vmap over the matrices alone": lambda f: lambda a, b: func.vmap(func.grad(f), (0, None))(a, b[0]),
    "hessian": lambda f: func.hessian(partial(f, inverts=False)),
    "checkpoint": lambda f: backward_of(partial(checkpoint, f, use_reentrant=False)),
    "saved tensor hooks": with_hooks,
    "compiled": compiled,
    "inference": torch.inference_mode(),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("patched", [False, True])
def test_transforms_of_a_program_that_uses_every_op(dispatch, launches, unasked, transform, patched):
    inputs = leaves()
    theirs = TRANSFORMS[transform](partial(program, Torch))(*inputs)
    with dispatch.patch_torch() if patched else contextlib.nullcontext():
        ours = TRANSFORMS[transform](partial(program, Torch if patched else dispatch))(*inputs)
    torch.testing.assert_close(ours, theirs)
    assert len(launches) >= 4


def under_compiled_autograd(loss, inputs, backend):
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True)):
        loss.backward()
    return [x.grad for x in inputs]


@pytest.mark.parametrize(("way", "backend"), [("patched", "aot_eager"), ("watched", "eager")])
def test_compiled_autograd_takes_a_whole_eager_forward_pass(dispatch, launches, unasked, way, backend):
    def loss(on, a, b):
        return program(on, a, b) + on.cholesky_solve(b, a.triu(), upper=True).sum()

    inputs = leaves()
    theirs = torch.autograd.grad(loss(Torch, *inputs), inputs)
    with dispatch.patch_torch() if way == "patched" else BaseTorchFunctionMode():
        ours = loss(Torch if way == "patched" else dispatch, *inputs)
    launches.clear()
    torch.testing.assert_close(under_compiled_autograd(ours, inputs, backend), theirs)
    assert len(launches) == 4


def test_a_backward_pass_after_the_patch_has_closed_and_a_result_changed_in_place(dispatch):
    a, b = leaves()
    theirs = backward_of(partial(program, Torch))(a, b)
    with dispatch.patch_torch():
        loss, lower = program(Torch, a, b), torch.linalg.cholesky(a)
    torch.testing.assert_close(torch.autograd.grad(loss, (a, b)), theirs)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        lower.mul_(2).sum().backward()


def test_a_failure_is_raised_as_torch_raises_it_when_a_gradient_is_wanted(face):
    with pytest.raises(torch.linalg.LinAlgError, match=r"linalg\.cholesky: .*minor of order 1"):
        face.cholesky(-torch.eye(3, dtype=DOUBLE, requires_grad=True))
    with pytest.raises(torch.linalg.LinAlgError, match="diagonal element 1 is zero"):
        face.cholesky_inverse(torch.zeros(3, 3, dtype=DOUBLE, requires_grad=True))


def test_derivatives_keep_full_precision_when_the_program_allows_rounded_products(publish, monkeypatch, request):
    """Every float32 product is rounded here, as it would be on a CPU with bfloat16 arithmetic."""
    monkeypatch.setattr(router, "LEAST_DIFFERENTIATED_BYTES", 0)
    dispatch = publish(*(serving_row(name, torch.float32) for name in ("cholesky", *SOLVES, *SYMMETRIC)))
    multiply = torch.Tensor.__matmul__
    a, b = (x.detach().float().requires_grad_() for x in leaves(n=20, k=20))
    theirs = backward_of(partial(program, Torch))(a, b)
    before, torch.backends.mkldnn.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision, "bf16"
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", before))
    monkeypatch.setattr(
        torch.Tensor, "__matmul__", lambda x, y: multiply(x.bfloat16().float() if x.dtype == torch.float32 else x, y)
    )
    with dispatch.patch_torch():
        torch.testing.assert_close(backward_of(partial(program, Torch))(a, b), theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["dense", "spectrum", "low rank"])
def test_the_gradient_of_an_ill_conditioned_factorisation_is_as_accurate_as_torchs(publish, launches, kind):
    dispatch = publish(*(serving_row(name, torch.float32) for name in ("cholesky", "cholesky_backward")))
    a, cotangent = matrix(kind, 64, torch.device("cpu")).requires_grad_(), torch.randn(64, 64)
    truth, theirs, ours = (
        torch.autograd.grad(on.cholesky(x), x, cotangent.to(x.dtype))[0]
        for on, x in ((Torch, a.double()), (Torch, a), (dispatch, a))
    )
    assert (bool((ours - truth).norm() < 3 * (theirs - truth).norm()), len(launches)) == (True, 2)


def test_the_patch_leaves_a_backward_pass_to_torch_where_ours_would_not_pay(publish):
    dispatch = publish(*(serving_row(name, DOUBLE) for name in ("cholesky_backward", "solve_triangular")))

    def is_ours(function, *inputs):
        return "ReverseMode" in type(function(*(x.requires_grad_() for x in inputs)).grad_fn).__name__

    solve = partial(torch.linalg.solve_triangular, upper=False)
    with dispatch.patch_torch():
        assert [is_ours(torch.linalg.cholesky, spd(n, dtype=DOUBLE)) for n in (64, 65)] == [True, False]
        assert [is_ours(solve, factor(batch, 16), torch.ones(16, 1)) for batch in (1000, 2)] == [True, False]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("patched_pass", ["forward", "backward"])
def test_a_checkpoint_that_only_one_pass_runs_under_the_patch(dispatch, name, patched_pass):
    function, inputs = partial(FUNCTIONS[name], Torch), leaves(k=3)
    theirs = torch.autograd.grad(function(*inputs).sum(), inputs)
    with dispatch.patch_torch() if patched_pass == "forward" else contextlib.nullcontext():
        loss = checkpoint(function, *inputs, use_reentrant=False).sum()
    with dispatch.patch_torch() if patched_pass == "backward" else contextlib.nullcontext():
        torch.testing.assert_close(torch.autograd.grad(loss, inputs), theirs)


def test_a_vectorised_jacobian_with_a_broadcast_matrix(face):
    inputs = leaves((), (3,))
    jacobian = partial(torch.autograd.functional.jacobian, inputs=inputs)
    torch.testing.assert_close(jacobian(partial(program, face), vectorize=True), jacobian(partial(program, Torch)))


def test_results_and_gradients_may_be_changed_in_place(face):
    assert face.cholesky(spd(4, dtype=DOUBLE), upper=True).detach_().mT.is_contiguous()
    a = spd(70, dtype=DOUBLE).requires_grad_()  # no row serves it, so the gradient comes from the baseline
    (gradient,) = torch.autograd.grad(face.cholesky(a).sum(), a, create_graph=True)
    assert gradient.mul_(2).requires_grad


def test_an_undefined_gradient_stays_undefined(face):
    class Dropping(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, cotangent: None)

    a = spd(4, dtype=DOUBLE).requires_grad_()
    Dropping.apply(face.cholesky(a)).sum().backward()
    assert a.grad is None


def test_the_compiler_leaves_the_patch_alone_in_a_function_that_it_runs_eagerly(dispatch):
    def function(a, b):
        for _ in range(1):  # a graph break in a loop makes it give up on the whole function
            torch._dynamo.graph_break()
            x = torch.cholesky_solve(b, torch.linalg.cholesky_ex(a).L)
        return x

    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    inputs = leaves()
    with dispatch.patch_torch():
        ours = torch.compile(function, backend="eager")(*inputs)
    torch.testing.assert_close(ours, function(*inputs))
    assert torch._dynamo.utils.counters["frames"]["total"] <= 2
