"""Implements `tuner::call` and `tuner::call_with`, through which autograd, torch.func and torch.compile see an op.

Ordinary calls do not go through them, because they cost tens of microseconds. Each kernel here gets the operator,
and then that operator's arguments. `rest` are those that follow the tensors.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from tuner.runtime.arguments import PRODUCTS, built_in_call
from tuner.runtime.graphs.encoding import Node, decode, encode, node_of, run_operator
from tuner.runtime.lookup import Lookup
from tuner.runtime.router import ROUTERS, Router
from tuner.runtime.serving import serve
from tuner.runtime.table_ops import TableOps
from tuner.variants.errors import InputError
from tuner.variants.spec import private_torch
from tuner.variants.spec.binding import Derivatives, Point, has_derivatives
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.signature import Flag, Scalars, Tensors

Inputs = Sequence[torch.Tensor]
Operator = Callable[..., list[torch.Tensor]]

_registered: weakref.WeakSet[Router] = weakref.WeakSet()  # the routers that `load_dispatch` made
_latest: dict[Accuracy, Router] = {}  # keeps the latest router of each accuracy alive, even if the program drops it
_NO_TABLE = Router(TableOps(()), Lookup((), "relaxed"), number=-1)  # -1 leaves 0 for a program's first table


def register(router: Router) -> None:
    """Lets the router serve graphs whose own table is not in this process."""
    _registered.add(router)
    _latest[router.accuracy] = router


def _router(node: Node) -> Router:
    """A graph may outlive its table, or be loaded in another process. Then it gets the latest table with its op."""
    own, name = ROUTERS.get(node.router), node.op.name
    if own is not None and own.accuracy == node.accuracy and _has(own, node):
        return own
    if others := [router for router in list(_registered) if _has(router, node)]:
        return max(others, key=lambda router: (_is_accurate_enough(router, node), router.number))
    if node.op in _NO_TABLE.ops:
        return _NO_TABLE
    if any(node.op in router.ops for router in list(_registered)):
        raise InputError(
            f"the op {name!r} in the table is not the one that this program was exported with, because its file has "
            "changed: export the program again, or load the table that it was exported with"
        )
    raise InputError(f"no table in this process has the op {name!r}: call tuner.load_dispatch() with one that does")


def _has(router: Router, node: Node) -> bool:
    """A graph holds no version for a built-in op, nor if it is older than that argument."""
    return node.op in router.ops and (not node.version or router.ops[node.op][0].binding.is_defined_as(node.version))


def _is_accurate_enough(router: Router, node: Node) -> bool:
    """A graph that was traced with a strict table never gets a relaxed row."""
    return router.accuracy in ("strict", node.accuracy)


def op_of(node: Node) -> Op:
    """Returns the op in its default dtype. This module uses only the parts that are the same in every dtype."""
    return _router(node).ops[node.op][0]


def on_torch(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    node = node_of(operator, op, router, rest)
    return list(serve(_router(node), node.call(inputs), way="torch"))


def compute(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    found = _router(node := node_of(operator, op, router, rest))
    return list(serve(found, node.call(inputs), way="kernel" if _is_accurate_enough(found, node) else "torch"))


def fake(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    binding = op_of(node := node_of(operator, op, router, rest)).binding
    return list((binding.fake or binding.baseline)(*inputs, *node.scalars))


def autocast(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    """Under autocast, a user's op or a product runs its baseline, which decides the dtypes. Other ops ignore it."""
    key = decode(op, router).op
    if not key.is_built_in or key.name in PRODUCTS:
        return on_torch(operator, op, router, inputs, *rest)
    with private_torch.no_autocast():
        return list(operator(op, router, inputs, *rest))


def vmap(
    operator: Operator, info: Any, dims: tuple[Any, ...], op: str, router: int, inputs: Inputs, *rest: object
) -> tuple[list[torch.Tensor], list[int]]:
    """If the op broadcasts, vmap's dimension becomes one more leading dimension. Otherwise this loops over it."""
    pairs = list(zip(inputs, dims[2], strict=True))
    found = op_of(node_of(operator, op, router, rest))
    if core_ranks := found.signature.core_ranks:
        if found.signature.maps_all_inputs:
            pairs = [(x.expand(info.batch_size, *x.shape), 0) if dim is None else (x, dim) for x, dim in pairs]
        leading = [x.dim() - (dim is not None) - rank for (x, dim), rank in zip(pairs, core_ranks, strict=True)]
        moved = [
            x if dim is None else x.movedim(dim, 0)[:, *[None] * (max(leading) - own)]
            for (x, dim), own in zip(pairs, leading, strict=True)
        ]
        outputs = operator(op, router, moved, *rest)
    else:
        picks = ([x if dim is None else x.select(dim, at) for x, dim in pairs] for at in range(info.batch_size))
        results = (operator(op, router, each, *rest) for each in picks)
        outputs = [torch.stack(parts) for parts in zip(*results, strict=True)]
    return outputs, [0] * len(outputs)


def gradients(op: str, router: int, scalars: Scalars, version: str, *given: Any) -> Derivatives:
    """A backward pass, from only what a graph can hold. `given` are the saved tensors, the cotangents and `wanted`."""
    node, (saved, cotangents, wanted) = decode(op, router, scalars, version), given
    found = op_of(node)
    return found.binding.backward(_point(node, found, saved, wanted), cotangents)


def _point(node: Node, op: Op, saved: Tensors, wanted: tuple[bool, ...] = ()) -> Point:
    def call(name: str, /, *inputs: Any, **flags: Flag) -> Tensors:
        return run_operator(built_in_call(name, inputs, flags), node.router, node.accuracy)

    return Point(call, saved, node.scalars, op.signature.flags, wanted)


class _Differentiable(private_torch.OneLevelFunction):  # type: ignore[misc]
    """One level of differentiation, as torch's own operators have.

    `torch.library.register_autograd` has no forward mode, and would silently give a derivative of zero.
    torch switches differentiation off around these methods, but the outer levels of torch.func need it on.
    """

    @staticmethod
    def forward(op: str, router: int, how: tuple[Any, ...], modes: tuple[bool, bool], *inputs: torch.Tensor) -> Tensors:
        assert private_torch.below_autograd is not None
        with (
            torch.set_grad_enabled(modes[0]),
            private_torch.forward_grad_enabled(modes[1]),
            private_torch.below_autograd(),
        ):
            operator, *rest = how
            return tuple(operator(op, router, list(inputs), *rest))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        op, router, (operator, *rest) = inputs[:3]
        node = ctx.node = node_of(operator, op, router, rest)
        ctx.op, ctx.encoded = op_of(node), (*encode(node.op, node.router, node.accuracy), node.scalars, node.version)
        saved = ctx.op.binding.saved(inputs[4:], output)
        ctx.set_materialize_grads(private_torch.in_forward_mode())  # missing tangents are zeros, but not cotangents
        ctx.mark_non_differentiable(*(each for each in output if not has_derivatives(each)))
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Derivatives:
        saved, wanted = tuple(ctx.saved_tensors), ctx.needs_input_grad[4:]
        if torch.compiler.is_dynamo_compiling():
            from tuner.runtime.graphs.compiler_constants import gradients

            return None, None, None, None, *gradients(*ctx.encoded, saved, cotangents, wanted)
        return None, None, None, None, *ctx.op.binding.backward(_point(ctx.node, ctx.op, saved, wanted), cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        ctx.set_materialize_grads(False)
        with private_torch.forward_grad_enabled(True):
            saved = tuple(forward_ad.unpack_dual(each).primal for each in ctx.saved_tensors)
            return ctx.op.binding.tangents(_point(ctx.node, ctx.op, saved), *tangents[4:])


def differentiate(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    lacks_tangents = private_torch.in_forward_mode() and not op_of(node_of(operator, op, router, rest)).binding.tangents
    if lacks_tangents or private_torch.below_autograd is None:
        return on_torch(operator, op, router, inputs, *rest)
    modes = torch.is_grad_enabled(), private_torch.is_forward_grad_enabled()
    with private_torch.allowing_one_level():
        return list(_Differentiable.apply(op, router, (operator, *rest), modes, *inputs))
