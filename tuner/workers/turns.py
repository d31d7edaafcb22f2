"""Lets the studies of a search run side by side, each in a thread of its own, without sharing anything unsafely.

Only the thread that has the *turn* runs, and it gives the turn up only while it waits. So the pool, the planner and the
winners need no locks of their own.
"""

import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from tuner.workers.ray_session import uninterrupted

LONGEST_WAIT_S = 0.25  # a thread waits no longer than this at a time, so that it can be stopped
_PAUSE_S = 0.05
_MOST_THREADS = 1 << 16  # no function may wait for a thread, and one is made only when none is idle


class _Stopped(BaseException):
    """Ends a thread because another has failed, or the user has interrupted the search."""


class Turns:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._holder: int | None = None  # the id of the thread that has the turn
        self._stopping = False
        self._threads = concurrent.futures.ThreadPoolExecutor(_MOST_THREADS)
        self._futures: list[concurrent.futures.Future[None]] = []

    def run(self, functions: Sequence[Callable[[], None]]) -> None:
        """Runs each function in a thread. If one raises, the others stop at their next wait, and this raises too."""
        self._stopping, self._futures = False, []
        self._threads = concurrent.futures.ThreadPoolExecutor(_MOST_THREADS)
        try:
            for function in functions:
                self.start(function)
            while running := [future for future in self._futures if not future.done()]:
                # With no timeout, a signal that reaches another thread would not wake this one.
                concurrent.futures.wait(running, LONGEST_WAIT_S)
        finally:
            self._stopping = True
            with uninterrupted():
                self._threads.shutdown()
        for future in self._futures:
            future.result()

    def start(self, function: Callable[[], None]) -> None:
        """Adds a function to those of the `run` that is under way."""
        self._futures.append(self._threads.submit(self._in_turns, function))

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Other threads may run during the block, which must touch nothing that they share."""
        if self._holder != threading.get_ident():  # the pool is being used outside `run`
            yield
            return
        self._give_up()
        try:
            yield
        finally:
            self._take()
            if self._stopping:
                raise _Stopped

    def pause(self) -> None:
        """Lets the other threads run, for one that waits for something that only they can do."""
        with self.waiting():
            time.sleep(_PAUSE_S)

    def _in_turns(self, function: Callable[[], None]) -> None:
        self._take()
        try:
            if not self._stopping:
                function()
        except _Stopped:
            pass
        except BaseException:
            self._stopping = True
            raise
        finally:
            self._give_up()

    def _take(self) -> None:
        self._turn.acquire()
        self._holder = threading.get_ident()

    def _give_up(self) -> None:
        self._holder = None
        self._turn.release()
