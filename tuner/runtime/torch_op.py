"""The kernels of `tuner::call`, which is every op as one torch operator, for autograd, torch.func and torch.compile.

Plain tensors never come this way, because it costs tens of microseconds.
"""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from tuner.runtime.lookup import Lookup
from tuner.runtime.router import ROUTERS, Router
from tuner.runtime.schema import call as call
from tuner.variants.errors import InputError
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.op import Tensors

Inputs = Sequence[torch.Tensor]

_offered: weakref.WeakSet[Router] = weakref.WeakSet()  # the routers that `load_dispatch` made
_latest: dict[int, Router] = {}  # of each accuracy, kept even if the program drops its dispatch
_NO_TABLE = Router(Lookup((), "strict"), number=-1)  # which leaves 0 for a program's first table


def offer(router: Router) -> None:
    """Lets it serve graphs whose own table is not in this process."""
    _offered.add(router)
    _latest[router.number % 2] = router


def version_of(op: str, edition: str) -> str:
    """torch.compile takes the result as a constant for as long as the router's edition stays the same."""
    return ROUTERS[int(edition.rstrip("+"))].op(op).version


# What `torch.compiler.assume_constant_result` does, without the seconds that it takes to import the compiler.
vars(version_of)["_dynamo_marked_constant"] = True


def _router(op: str, number: int) -> Router:
    """A graph may outlive its table, or be loaded in another process. Then it gets the latest table with its op."""
    own = ROUTERS.get(number)
    if own is not None and _knows(own, op):
        return own
    if others := [router for router in list(_offered) if _knows(router, op)]:
        return max(others, key=lambda router: (router.number % 2 <= number % 2, router.number))
    if op not in OPS:
        raise InputError(f"no table in this process has the op {op!r}: call tuner.load_dispatch() with one that does")
    return _NO_TABLE


def _knows(router: Router, op: str) -> bool:
    try:
        router.op(op)
    except InputError:
        return False
    return True


def compute(
    op: str, router: int, inputs: Inputs, version: str = "", transposed: bool = False, checked_as: str = ""
) -> list[torch.Tensor]:
    found = _router(op, router)
    library = partial(found.op(op).transposed_baseline, *inputs) if transposed else None
    if found.number % 2 > router % 2:  # a graph that was traced with a strict table never gets a relaxed row
        return list(found.pass_on(op, tuple(inputs), library))
    return list(found.run(op, tuple(inputs), library, None, transposed, checked_as))


def fake(op: str, router: int, inputs: Inputs, *_: object) -> list[torch.Tensor]:
    return list(_router(op, router).op(op).fake(*inputs))


def autocast(op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    """Only its reference knows what autocast does to a user's op. The built-in ops keep their inputs' dtype."""
    if op not in OPS:
        return list(_router(op, router).pass_on(op, tuple(inputs)))
    with torch._C._DisableAutocast():
        return list(call(op, router, inputs, *rest))


def mapped(
    info: Any, dims: tuple[Any, ...], op: str, router: int, inputs: Inputs, *rest: object
) -> tuple[list[torch.Tensor], list[int]]:
    """Where an op takes any leading dimensions, vmap's becomes one more. Otherwise it is a loop."""
    pairs = list(zip(inputs, dims[2], strict=True))
    if _router(op, router).op(op).broadcasts:
        rank = max(x.dim() + (dim is None) for x, dim in pairs)
        moved = [x if dim is None else x.movedim(dim, 0)[:, *[None] * (rank - x.dim())] for x, dim in pairs]
        outputs = call(op, router, moved, *rest)
    else:
        picks = ([x if dim is None else x.select(dim, at) for x, dim in pairs] for at in range(info.batch_size))
        results = (call(op, router, each, *rest) for each in picks)
        outputs = [torch.stack(parts) for parts in zip(*results, strict=True)]
    return outputs, [0] * len(outputs)


class _Differentiable(_SingleLevelFunction):
    """One level of differentiation, as torch's own operators have.

    `torch.library.register_autograd` has no forward mode, and would give a derivative of zero in silence.
    torch switches differentiation off around these methods, but the outer levels of torch.func need it on.
    """

    @staticmethod
    def forward(
        op: str, router: int, rest: tuple[object, ...], modes: tuple[bool, bool], *inputs: torch.Tensor
    ) -> Tensors:
        with (
            torch.set_grad_enabled(modes[0]),
            forward_ad._set_fwd_grad_enabled(modes[1]),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return tuple(call(op, router, list(inputs), *rest))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        op, router, rest = inputs[:3]
        ctx.op, ctx.again = _router(op, router).op(op), lambda *others: tuple(call(op, router, list(others), *rest))
        saved = ctx.op.saved(inputs[4:], output)
        ctx.mark_non_differentiable(*(each for each in output if not each.is_floating_point()))
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, None, None, *ctx.op.gradients(ctx.again, ctx.saved_tensors, cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):
            saved = tuple(forward_ad.unpack_dual(each).primal for each in ctx.saved_tensors)
            return ctx.op.tangents(ctx.again, saved, tangents[4:])


def differentiate(op: str, router: int, inputs: Inputs, *rest: object) -> list[torch.Tensor]:
    if forward_ad._current_level >= 0 and not (found := _router(op, router)).op(op).has_tangents:
        return list(found.pass_on(op, tuple(inputs)))
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    with enable_single_level_autograd_function():
        return list(_Differentiable.apply(op, router, rest, modes, *inputs))  # type: ignore[attr-defined]
