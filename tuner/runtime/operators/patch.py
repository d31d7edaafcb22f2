"""Puts a router behind torch's own operators, by replacing their kernels in torch's dispatcher.

This works in every thread, and for functions that were imported before the patch. It costs other operators nothing.

The CPU and CUDA kernels serve forward passes. If an op has its own gradients, the Autograd kernels are replaced too,
because a backward pass has no operator of its own. Ours leave forward mode, torch.func and tracers to torch's Autograd
kernels, whose derivatives then call our CPU and CUDA kernels.

Our kernels are hidden from torch.compile, which would try to compile them even where it runs their caller eagerly.
"""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from tuner.runtime.router import Router
from tuner.runtime.serving import checked, is_differentiable, serve
from tuner.variants.load.host import bypass
from tuner.variants.ops.registry import BY_NAME
from tuner.variants.spec.call import Call, Translator
from tuner.variants.spec.op import Op
from tuner.variants.spec.private_torch import (
    any_requires_grad,
    has_saved_tensor_hooks,
    hidden_from_compiler,
    needs_torchs_autograd,
    remove_kernels,
)
from tuner.variants.spec.signature import Tensors, alone_if_one

_GPUS = ("CUDA",) if torch.backends.cuda.is_built() else ()
_lock = threading.RLock()  # a signal's handler may open a patch too
_routers: list[Router] = []  # the latest patch that is still open serves every call
_installed: dict[str, torch.library.Library] = {}  # by the name of the op whose aten operators each replaces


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
    install_what_is_needed()


def close_patch(router: Router) -> None:
    with _lock:
        del _routers[max(index for index, each in enumerate(_routers) if each is router)]
        # torch frees a removed kernel even if another thread is about to run it. So where there
        # are other threads, ours stay in place and pass every call on.
        while _installed and not _routers and len(sys._current_frames()) == 1:
            remove_kernels(_installed.popitem()[1])


def install_what_is_needed() -> None:
    """A replaced operator costs microseconds even when it falls back, so only those that can gain are replaced.

    Call this again whenever a router has a new table or starts to record.
    """
    with _lock:
        for name, (op, *_) in BY_NAME.items():
            if op.binding.aten_operators and name not in _installed and any(each.has_use_for(op) for each in _routers):
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                    _installed[name] = _install(op)


def _install(op: Op) -> torch.library.Library:
    """Replaces the op's aten kernels, for every dtype."""
    registrations = torch.library.Library("aten", "IMPL")
    for name, translate in op.binding.aten_operators.items():
        for backend in dict.fromkeys(("CPU", *_GPUS)):
            original = torch.library.get_kernel(f"aten::{name}", backend)  # a plain call would recurse
            if op.binding.gradients and "." not in name:  # the other overloads fill `out`, and have no derivative
                autograd_kernel = torch.library.get_kernel(f"aten::{name}", f"Autograd{backend}")
                registrations.impl(
                    name, _differentiating(translate, autograd_kernel, original), f"Autograd{backend}", with_keyset=True
                )
            registrations.impl(name, _serving(translate, original), backend, with_keyset=True)
    # These only call other operators, so the same wrapper works for the Autograd key and the device's key.
    keys = [prefix + gpu for gpu in _GPUS for prefix in ("", "Autograd")]
    for name, unchecked in op.binding.checking_operators.items():
        for key in keys:
            registrations.impl(name, _checking(unchecked, name.partition(".")[0].replace("_", ".", 1)), key)
    return registrations


def _checking(unchecked: Callable[..., Tensors], function: str) -> Callable[..., object]:
    """torch's own kernel would read `info` on the GPU a second time, after `serve` has."""

    def kernel(*arguments: object, **options: object) -> object:
        return alone_if_one(checked(partial(unchecked, *arguments, **options), function)[:-1])

    return hidden_from_compiler(kernel)


def _serving(translate: Translator, original: Any) -> Callable[..., object]:
    def kernel(keys: object, *arguments: object, **options: object) -> object:
        on_torch = partial(original.call_boxed, keys, *arguments, **options)
        latest = _routers[-1:]  # a copy, because another thread may be closing the last patch
        if bypass.active or not latest:
            return on_torch()
        return serve(latest[0], translate(*arguments, **options), on_torch, "kernel")

    return hidden_from_compiler(kernel)


def _differentiating(translate: Translator, autograd_kernel: Any, device_kernel: Any) -> Callable[..., object]:
    """Makes our Autograd kernel for an operator. The two kernels that it is given are torch's own."""

    def kernel(keys: object, *arguments: object, **options: object) -> object:
        latest = _routers[-1:]
        if latest and not (bypass.active or needs_torchs_autograd(keys)):
            call = translate(*arguments, **options)
            if call is not None:
                if not (torch.is_grad_enabled() and any_requires_grad(*arguments)):
                    on_torch = partial(device_kernel.call_boxed, keys, *arguments, **options)
                    return serve(latest[0], call, on_torch, "kernel")
                if _takes_our_backward(latest[0], call):
                    return serve(latest[0], call, way="autograd")
        return autograd_kernel.call_boxed(keys, *arguments, **options)

    return hidden_from_compiler(kernel)


def _takes_our_backward(router: Router, call: Call) -> bool:
    """A checkpoint may run again outside the patch, and it pairs what the two runs save by their order alone.

    So wherever hooks see the saved tensors, torch's own Autograd kernel must be the one that saves them.
    """
    if has_saved_tensor_hooks():
        return False
    return is_differentiable(call) and router.route(call).has_faster_backward
