"""Asks Linux whether this process had its cores during a sample.

The spread of the samples cannot tell, because threads that wait for a core are slow steadily. But the scheduler counts
each thread's *run-queue delay*: the time for which it was ready to run and did not. Where the system keeps no such
statistics, as under gVisor, no sample is found to be disturbed.
"""

import contextlib
import math
import os
import random
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic, process_time
from typing import NamedTuple

from tuner.variants.load.host_limits import usable_cores

MOST_WAITING = 0.2  # of a sample's time, summed over the threads, because one that waits may hold up all the others
WAKING_NS = 50_000  # an idle core may take this long to start on a thread
# A thread takes part in the calls if it has lately run for this share of the busiest one's time. The others, such as
# Ray's, often wait behind the calls, which does the calls no harm.
WORKING_SHARE = 0.02
_MEMORY = 0.9  # what is left of a thread's past run time after each sample
_PROCESSOR = 36  # the place of a thread's last CPU in its file `stat`, counted from the field after its name
LOAD_WINDOW_S = 0.25  # the cores' busy time is counted in hundredths of a second, so it is read over this long
MOST_LOAD = 0.25  # in cores, for all other processes together


class Account(NamedTuple):
    """A thread's file `schedstat`."""

    ran_ns: int = 0
    waited_ns: int = 0
    turns: int = 0  # how often it was given a core


class RunQueue:
    def __init__(self, proc: Path = Path("/proc"), cores: int | None = None) -> None:
        self._tasks, self._stat, self._cores = str(proc / "self/task"), proc / "stat", cores or usable_cores()
        self._lately_ran_ns: dict[int, float] = {}
        self._working: list[int] = []
        self._window: tuple[float, float] | None = None  # when it began, and the others' busy time until then
        self._others_load = math.inf

    def watch(self) -> Callable[[float], bool]:
        """Call this before a sample, and its result afterwards with the sample's seconds: whether it was disturbed."""
        own = threading.get_native_id()
        if not self._accounts([own]):  # where there are no statistics, looking for each thread's is slow
            return lambda seconds: False
        threads = self._threads()
        # The calling thread is read closest to the sample, so that its waits while it reads the others do not count.
        before = self._accounts([*(each for each in threads if each != own), own])

        def was_disturbed(seconds: float) -> bool:
            after = self._accounts([own])
            after |= self._accounts([each for each in self._threads() if each != own])
            during = {
                thread: Account(*(now - then for now, then in zip(account, before.get(thread, Account()), strict=True)))
                for thread, account in after.items()
            }
            self._working = self._find_working(during, own)
            working = [during[thread] for thread in self._working]
            waited_ns = sum(max(each.waited_ns - WAKING_NS * each.turns, 0) for each in working)
            if waited_ns <= MOST_WAITING * seconds * 1e9:
                return False
            # With more threads than cores, ours wait for each other, as they will in a program.
            return len(working) <= self._cores or self._load_of_others() > MOST_LOAD

        return was_disturbed

    def spread_threads(self) -> None:
        """Moves apart the working threads that share a CPU, and leaves each as free to move as it was.

        Beside another process, Linux often keeps two of them on one core for seconds, and then no moment is quiet.
        """
        with contextlib.suppress(OSError, ValueError, IndexError):  # a thread has ended
            stats = (Path(self._tasks, str(thread), "stat").read_bytes() for thread in self._working)
            cpus = [int(stat.rpartition(b")")[2].split()[_PROCESSOR]) for stat in stats]
            for index, thread in enumerate(self._working):
                allowed = os.sched_getaffinity(thread)
                if cpus.count(cpus[index]) > 1 and (unused := allowed.difference(cpus)):
                    cpus[index] = random.SystemRandom().choice(list(unused))
                    os.sched_setaffinity(thread, [cpus[index]])
                    os.sched_setaffinity(thread, allowed)

    def _find_working(self, during: dict[int, Account], own: int) -> list[int]:
        """One sample cannot tell, because the run time of a thread that is on a core lags by up to a tick."""
        lately = {thread: _MEMORY * self._lately_ran_ns.get(thread, 0) + each.ran_ns for thread, each in during.items()}
        self._lately_ran_ns, least_ns = lately, WORKING_SHARE * max(lately.values(), default=0)
        return [thread for thread, ran_ns in lately.items() if thread == own or ran_ns > least_ns]

    def _threads(self) -> list[int]:
        try:
            return list(map(int, os.listdir(self._tasks)))  # noqa: PTH208 (pathlib would double the cost of a look)
        except OSError:
            return []

    def _accounts(self, threads: list[int]) -> dict[int, Account]:
        accounts = {}
        for thread in threads:
            with contextlib.suppress(OSError, ValueError):  # the thread has ended, or there are no statistics
                descriptor = os.open(f"{self._tasks}/{thread}/schedstat", os.O_RDONLY)
                try:
                    accounts[thread] = Account(*map(int, os.read(descriptor, 256).split()[:3]))
                finally:
                    os.close(descriptor)
        return accounts

    def _load_of_others(self) -> float:
        """How many of our cores other processes kept busy in the latest window. It is infinite until one has passed."""
        now = monotonic()
        if self._window is None or now >= self._window[0] + LOAD_WINDOW_S:
            others_s = self._busy_s() - process_time()
            if self._window:
                self._others_load = (others_s - self._window[1]) / (now - self._window[0])
            self._window = now, others_s
        return self._others_load

    def _busy_s(self) -> float:
        names, ticks = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}, 0
        with contextlib.suppress(OSError, ValueError):
            lines = (line.split() for line in self._stat.read_text().splitlines())
            ticks = sum(int(each) for name, *times in lines if name in names for each in times[:3])  # user to system
        return ticks / os.sysconf("SC_CLK_TCK")
