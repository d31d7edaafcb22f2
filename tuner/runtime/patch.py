"""Puts a router behind torch's own operators, by replacing their CPU and CUDA kernels.

That catches early imports and every thread, costs other operators nothing, and keeps torch's own
derivatives and vmap rules, which sit above the kernel.
"""

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from tuner.runtime.router import Router, caller
from tuner.variants.load.host import state
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.op import Override, Tensors

_GPUS = ("CUDA",) if torch.backends.cuda.is_built() else ()
_lock = threading.Lock()
_routers: list[Router] = []  # the latest patch that is still open serves every call
_installed: list[torch.library.Library] = []


@contextlib.contextmanager
def patched(router: Router) -> Iterator[None]:
    with _lock:
        if not _installed:
            _installed.append(_install())
        _routers.append(router)
    try:
        yield
    finally:
        with _lock:
            del _routers[max(place for place, each in enumerate(_routers) if each is router)]
            # torch frees a removed kernel even if another thread is about to run it. So where there
            # are other threads, ours stay in place and pass every call on.
            if not _routers and len(sys._current_frames()) == 1:
                _installed.pop()._destroy()


def _install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in OPS.values():
            for name, override in op.overrides().items():
                for backend in dict.fromkeys(("CPU", *_GPUS)):
                    original = torch.library.get_kernel(f"aten::{name}", backend)  # a plain call would recurse
                    library.impl(name, _kernel(op.name, override, original), backend, with_keyset=True)
            # These are made of other operators, so one kernel serves both above and below autograd.
            keys = [prefix + gpu for gpu in _GPUS for prefix in ("", "Autograd")]
            for name in op.checking_operators:
                originals = {key: torch.library.get_kernel(f"aten::{name}", key) for key in keys}
                for key, original in originals.items():
                    library.impl(name, _checking(original), key, with_keyset=True)
    return library


def _checking(original: Any) -> Callable[..., object]:
    """Tells the router that torch is going to wait for `info`, so that reading it first costs no new wait."""

    def kernel(keys: object, *arguments: object, **options: object) -> object:
        outer, caller.checks = caller.checks, True
        try:
            return original.call_boxed(keys, *arguments, **options)
        finally:
            caller.checks = outer

    return kernel


def _kernel(op: str, override: Override, original: Any) -> Callable[..., Tensors]:
    def kernel(keys: object, *arguments: object, **options: object) -> Tensors:
        library: Callable[..., Tensors] = partial(original.call_boxed, keys)
        for router in () if state.driving else _routers[-1:]:  # another thread may have just closed the last patch
            return override(partial(router.run, op), library, *arguments, **options)
        return library(*arguments, **options)

    return kernel
