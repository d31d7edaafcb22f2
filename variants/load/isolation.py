"""Keeps the calls of a user's kernel apart. It may keep a workspace, and no check could show that it is safe to share.

Each function here wraps a plan, so that no two calls ever use one set of the kernel's variables at once. It also
returns the `Turn` with which the native cache does the same.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tuner.variants.load.devices import Device, Gpu
from tuner.variants.load.plans import Plan, Turn
from tuner.variants.load.shared_library import SharedLibrary
from tuner.variants.spec.signature import Tensors

OTHER_PACKAGES = ""  # stands for the variables of installed packages and libraries, which any op may share


class _Turns:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        # For each GPU, and by its handle, each stream that may still be running a call.
        self.streams: dict[int, dict[int, Any]] = defaultdict(dict)


_turns: dict[str, _Turns] = {}
os.register_at_fork(after_in_child=_turns.clear)  # the thread that held a lock is gone, and a child makes new plans


def on_own_copy(shared_library: SharedLibrary, plan_for: Callable[..., Plan], like: Tensors) -> tuple[Plan, Turn]:
    """For a library on the CPU. A call that finds it busy runs in another copy, so that threads need not wait."""
    copies, count, plans = shared_library.copies, len(like), {shared_library: plan_for(shared_library, inputs=like)}

    def call(*given: Any) -> Tensors:
        while not (copy := next((each for each in copies if each.in_use.acquire(False)), None)):
            copies.append(shared_library.copy())
        try:
            return (plans.get(copy) or plans.setdefault(copy, plan_for(copy, inputs=given[:count])))(*given)
        finally:
            copy.in_use.release()

    return call, (shared_library.in_use.acquire, shared_library.in_use.release)


def in_turn(plan: Plan, owner: str, device: Device) -> tuple[Plan, Turn]:
    """The calls of all plans with one `owner` run one after another, on the host and on each GPU."""
    turns = _turns.setdefault(owner, _Turns())
    lock = turns.lock
    if not isinstance(device, Gpu):

        def on_host(*given: Any) -> Tensors:
            with lock:
                return plan(*given)

        return on_host, (lock.acquire, lock.release)
    streams, current_stream = turns.streams[device.index], device.stream

    def on_gpu(*given: Any) -> Tensors:
        with lock:
            if len(streams) != 1 or current_stream() not in streams:
                _queue_behind(streams, device)
            return plan(*given)

    def acquire_on_same_stream(blocking: bool) -> bool:
        if not lock.acquire(blocking):
            return False
        if not (is_same := len(streams) == 1 and current_stream() in streams):
            lock.release()
        return is_same

    return on_gpu, (acquire_on_same_stream, lock.release)


def _queue_behind(streams: dict[int, Any], gpu: Gpu) -> None:
    """Makes the current stream wait for the others. CUDA allows no wait between a captured stream and a live one."""
    current, is_live = gpu.cuda.current_stream(gpu.index), gpu.can_capture()
    streams.pop(gpu.stream(), None)
    for handle, other in list(streams.items()):
        with gpu.cuda.stream(other):
            is_alike = gpu.can_capture() == is_live
        if is_alike:
            current.wait_stream(other)
            del streams[handle]
    streams[gpu.stream()] = current
