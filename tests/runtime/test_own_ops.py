"""A user's op, from a table alone."""

import contextlib

import pytest
import torch
from torch.func import jacfwd, jacrev
from torch.utils.checkpoint import checkpoint

from tests.support.own_ops import own_op, row_of
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.variants.spec.shape import Shape


def publish(store, op, variant, text="5x3", **changes):
    Releases(store).publish([row_of(op, variant, Shape.parse(op.axes, text), **changes)])
    return load_dispatch()


@pytest.fixture(params=["loop/unroll=4", "whole/order=right"])
def dispatch(request, store, tmp_path):
    return publish(store, own_op(tmp_path), request.param)


def test_a_row_serves_its_own_shape_and_the_reference_the_rest(dispatch, launches):
    s = torch.randn(3)
    for x in (torch.randn(5, 3), torch.randn(3, 5).T, torch.randn(16)[1:].view(5, 3), torch.randn(6, 3)):
        torch.testing.assert_close(dispatch.call("scaled", x, s), x * s * s)
    assert dispatch.call("scaled", torch.ones(5, 3).double(), s.double()).dtype == torch.float64
    assert launches == [(5, 3)] * 3
    assert [dispatch.select("scaled", rows=rows, width=3).match for rows in (5, 6)] == ["exact", "fallback"]


@pytest.mark.parametrize(
    ("transform", "count"),
    [(jacrev, 1), (jacfwd, 0), (lambda f: jacrev(jacrev(f)), 1), (lambda f: jacfwd(jacrev(f)), 0)],
)
def test_derivatives_are_the_references(dispatch, launches, transform, count):
    x, s = torch.randn(5, 3), torch.randn(3)
    ours = transform(lambda s: dispatch.call("scaled", x, s))(s)
    torch.testing.assert_close(ours, transform(lambda s: x * s * s)(s))
    assert len(launches) == count


def test_backward(dispatch, launches):
    x, s = torch.randn(5, 3, requires_grad=True), torch.randn(3)
    dispatch.call("scaled", x, s).sum().backward()
    torch.testing.assert_close(x.grad, (s * s).expand(5, 3))
    assert len(launches) == 1


def test_vmap_and_compile(dispatch, launches):
    x, s = torch.randn(2, 5, 3), torch.randn(3)
    torch.testing.assert_close(torch.vmap(lambda one: dispatch.call("scaled", one, s))(x), x * s * s)
    torch.compiler.reset()
    compiled = torch.compile(lambda one: dispatch.call("scaled", one, s) + 1, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x[0]), x[0] * s * s + 1)
    assert len(launches) == 3


def test_the_op_can_be_called_where_its_reference_won(store, tmp_path):
    dispatch = publish(store, own_op(tmp_path), "library/method=reference")
    assert dispatch.call("scaled", torch.ones(5, 3), torch.full((3,), 2.0)).unique().tolist() == [4]


def test_an_unknown_op_is_named(dispatch):
    with pytest.raises(ValueError, match="unknown op 'scale': did you mean scaled"):
        dispatch.call("scale", torch.ones(1))


def test_a_row_for_an_earlier_reference_no_longer_serves(store, tmp_path):
    publish(store, own_op(tmp_path), "loop/unroll=4")
    later = {"text": "6x3", "tuned_at": "2027-01-01T00:00:00+00:00"}
    commented = own_op(tmp_path, ("(1, 4)", "(1, 2, 4)"), ("INTERFACE = 2", "INTERFACE = 2  # as ever"))
    assert publish(store, commented, "loop/unroll=2", **later).select("scaled", rows=5, width=3).match == "exact"
    dispatch = publish(store, own_op(tmp_path, ("row * s * s", "row * s")), "library/method=reference", **later)
    assert "another version of the op's file" in dispatch.select("scaled", rows=5, width=3).reason
    assert dispatch.call("scaled", torch.ones(5, 3), torch.full((3,), 2.0)).unique().tolist() == [2]


def product(folder, expression="x @ s"):
    """An op whose second input is a square matrix."""
    return own_op(
        folder,
        ('"s": ("width",)', '"s": ("width", "width")'),
        ("torch.stack([row * s * s for row in x])", expression),
        ('x * s * s if order == "left" else x * (s * s)', expression),
    )


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


WAYS = {
    "plain": lambda f: f,
    "gradient": lambda f: lambda x: f(x.requires_grad_()),
    "inference": torch.inference_mode(),
    "vmap": lambda f: lambda x: torch.vmap(f)(x[None])[0],
    "jacrev": jacrev,
    "compiled": compiled,
}


@pytest.mark.parametrize("way", WAYS)
def test_under_autocast_the_result_is_the_references_with_or_without_a_row(store, tmp_path, way):
    dispatch, s = publish(store, product(tmp_path), "whole/order=left"), torch.randn(3, 3)
    for x in (torch.randn(5, 3), torch.randn(6, 3)):
        with torch.autocast("cpu"):
            ours, theirs = WAYS[way](lambda x: dispatch.call("scaled", x, s))(x), WAYS[way](lambda x: x @ s)(x)
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_under_autocast_a_call_is_counted_as_a_fallback(dispatch):
    with dispatch.record() as workload, torch.autocast("cpu"):
        dispatch.call("scaled", torch.ones(5, 3), torch.ones(3))
    assert [(use.match, use.calls) for use in workload.uses] == [("fallback", 1)]


HOOKS = {
    "save_on_cpu": torch.autograd.graph.save_on_cpu,
    "packed": lambda: torch.autograd.graph.saved_tensors_hooks(lambda x: [x.detach().clone()], lambda kept: kept[0]),
    "none": contextlib.nullcontext,
}


@pytest.mark.parametrize("hooks", HOOKS)
@pytest.mark.parametrize("checkpointed", [False, True])
def test_two_orders_of_backward_under_saved_tensor_hooks(dispatch, hooks, checkpointed):
    x, s = torch.randn(5, 3), torch.randn(3, requires_grad=True)

    def derivatives(op):
        def penalty(s):
            return torch.autograd.grad(op(x * s, s).sin().sum(), s, create_graph=True)[0].square().sum()

        with HOOKS[hooks]():
            first = checkpoint(penalty, s, use_reentrant=False) if checkpointed else penalty(s)
            return first, *torch.autograd.grad(first, s)

    torch.testing.assert_close(
        derivatives(lambda x, s: dispatch.call("scaled", x, s)), derivatives(lambda x, s: x * s * s)
    )


def test_backward_inside_a_transform_that_began_after_the_call(dispatch):
    x, s = torch.randn(5, 3, requires_grad=True), torch.randn(3)

    def derivatives(op):
        with torch.autograd.graph.save_on_cpu():
            y = op(x, s)
            mapped = torch.vmap(lambda cotangent: torch.autograd.grad(y, x, cotangent))(torch.ones(2, 5, 3))
        return mapped, torch.func.grad(lambda s: torch.func.vjp(op, x, s)[1](x)[1].sum())(s)

    torch.testing.assert_close(
        derivatives(lambda x, s: dispatch.call("scaled", x, s)), derivatives(lambda x, s: x * s * s)
    )


@pytest.mark.parametrize("expression", ["x @ s", "2 * x", "torch.ones_like(x)"])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_backward_with_a_repeated_or_unused_input(store, tmp_path, expression, mode):
    op, x = product(tmp_path, expression), torch.randn(3, 3, requires_grad=True)
    loss = publish(store, op, "whole/order=left", "3x3").call("scaled", x, x).sum()
    with mode():
        (ours,) = torch.autograd.grad(loss, x)
    torch.testing.assert_close(ours, torch.func.grad(lambda x: op.binding.baseline(x, x)[0].sum())(x))


def test_compiled_gradients_follow_the_reference_through_a_reload_and_the_disk_cache(store, tmp_path, monkeypatch):
    """Both derivatives are one matrix product, so nothing waits for a C++ compiler."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    torch.compiler.reset()
    dispatch, s = publish(store, product(tmp_path), "whole/order=left"), torch.randn(3, 3)
    function, ones = torch.compile(lambda x: dispatch.call("scaled", x, s), fullgraph=True), torch.ones(5, 3)

    def gradient():
        x = torch.randn(5, 3, requires_grad=True)
        return torch.autograd.grad(function(x), x, ones)[0]

    torch.testing.assert_close(gradient(), ones @ s.T)
    publish(store, product(tmp_path), "whole/order=right")
    assert dispatch.reload()
    with torch.compiler.set_stance("fail_on_recompile"):  # a night's retuning must not use up torch's recompilations
        gradient()
    publish(store, product(tmp_path, "x @ s.T"), "whole/order=left")
    assert dispatch.reload()
    torch.testing.assert_close(gradient(), ones @ s)
    torch.compiler.reset()  # as in a new process, only the disk cache is left
    torch.testing.assert_close(gradient(), ones @ s)
