"""Puts a router behind torch's own operators, by replacing their kernels in torch's dispatcher.

This works in every thread, and for functions that were imported before the patch. It costs other operators nothing.

The CPU and CUDA kernels serve forward passes. If an op has its own gradients, the Autograd kernels are replaced too,
because a backward pass has no operator of its own. Ours leave forward mode, torch.func and tracers to torch's Autograd
kernels, whose derivatives then call our CPU and CUDA kernels.

The kernels here get only the calls for which the native cache has no route.
"""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from tuner.runtime.operators import replacing
from tuner.runtime.operators.hooks import Hook
from tuner.runtime.router import Router
from tuner.runtime.serving import checked, is_differentiable, serve
from tuner.variants.load import native
from tuner.variants.ops.registry import BY_NAME
from tuner.variants.spec.binding import Unchecked
from tuner.variants.spec.call import Translator
from tuner.variants.spec.op import Op
from tuner.variants.spec.private_torch import any_requires_grad, has_saved_tensor_hooks, needs_torchs_autograd
from tuner.variants.spec.signature import alone_if_one

_GPUS = ("CUDA",) if torch.backends.cuda.is_built() else ()
_lock = threading.RLock()  # a signal's handler may open a patch too
_routers: list[Router] = []  # the latest patch that is still open serves every call
# By the built-in op and the backend whose aten kernels they replace, or by the operator that users' ops replace.
_installed: dict[str, Sequence[Hook | replacing.Tripwire]] = {}


def _new_lock() -> None:
    """The thread that held the lock at a fork is not there to release it."""
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)


@contextlib.contextmanager
def patched(router: Router) -> Iterator[None]:
    try:
        open_patch(router)
        yield
    finally:
        close_patch(router)


def open_patch(router: Router) -> None:
    """`close_patch` must follow, even if this raises."""
    with _lock:
        _routers.append(router)
        _tell_hooks()
    install_what_is_needed()
    install_replacements()


def install_replacements() -> None:
    """Puts users' ops behind their operators. No other thread may be calling one of those."""
    with _lock:
        for router in _routers:
            for name, keys in router.ops.replacing.items():
                if name not in _installed and any(router.may_serve(key.name) for key in keys):
                    is_whole = replacing.has_kernels(name)
                    _installed[name] = _replace(name) if is_whole else [replacing.Tripwire(name, partial(_trip, name))]


def _replace(name: str) -> list[Hook]:
    return list(replacing.install(name, _patched_router))


def _trip(name: str) -> None:
    with _lock:
        for tripwire in [each for each in _installed.get(name, ()) if isinstance(each, replacing.Tripwire)]:
            tripwire.remove()
            _installed[name] = _replace(name)


def close_patch(router: Router) -> None:
    with _lock:
        del _routers[max(index for index, each in enumerate(_routers) if each is router)]
        _tell_hooks()
        # torch frees a removed kernel even if another thread is about to run it. So where there
        # are other threads, ours stay in place and pass every call on.
        if len(sys._current_frames()) == 1:
            remove_hooks()


def remove_hooks() -> None:
    """No other thread may be calling torch. A hook stays while a patch is open, or a later kernel may call it."""
    for name, hooks in reversed(list(_installed.items())):
        if not _routers and all(hook.is_outermost() for hook in hooks):
            for hook in _installed.pop(name):
                hook.remove()


def install_what_is_needed() -> None:
    """Replaces only the operators that can gain. Call it again whenever a router gets a table or starts to record."""
    with _lock:
        gpus = _GPUS if any(each.may_use_gpus for each in _routers) else ()
        for (name, (op, *_)), backend in itertools.product(BY_NAME.items(), dict.fromkeys(("CPU", *gpus))):
            place = f"{name} on {backend}"
            if op.binding.aten_operators and place not in _installed and any(each.has_use_for(op) for each in _routers):
                _installed[place] = list(_install(op, backend))
    if any(each.triton_rows or each.ledgers for each in _routers[-1:]):
        from tuner.runtime import autotuners  # imported late, so that other programs do not wait for it

        autotuners.follow(_routers)


def _tell_hooks() -> None:
    if not native.WHY_ABSENT:
        native.routes.set_patched(_routers[-1] if _routers else None)


def _install(op: Op, backend: str) -> Iterator[Hook]:
    """Replaces the op's aten kernels, for every dtype."""
    all_are_free = True  # a composite that is served whole would skip a kernel that the program has registered
    for name, translate in op.binding.aten_operators.items():
        if (hook := Hook(name, backend, op.binding.is_product)).is_free:
            hook.install(serving := _serving(translate, hook))
            yield hook
            # The other overloads fill `out`, and have no derivative.
            is_wanted = op.binding.replaces_torchs_gradients and "." not in name
            if is_wanted and (above := Hook(name, f"Autograd{backend}")).is_free:
                above.install(_differentiating(translate, above, hook, serving), for_gradients=True)
                yield above
        all_are_free &= hook.is_free
    # These only call other operators, so the same kernel works for the Autograd key and the device's key.
    wholes = op.binding.composite_operators if all_are_free else {}
    checking = op.binding.checking_operators if backend in _GPUS else {}
    for name in {**wholes, **checking}:
        # Only at an Autograd key does a repeated call mark its `out` as written.
        prefixes = ("Autograd",) if name in wholes and "." in name else ("", "Autograd")
        for hook in [Hook(name, prefix + backend) for prefix in prefixes]:
            if hook.is_free:
                hook.install(_composite(wholes.get(name), checking.get(name), hook))
                yield hook


def _patched_router() -> Router | None:
    latest = _routers[-1:]  # a copy, because another thread may be closing the last patch
    return latest[0] if latest and not native.thread.flags.value & native.BYPASS else None


def _composite(translate: Translator | None, unchecked: Unchecked | None, hook: Hook) -> Callable[..., object]:
    """Serves the call whole if it can. `unchecked` spares a GPU the second read of `info` that torch would make."""

    def kernel(keys: object, *arguments: Any, **options: Any) -> object:
        router = None if needs_torchs_autograd(keys) else _patched_router()
        origin = hook.origin(router, arguments, options) if router else None
        needs_gradient = torch.is_grad_enabled() and any_requires_grad(*arguments)
        if router and translate and not needs_gradient and (call := translate(*arguments, **options)):
            return serve(router, call, partial(hook.call_torch, keys, arguments, options), "kernel", origin)
        if unchecked:
            origin = None if "." in hook.name else origin
            return alone_if_one(
                checked(partial(unchecked.function, *arguments, **options), unchecked.name, origin)[:-1]
            )
        if origin:
            origin.send_to_torch()
        return hook.call_torch(keys, arguments, options, bypass=False)

    return kernel


def _serving(translate: Translator, hook: Hook) -> Callable[..., object]:
    def kernel(keys: object, *arguments: Any, **options: Any) -> object:
        on_torch = partial(hook.call_torch, keys, arguments, options)
        if not (router := _patched_router()):
            return on_torch()
        origin = hook.origin(router, arguments, options)
        return serve(router, translate(*arguments, **options), on_torch, "kernel", origin)

    return kernel


def _differentiating(
    translate: Translator, hook: Hook, below: Hook, serving: Callable[..., object]
) -> Callable[..., object]:
    """Makes our Autograd kernel for an operator. `serving` is the kernel of the device's hook, `below`."""

    def kernel(keys: object, *arguments: Any, **options: Any) -> object:
        router = _patched_router()
        if router and not needs_torchs_autograd(keys) and below.is_outermost():
            if not (torch.is_grad_enabled() and any_requires_grad(*arguments)):
                return serving(keys, *arguments, **options)
            origin, call = hook.origin(router, arguments, options), translate(*arguments, **options)
            if not (call and is_differentiable(call) and router.route(call).has_faster_backward):
                if origin:
                    origin.send_to_torch()
            # A checkpoint may run again outside the patch, and it pairs what the two runs save by their order alone.
            # So wherever hooks see the saved tensors, torch's own Autograd kernel must be the one that saves them.
            elif not has_saved_tensor_hooks():
                return serve(router, call, way="autograd")
        return hook.call_torch(keys, arguments, options, bypass=False)

    return kernel
