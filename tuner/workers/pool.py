"""The interface for building and running kernels.

A *pool* holds devices, each with a *worker*. It builds variants, and a lease on it (lease.py) runs them. Its callers
are asyncio tasks of one thread, so their code between two waits needs no lock.
"""

import asyncio
import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import psutil

from tuner.measure.device_lock import lock_holder
from tuner.measure.failures import Fatal
from tuner.store.trials import Finding
from tuner.variants.build.recipe import Recipe, recipe_for
from tuner.variants.errors import InputError, MachineError
from tuner.variants.spec.family import Variant, has_binary
from tuner.variants.spec.targets import get_target
from tuner.workers.building import Built, is_lost
from tuner.workers.device_kind import DeviceKind
from tuner.workers.device_worker import Description, Order, Reply
from tuner.workers.progress import Progress
from tuner.workers.tasks import run_interruptibly

POLL_S = 5  # during a wait, the pool looks for held locks this often
REPORT_S = 60  # a long wait is reported this often
_MOST_THREADS = 1 << 16  # no wait may queue for a thread, and one is made only when none is idle

R = TypeVar("R")


class Worker(ABC):
    """One device, and the process that runs kernels on it."""

    description: Description

    @abstractmethod
    async def answer(self, order: Order) -> Reply | Finding:
        """Starts a process if there is none. If the process dies, this returns a Finding that says why."""

    @abstractmethod
    def stop(self) -> None:
        """Ends the process, and keeps the device."""


class Claim(Protocol):
    held: list[Worker]
    wanted: int  # how many devices its owner could keep busy


class Pool(ABC):
    """Call `close` at the end."""

    def __init__(self, workers: Sequence[Worker], progress: Progress) -> None:
        self._workers, self.progress = workers, progress
        self.waited_s = 0.0  # for the first device
        self.claims: dict[DeviceKind, list[Claim]] = {}  # of the leases, for every kind that has been held so far
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._runner.get_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        # By the kind and the recipe's digest. A failed build is kept too, or every later shape would repeat it.
        self._builds: dict[tuple[DeviceKind, str], asyncio.Task[Built]] = {}
        self._callers = Counter[asyncio.Task[Built]]()
        self._warn_once = functools.cache(lambda text: self.progress.warn(text))
        self._next_reports: dict[object, float] = {}

    @abstractmethod
    def cores(self, device_kind: DeviceKind) -> int:
        """How many builds for this kind can run at once."""

    @abstractmethod
    async def compile(self, device_kind: DeviceKind, recipe: Recipe) -> Built:
        """Builds the recipe once a core is free. Callers use `build`."""

    async def await_workers(self, device_kind: DeviceKind) -> list[Worker]:
        """There is at least one. Where devices come and go, this waits for it."""
        if not (workers := self.workers(device_kind)):
            raise MachineError(f"no {device_kind.fingerprint.name} is left, because its node has stopped")
        return workers

    def tend(self, shapes: Mapping[DeviceKind, int]) -> None:  # noqa: B027 (most pools keep their devices)
        """Call this often, with how many shapes are waiting or under way on each kind, to hold the right devices."""

    def closing_remarks(self) -> list[str]:
        """Says what a cluster could have supplied, or may have been meant to, that was not used."""
        return []

    def close(self) -> None:
        self._runner.close()

    def complete(self, work: Coroutine[Any, Any, R]) -> R:
        """Runs a coroutine that uses this pool. Ctrl-C and SIGTERM cancel it."""
        return run_interruptibly(self._runner.get_loop(), work)

    def device_kinds(self) -> list[DeviceKind]:
        """Every kind that has been held so far. On a cluster, more may come."""
        return list(self.claims)

    def all_workers(self) -> list[Worker]:
        return list(self._workers)

    def workers(self, device_kind: DeviceKind) -> list[Worker]:
        return [worker for worker in self.all_workers() if worker.description.device_kind == device_kind]

    async def build(self, device_kind: DeviceKind, variant: Variant) -> Built:
        """Variants with the same source share one build, which goes on until the last of its callers is cancelled."""
        if not has_binary(variant):
            return Built()
        recipe = recipe_for(variant, get_target(device_kind.fingerprint.target))
        if (key := (device_kind, recipe.digest)) not in self._builds:
            self._builds[key] = asyncio.create_task(self._compile_twice_if_lost(device_kind, recipe))
        task = self._builds[key]
        self._callers[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._callers[task] -= 1
            if not self._callers[task] and (task.cancel() or task.exception() or is_lost(task.result().failure)):
                del self._builds[key], self._callers[task]

    async def run(self, worker: Worker, order: Order) -> Any:
        """Returns the order's result, or a Finding that says why the worker died. Callers use a lease."""
        try:
            with self._reporting_wait("a device worker", for_lock=order.takes_lock):
                reply = await worker.answer(order)
        except BaseException as error:
            if not isinstance(error, InputError):  # it may be spoilt, or still be busy with a cancelled order
                worker.stop()
            raise
        result, warnings = (reply, []) if isinstance(reply, Finding) else reply
        if result is reply or isinstance(result, Fatal):
            worker.stop()
        for warning in warnings:
            self._warn_once(warning)
        return result

    async def _compile_twice_if_lost(self, device_kind: DeviceKind, recipe: Recipe) -> Built:
        built = await self.compile(device_kind, recipe)
        return await self.compile(device_kind, recipe) if is_lost(built.failure) else built

    @contextlib.contextmanager
    def _reporting_wait(self, what: str, *, for_lock: bool) -> Iterator[None]:
        """If the block takes long, the user is told why. Several waits for the same thing make one report."""

        async def report(start: float) -> None:
            while True:
                await asyncio.sleep(POLL_S)
                seconds, lock = time.monotonic() - start, for_lock and self._lock_held_by_another()
                if (lock or seconds >= REPORT_S) and self._is_time_to_report(lock or what):
                    self.progress.warn(f"waiting for {lock or what}, for {seconds:.0f} s so far")

        reporter = asyncio.create_task(report(time.monotonic()))
        try:
            yield
        finally:
            reporter.cancel()

    def _is_time_to_report(self, wait: object) -> bool:
        if is_due := time.monotonic() >= self._next_reports.get(wait, 0):
            self._next_reports[wait] = time.monotonic() + REPORT_S
        return is_due

    def _lock_held_by_another(self) -> str | None:
        """Describes a device lock on this machine that a process outside this pool holds."""
        descriptions = [worker.description for worker in self.all_workers()]
        ours = {each.post_mortem.pid for each in descriptions}
        for identity in sorted({"cpu", *(each.identity for each in descriptions)}):
            pid = lock_holder(identity)
            if pid is not None and pid not in ours and not is_descendant(pid):
                return f"the lock on {identity}, which process {pid} holds"
        return None


def is_descendant(pid: int) -> bool:
    try:
        return psutil.Process() in psutil.Process(pid).parents()
    except (psutil.Error, ValueError):  # it has ended, or is on another machine or in another container
        return False
