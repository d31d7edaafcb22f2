"""The driver's hold on Ray: a station for each device, replaced when it dies, and builds."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.measure.device_lock import holder
from tuner.measure.evaluator import Fatal, Job
from tuner.measure.watchdog import Remains
from tuner.search.cluster.device_worker import DeviceWorker
from tuner.search.cluster.tasks import Built, build_task, is_lost
from tuner.search.device_kind import DeviceKind
from tuner.search.errors import SearchError
from tuner.search.request import Progress
from tuner.store.trials import Finding, Outcome
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import BuildError, InputError, MachineError
from tuner.variants.load.devices import Device, Gpu
from tuner.variants.spec.family import Variant, has_binary
from tuner.variants.spec.targets import get_target

START_LIMIT_S = 180
LOOK_S, LONG_S = 5, 60  # a wait is looked into this often, and reported this often
Ticket = Any  # a Ray object reference
T = TypeVar("T")


@dataclass(eq=False)
class Worker:
    node: str
    cores: int
    actor: Any = None
    rig: DeviceKind | None = None
    identity: str = "cpu"
    remains: Remains | None = None
    is_local: bool = False  # whether this search started its Ray, and so sees its process and files


class Pool:
    def __init__(self, device_type: type[Device], threads: int | None, progress: Progress) -> None:
        self._device_type, self._threads, self.progress = device_type, threads, progress
        self._remarks: set[str] = set()
        self._on_gpus = issubclass(device_type, Gpu)
        self._workers = [
            Worker(node["NodeID"], int(node["Resources"].get("CPU", 0)))
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU", 0) >= 1
            for _ in range(int(node["Resources"].get("GPU", 0)) if self._on_gpus else 1)
        ]
        if not self._workers:
            raise InputError(f"Ray has no node with a CPU{' and a GPU' if self._on_gpus else ''} to work on")
        self._builds: dict[tuple[str, str], Built] = {}  # shared by every shape and node
        self._building: dict[Ticket, tuple[str, str]] = {}
        self._turns = itertools.count()
        self._start(list(self._workers))

    def rigs(self) -> list[DeviceKind]:
        return list(dict.fromkeys(worker.rig for worker in self._workers if worker.rig))

    def workers(self, rig: DeviceKind) -> list[Worker]:
        found = [worker for worker in self._workers if worker.rig == rig]
        if not found:
            raise MachineError(f"no {rig.fingerprint.name} is left in the cluster")
        return found

    def cores(self, rig: DeviceKind) -> int:
        return sum({worker.node: worker.cores for worker in self.workers(rig)}.values())

    def start_build(self, rig: DeviceKind, variant: Variant) -> Ticket:
        """It runs on a node that has this rig, and so its compiler."""
        if not has_binary(variant):
            return ray.put(Built())
        recipe = recipe_for(variant, get_target(rig.fingerprint.target))
        key = (recipe.digest, rig.toolchain)
        if key in self._builds:
            return ray.put(self._builds[key])
        workers = self.workers(rig)
        ticket = _on(workers[next(self._turns) % len(workers)].node, build_task, num_cpus=1, max_retries=0).remote(
            recipe
        )
        self._building[ticket] = key
        return ticket

    def finish_build(self, ticket: Ticket) -> Built:
        self.wait([ticket], None)
        key = self._building.pop(ticket, None)
        try:
            built: Built = _get(ticket)
        except RayTaskError as error:
            raise SearchError(f"a build worker failed: {error.cause!r}") from error
        except RayError as error:
            self._forget_dead_nodes()
            return Built(failure=Finding(Outcome.LOST, f"its build's worker went away ({type(error).__name__})"))
        if key:  # a failure too, or each of many shapes would wait for it again
            self._builds[key] = built
        return built

    def cancel_build(self, ticket: Ticket) -> None:
        if self._building.pop(ticket, None):
            ray.cancel(ticket)

    def start(self, worker: Worker, job: Job, step: Callable[..., Any] | None, *arguments: object) -> Ticket:
        return worker.actor.work.remote(job, step, *arguments)

    def finish(self, worker: Worker, ticket: Ticket) -> Any:
        """The step's result, or a Finding that says why there is none."""
        self.wait([ticket], None)
        try:
            result, remarks = _get(ticket)
        except RayTaskError as error:
            if isinstance(error.cause, InputError):  # a mistake in an op file
                raise InputError(str(error.cause)) from None
            raise SearchError(f"a device worker failed: {error.cause!r}") from error
        except RayError:
            result = self._cause_of_death(worker)
        else:
            for remark in remarks:
                if remark not in self._remarks:
                    self._remarks.add(remark)
                    self.progress.warn(remark)
            if not isinstance(result, Fatal):
                return result
        ray.kill(worker.actor)
        if worker in self._workers:
            self._start([worker])
        return result

    def run(self, rig: DeviceKind, job: Job, step: Callable[..., Any] | None, *arguments: object) -> Any:
        """One step on one physical device, tried again if its worker is lost."""
        for _ in range(len(self.workers(rig)) + 1):
            worker = self.workers(rig)[0]
            result = self.finish(worker, self.start(worker, job, step, *arguments))
            if not is_lost(result):
                break
        return result

    def prepare(self, rig: DeviceKind, job: Job) -> None:
        """Has every device make the job's inputs, so that no trial pays for them or is blamed for them."""
        for worker, ticket in [(worker, self.start(worker, job, None)) for worker in self.workers(rig)]:
            if (failure := self.finish(worker, ticket)) and not is_lost(failure):
                raise SearchError(f"the inputs for {job.shape} could not be made: {failure.message}")

    def build(self, rig: DeviceKind, variants: Sequence[Variant]) -> list[Built]:
        first = [self.finish_build(ticket) for ticket in [self.start_build(rig, variant) for variant in variants]]
        return [
            self.finish_build(self.start_build(rig, variant)) if is_lost(built.failure) else built
            for variant, built in zip(variants, first, strict=True)
        ]

    def wait(self, tickets: Sequence[Ticket], timeout_s: float | None) -> list[Ticket]:
        """One that is ready, or none if the time runs out. A long wait says what it is for."""
        start, last_said = time.monotonic(), None
        deadline = math.inf if timeout_s is None else start + timeout_s
        while True:
            ready, _ = ray.wait(list(tickets), timeout=max(min(LOOK_S, deadline - time.monotonic()), 0))
            if ready or time.monotonic() >= deadline:
                return list(ready)
            self._bury_the_dead()
            waited = time.monotonic() - start
            other, minutes = self._other_user(), waited // LONG_S
            if (other or minutes) and (other, minutes) != last_said:
                ours = "a build" if all(ticket in self._building for ticket in tickets) else "a device worker"
                self.progress.warn(f"waiting for {other or ours}, for {waited:.0f} s so far")
                last_said = other, minutes

    def _other_user(self) -> str | None:
        """A device of this machine whose lock is held by a process that is not one of this search's."""
        for identity in sorted({"cpu", *(worker.identity for worker in self._workers)}):
            if (process := holder(identity)) is not None and not _is_descendant(process):
                return f"the lock on {identity}, which process {process} holds"
        return None

    def _start(self, workers: list[Worker]) -> None:
        for worker in workers:
            station = _on(worker.node, DeviceWorker, num_cpus=0, num_gpus=int(self._on_gpus))
            worker.actor = station.remote(self._device_type, self._threads or (None if self._on_gpus else worker.cores))
        for worker, ticket in [(worker, worker.actor.describe.remote()) for worker in workers]:
            try:
                described = _get(ticket, START_LIMIT_S)
            except RayError as error:
                self._forget_dead_nodes()
                if worker in self._workers:
                    raise MachineError(f"a device worker did not start: {error}") from error
                continue
            if isinstance(described, BuildError):
                raise described
            worker.rig, worker.identity, worker.remains = described
            worker.is_local = _is_descendant(described.remains.process)

    def _bury_the_dead(self) -> None:
        """Ray learns of a death when the worker's sockets close, and a child that a kernel forked keeps them open."""
        for worker in self._workers:
            with contextlib.suppress(RayError):
                if _from_remains(worker, Remains.has_died):
                    ray.kill(worker.actor)

    def _cause_of_death(self, worker: Worker) -> Finding:
        try:
            return _from_remains(worker, Remains.cause_of_death)
        except RayError:
            self._forget_dead_nodes()
            return Finding(Outcome.LOST, "its node went away")

    def _forget_dead_nodes(self) -> None:
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        self._workers = [worker for worker in self._workers if worker.node in alive]


def _is_descendant(process: int) -> bool:
    try:
        return psutil.Process() in psutil.Process(process).parents()
    except (psutil.Error, ValueError):  # it has ended, or is on another machine or in another container
        return False


def _from_remains(worker: Worker, question: Callable[[Remains], T]) -> T:
    """It is answered on the worker's node. Here that takes no task, which could disturb a timing."""
    remains = worker.remains
    assert remains is not None
    if worker.is_local:
        return question(remains)
    answer: T = _get(_on(worker.node, lambda: question(remains), num_cpus=0, max_retries=1).remote(), START_LIMIT_S)
    return answer


def _get(ticket: Ticket, timeout_s: float | None = None) -> Any:
    try:
        return ray.get(ticket, timeout=timeout_s)
    except OutOfMemoryError as error:
        said = str(error).partition("\n")[0]
        raise MachineError(f"a node is short of memory, which another program may have taken: {said}") from None
    except RayTaskError as error:
        if isinstance(error.cause, MachineError):
            raise MachineError(str(error.cause)) from None
        raise


def _on(node: str, remote: Any, **options: Any) -> Any:
    return ray.remote(remote).options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False), **options)
