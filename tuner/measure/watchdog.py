"""Ends a device worker whose kernel runs, prints or allocates without end."""

import contextlib
import faulthandler
import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from tuner.measure.post_mortem import PostMortem, oom_kills
from tuner.variants.build.ninja import TIME_LIMIT_S

MOST_PRINTED = 4 << 20  # the bytes that a kernel may print in one check or one timing
_POLL_S = 0.1


class Watchdog:
    """The base class enforces nothing. It is for a process that must not be ended."""

    @contextlib.contextmanager
    def watching(self, seconds: float, memory: float) -> Iterator[Callable[[], None]]:
        """The code inside may take `seconds`, and `memory` more bytes. This yields a function to restart the time."""
        yield lambda: None


class ExitingWatchdog(Watchdog):
    """For a worker whose output goes to files. It ends the process, because nothing gentler stops native code."""

    def __init__(self) -> None:
        self.post_mortem = PostMortem(_file_of(2), oom_kills(), os.getpid())
        # A cluster may send a worker's output to a file that is not the worker's own to empty.
        self._logs = [descriptor for descriptor in (1, 2) if _file_of(descriptor).name.startswith("worker-")]
        self._process = psutil.Process()
        self._memory_limit = self._most_resident = math.inf
        self._seconds: float | None = None  # what the code under test has, while it runs
        self._wrapped_compile: Callable[..., object] | None = None
        faulthandler.enable(file=2, all_threads=False)
        threading.Thread(target=self._poll, name="watchdog", daemon=True).start()

    @contextlib.contextmanager
    def watching(self, seconds: float, memory: float) -> Iterator[Callable[[], None]]:
        self._empty_the_logs()
        self._memory_limit, self._most_resident = memory, self._process.memory_info().rss + memory
        self._give_triton_time_to_compile()
        self._seconds = seconds
        _end_after(seconds)
        try:
            yield functools.partial(_end_after, seconds)
            self._enforce_limits()
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._seconds, self._most_resident = None, math.inf

    def _give_triton_time_to_compile(self) -> None:
        """Triton compiles inside a launch, and again for new alignments. That gets a build's limit, not a hang's."""
        compiler: Any = sys.modules.get("triton.compiler")
        if compiler is None or compiler.compile is self._wrapped_compile:
            return
        original = compiler.compile

        @functools.wraps(original)
        def compile_with_time(*arguments: object, **options: object) -> object:
            if (seconds := self._seconds) is None:
                return original(*arguments, **options)
            _end_after(TIME_LIMIT_S)
            try:
                return original(*arguments, **options)
            finally:
                _end_after(seconds)

        compiler.compile = self._wrapped_compile = compile_with_time

    def _poll(self) -> None:
        while True:
            time.sleep(_POLL_S)
            self._enforce_limits()

    def _enforce_limits(self) -> None:
        if sum(os.fstat(descriptor).st_size for descriptor in self._logs) > MOST_PRINTED:
            self._end(f"the kernel printed more than the limit of {MOST_PRINTED >> 20} MiB")
        if self._process.memory_info().rss > self._most_resident:
            self._end(f"the kernel took more memory than its limit of {self._memory_limit / 2**30:.1f} GiB")

    def _end(self, cause: str) -> None:
        try:
            self._empty_the_logs()
            self.post_mortem.cause_file.write_text(cause)
        finally:
            os._exit(1)

    def _empty_the_logs(self) -> None:
        for descriptor in self._logs:
            os.ftruncate(descriptor, 0)
            os.lseek(descriptor, 0, os.SEEK_SET)


def _end_after(seconds: float) -> None:
    """faulthandler's timer fires even while a kernel holds the interpreter lock."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)


def _file_of(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}").readlink()
