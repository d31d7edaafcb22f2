"""Loads the native cache of routes, which repeats a call that Python has served once, with no Python and no GIL.

It is built when the package is installed. Where it is missing or cannot be used, Python serves every call.
"""

import ctypes
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tuner.variants.spec import private_torch

T = TypeVar("T")

# A thread's flags. They are part of each key, and a route may set some while it runs.
BYPASS = 1  # calls reach torch even under `patch_torch`, as a driver's and a fallback's must
TIMING = 2  # the thread is inside a call that is being recorded
CHECKING = 4  # the caller will raise an error for `info`, so reading it on a GPU adds no wait

_FOLDER = Path(__file__).parent
WHY_ABSENT = ""
try:
    from tuner.variants.load.native import _routes as routes

    _sources = sorted([*_FOLDER.glob("*.h"), *_FOLDER.glob("*.cpp")])
    if zlib.crc32(b"".join(map(Path.read_bytes, _sources))) != routes.SOURCES:
        raise ImportError("its sources have changed")
    routes.start(*private_torch.native_interface())
except ImportError:
    WHY_ABSENT = "it is not built: install this package again, with a C++ compiler and Python's headers"
except Exception as error:  # noqa: BLE001 - torch may change in any way
    WHY_ABSENT = f"it does not fit this torch ({error}): upgrade variant-tuner"


class _Thread(threading.local):
    clean_info: object = None  # the latest `info` that was read under CHECKING, and is all zeros

    def __init__(self) -> None:
        self.flags = ctypes.c_uint8() if WHY_ABSENT else ctypes.c_uint8.from_address(routes.flags_address())


thread = _Thread()


def with_flags(added: int, function: Callable[..., T], *arguments: object) -> T:
    flags = thread.flags
    outer = flags.value
    try:
        flags.value = outer | added
        return function(*arguments)
    finally:
        flags.value = outer


__all__ = ["BYPASS", "CHECKING", "TIMING", "WHY_ABSENT", "routes", "thread", "with_flags"]
