"""Implements `tuner::call` and `tuner::call_with`, through which autograd, torch.func and torch.compile see an op.

Ordinary calls do not go through them, because they cost tens of microseconds. Each function here gets the operator,
and then that operator's arguments. `rest` are those that follow the tensors.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from tuner.runtime.lookup import Lookup
from tuner.runtime.operators.schema import call as call
from tuner.runtime.operators.schema import call_with
from tuner.runtime.router import ROUTERS, Router
from tuner.runtime.serving import serve
from tuner.runtime.table_ops import BUILT_IN, TableOps
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import built_in
from tuner.variants.spec import private_torch
from tuner.variants.spec.binding import Binding, Derivatives
from tuner.variants.spec.call import Call
from tuner.variants.spec.op import Op
from tuner.variants.spec.signature import Scalars, Tensors

Inputs = Sequence[torch.Tensor]
Operator = Callable[..., list[torch.Tensor]]

_registered: weakref.WeakSet[Router] = weakref.WeakSet()  # the routers that `load_dispatch` made
_latest: dict[int, Router] = {}  # keeps the latest router of each accuracy alive, even if the program drops it
_NO_TABLE = Router(TableOps(()), Lookup((), "strict"), number=-1)  # -1 leaves 0 for a program's first table


def register(router: Router) -> None:
    """Lets the router serve graphs whose own table is not in this process."""
    _registered.add(router)
    _latest[router.number % 2] = router


def _router(op: str, number: int, version: str) -> Router:
    """A graph may outlive its table, or be loaded in another process. Then it gets the latest table with its op."""
    own = ROUTERS.get(number)
    if own is not None and _has(own, op, version):
        return own
    if others := [router for router in list(_registered) if _has(router, op, version)]:
        return max(others, key=lambda router: (router.number % 2 <= number % 2, router.number))
    if op in BUILT_IN:
        return _NO_TABLE
    if any(op in router.ops for router in list(_registered)):
        raise InputError(
            f"the op {op!r} in the table is not the one that this program was exported with, because its file has "
            "changed: export the program again, or load the table that it was exported with"
        )
    raise InputError(f"no table in this process has the op {op!r}: call tuner.load_dispatch() with one that does")


def _has(router: Router, op: str, version: str) -> bool:
    """A graph holds no version for a built-in op, nor if it is older than that argument."""
    return op in router.ops and (not version or router.ops[op][0].binding.is_defined_as(version))


def op_named(op: str, router: int, version: str) -> Op:
    """Returns the op in its default dtype. This module uses only the parts that are the same in every dtype."""
    return _router(op, router, version).ops[op][0]


def _call_op(router: int, op: str, /, *inputs: torch.Tensor, **flags: bool) -> Tensors:
    return tuple(call(built_in(op, **flags), router, list(inputs)))


class _Options(NamedTuple):
    """The arguments that follow the tensors. torch leaves out the last ones if they have their defaults."""

    scalars: Scalars
    version: str = ""
    transposed: bool = False
    checked_as: str = ""


def _options(operator: Operator, rest: Sequence[Any]) -> _Options:
    return _Options(tuple(rest[0]), *rest[1:]) if operator is call_with else _Options((), *rest)


def _binding(op: str, router: int, options: _Options) -> Binding:
    binding = op_named(op, router, options.version).binding.with_scalars(options.scalars)
    return binding.for_transposes() if options.transposed else binding


def on_torch(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    made = Call(op, tuple(inputs))
    made.scalars, version, _, _ = _options(operator, rest)
    return list(serve(_router(op, router, version), made, way="torch"))


def compute(operator: Operator, op: str, router: int, inputs: Inputs, *rest: Any) -> list[torch.Tensor]:
    made = Call(op, tuple(inputs))
    made.scalars, version, made.transposed, made.checked_as = _options(operator, rest)
    found = _router(op, router, version)
    too_relaxed = found.number % 2 > router % 2  # a graph that was traced with a strict table never gets a relaxed row
    return list(serve(found, made, way="torch" if too_relaxed else "kernel"))


def fake(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    return list(_binding(op, router, _options(operator, rest)).fake(*inputs))


def autocast(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    """Under autocast, a user's op runs its reference, which decides the dtypes. Built-in ops ignore autocast."""
    if op not in BUILT_IN:
        return on_torch(operator, op, router, inputs, *rest)
    with private_torch.no_autocast():
        return list(operator(op, router, inputs, *rest))


def vmap(
    operator: Operator, info: Any, dims: tuple[Any, ...], op: str, router: int, inputs: Inputs, *rest: object
) -> tuple[list[torch.Tensor], list[int]]:
    """If the op broadcasts, vmap's dimension becomes one more leading dimension. Otherwise this loops over it."""
    pairs = list(zip(inputs, dims[2], strict=True))
    if op_named(op, router, _options(operator, rest).version).signature.broadcasts:
        rank = max(x.dim() + (dim is None) for x, dim in pairs)
        moved = [x if dim is None else x.movedim(dim, 0)[:, *[None] * (rank - x.dim())] for x, dim in pairs]
        outputs = operator(op, router, moved, *rest)
    else:
        picks = ([x if dim is None else x.select(dim, at) for x, dim in pairs] for at in range(info.batch_size))
        results = (operator(op, router, each, *rest) for each in picks)
        outputs = [torch.stack(parts) for parts in zip(*results, strict=True)]
    return outputs, [0] * len(outputs)


def gradients(op: str, router: int, version: str, scalars: Scalars, transposed: bool, *given: Any) -> Derivatives:
    """A backward pass, from only what a graph can hold. `given` are the last arguments of `Binding.gradients`."""
    return _binding(op, router, _Options(scalars, version, transposed)).gradients(partial(_call_op, router), *given)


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
        options = _options(operator, rest)
        ctx.binding, ctx.call_op = _binding(op, router, options), partial(_call_op, router)
        ctx.op, ctx.router, (ctx.scalars, ctx.version, ctx.transposed, _) = op, router, options
        saved = ctx.binding.saved(inputs[4:], output)
        ctx.mark_non_differentiable(*(each for each in output if not each.is_floating_point()))
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Derivatives:
        given = tuple(ctx.saved_tensors), cotangents, ctx.needs_input_grad[4:]
        if torch.compiler.is_dynamo_compiling():
            from tuner.runtime.operators.compiler_constants import gradients

            found = gradients(ctx.op, ctx.router, ctx.version, ctx.scalars, ctx.transposed, *given)
        else:
            found = ctx.binding.gradients(ctx.call_op, *given)
        return None, None, None, None, *found

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        with private_torch.forward_grad_enabled(True):
            saved = tuple(forward_ad.unpack_dual(each).primal for each in ctx.saved_tensors)
            return ctx.binding.tangents(ctx.call_op, saved, tangents[4:])


def differentiate(operator: Operator, op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    lacks_tangents = private_torch.in_forward_mode() and not _binding(op, router, _options(operator, rest)).has_tangents
    if lacks_tangents or not (private_torch.below_autograd and private_torch.can_differentiate_here()):
        return on_torch(operator, op, router, inputs, *rest)
    modes = torch.is_grad_enabled(), private_torch.is_forward_grad_enabled()
    with private_torch.allowing_one_level():
        return list(_Differentiable.apply(op, router, (operator, *rest), modes, *inputs))
