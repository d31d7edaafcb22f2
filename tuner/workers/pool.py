"""The search process's handle on Ray. It runs builds and calls on device workers, and does all of the waiting."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from tuner.measure.cores import on_spare_cores
from tuner.measure.device_lock import lock_holder
from tuner.measure.experiment import Experiment
from tuner.measure.failures import Fatal
from tuner.measure.post_mortem import PostMortem
from tuner.search.device_kind import DeviceKind
from tuner.search.errors import SearchError
from tuner.search.request import Progress
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import InputError, MachineError
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Variant
from tuner.workers.asking import Demand
from tuner.workers.build_task import Built, is_lost
from tuner.workers.builds import Build, Builds
from tuner.workers.calls import WorkerCall
from tuner.workers.device_worker import Reply
from tuner.workers.lease import Lease
from tuner.workers.nodes import fetch, is_descendant, remote_on
from tuner.workers.opening import open_cluster, open_embedded
from tuner.workers.shortage import Shortage
from tuner.workers.supply import START_LIMIT_S, Worker
from tuner.workers.terms import Terms
from tuner.workers.turns import LONGEST_WAIT_S, Turns

TEND_S = 1.0  # on a cluster, the pool takes up and gives back devices this often
POLL_S = 5  # during a wait, the pool looks for dead workers and held locks this often
REPORT_S = 60  # a long wait is reported this often

R = TypeVar("R")
# A ticket stands for a result that may not be ready yet.
Ticket: TypeAlias = "ray.ObjectRef[Any] | Build"


@dataclass(frozen=True)
class StartedCall(Generic[R]):
    worker: Worker
    ticket: "ray.ObjectRef[Reply[R]]"


class Pool:
    def __init__(
        self,
        device_type: type[Device] | None,
        threads: int | None,
        progress: Progress,
        terms: Terms | None = None,
        *,
        shared: bool = False,
    ) -> None:
        """Returns once a device is ready. A `shared` Ray is a cluster, where devices come and go."""
        self.progress, self._terms, self._shared = progress, terms or Terms(), shared
        opener = open_cluster if shared else open_embedded
        self._supply, self.waited_s, self._remarks = opener(device_type, threads, self._terms, progress)
        self._builds = Builds(self._supply)
        self._warnings_shown: set[str] = set()
        self.turns = Turns()
        self.leases: dict[DeviceKind, list[Lease]] = defaultdict(list)
        self._shapes: Mapping[DeviceKind, int] = {}
        self._shortages: dict[DeviceKind, Shortage] = {}
        self._last_tended = -math.inf

    def out_of_the_way(self) -> contextlib.AbstractContextManager[None]:
        """Keeps the search process, whose sampler works while GPUs are timed, off the cores that time them."""
        return on_spare_cores() if self._supply.on_gpus else contextlib.nullcontext()

    def device_kinds(self) -> list[DeviceKind]:
        """Every kind that has been granted so far. On a cluster, more may come."""
        return list(self._supply.nodes_of)

    def workers(self, device_kind: DeviceKind) -> list[Worker]:
        """Those that are held now. On a cluster there may be none."""
        return self._supply.of_kind(device_kind)

    def all_workers(self) -> list[Worker]:
        return list(self._supply.workers)

    def await_workers(self, device_kind: DeviceKind) -> list[Worker]:
        """Waits until there is at least one. It raises SearchError if none comes within the budget."""
        while not self._has_worker(device_kind):
            self.turns.pause()
            self.tend()
        return self.workers(device_kind)

    def cores(self, device_kind: DeviceKind) -> int:
        """The CPU cores of all the nodes where a device of this kind is held."""
        return sum(node.cores for node in {worker.node for worker in self.workers(device_kind)})

    def expect(self, shapes: Mapping[DeviceKind, int]) -> None:
        """Says how many shapes are waiting or under way on each kind, which decides how many devices are held."""
        self._shapes = shapes

    def tend(self) -> None:
        """On a cluster, takes up the devices that have been granted, gives back the idle ones, and asks for more."""
        if not self._shared or time.monotonic() < self._last_tended + TEND_S:
            return
        self._supply.take_up(self.progress)
        self._shortages = {kind: each for kind, each in self._shortages.items() if not self.workers(kind)}
        demand = {kind: self._demand_for(kind) for kind in self.device_kinds()}
        in_use = {worker for leases in self.leases.values() for lease in leases for worker in lease.held}
        self._supply.give_back_idle(demand, in_use, self.progress)
        self._supply.ask(demand)
        self._last_tended = time.monotonic()

    def closing_remarks(self) -> list[str]:
        """Says what the cluster could have supplied, or may have been meant to, that was not tuned."""
        if self._shared and (models := self._supply.models_not_granted()):
            remark = f"the cluster also has {' and '.join(models)} GPUs, but this run held none, so they are not tuned"
            self.progress.warn(remark)
            return [*self._remarks, remark]
        return self._remarks

    def start_build(self, device_kind: DeviceKind, variant: Variant) -> Build:
        return self._builds.start(device_kind, variant)

    def finish_build(self, build: Build) -> Built:
        while build.outcome is None:
            self.wait([build], None)
        if isinstance(build.outcome, Exception):
            raise build.outcome
        return build.outcome

    def cancel_build(self, build: Build) -> None:
        self._builds.cancel(build)

    def build(self, device_kind: DeviceKind, variants: Sequence[Variant]) -> list[Built]:
        """Builds the variants in parallel. A build whose worker is lost is tried once more."""
        tickets = [self.start_build(device_kind, variant) for variant in variants]
        builds = [self.finish_build(ticket) for ticket in tickets]
        for index, variant in enumerate(variants):
            if is_lost(builds[index].failure):
                builds[index] = self.finish_build(self.start_build(device_kind, variant))
        return builds

    def start(self, worker: Worker, experiment: Experiment, call: WorkerCall[R]) -> StartedCall[R]:
        return StartedCall(worker, worker.actor.answer.remote(experiment, call))

    def finish(self, started: StartedCall[R]) -> R | Finding:
        """Waits for the call's result. If the worker died, this returns a Finding that says why.

        A worker that has died, or whose result is Fatal, is replaced before this returns.
        """
        self.wait([started.ticket], None)
        try:
            reply = fetch(started.ticket)
        except RayTaskError as error:
            if isinstance(error.cause, InputError):  # a mistake in an op file
                raise InputError(str(error.cause)) from None
            raise SearchError(f"a device worker failed: {error.cause!r}") from error
        except RayError:
            cause = self._cause_of_death(started.worker)
            self._replace(started.worker)
            return cause
        for warning in reply.warnings:
            if warning not in self._warnings_shown:
                self._warnings_shown.add(warning)
                self.progress.warn(warning)
        if isinstance(reply.result, Fatal):
            self._replace(started.worker)
        return reply.result

    def run(self, device_kind: DeviceKind, experiment: Experiment, call: WorkerCall[R]) -> R | Finding:
        """Runs the call on the first device of this kind. A study must use its Lease instead."""
        return self.run_on(lambda: self.await_workers(device_kind)[0], device_kind, experiment, call)

    def run_on(
        self, choose: Callable[[], Worker], device_kind: DeviceKind, experiment: Experiment, call: WorkerCall[R]
    ) -> R | Finding:
        """Runs the call on the worker that `choose` returns, and chooses again if that worker is lost."""
        for _ in range(max(len(self.workers(device_kind)), 1) + 1):
            result = self.finish(self.start(choose(), experiment, call))
            if not is_lost(result):
                break
        return result

    def wait(self, tickets: Iterable[Ticket], timeout_s: float | None) -> list[Ticket]:
        """Returns one ticket that is ready, or none if the time runs out. During a long wait, it tells the user why."""
        awaited, last_reported = list(dict.fromkeys(tickets)), None
        builds = [ticket for ticket in awaited if isinstance(ticket, Build)]
        calls = [ticket for ticket in awaited if not isinstance(ticket, Build)]
        start = last_poll = time.monotonic()
        deadline = math.inf if timeout_s is None else start + timeout_s
        while True:
            self.tend()
            self._builds.advance()
            ended = [build for build in builds if build.outcome is not None]
            seconds = 0 if ended else max(min(LONGEST_WAIT_S, deadline - time.monotonic()), 0)
            if ready := [*self._ready_among(calls, seconds), *ended]:
                return ready[:1]
            now = time.monotonic()
            if now >= deadline:
                return []
            if not all(self._has_worker(build.device_kind) for build in builds) or now - last_poll < POLL_S:
                continue
            last_poll = now
            self._report_deaths_to_ray()
            lock, periods = self._lock_held_by_another(), (now - start) // REPORT_S
            if (lock or periods) and (lock, periods) != last_reported:
                ours = "a device worker" if calls else "a build"
                self.progress.warn(f"waiting for {lock or ours}, for {now - start:.0f} s so far")
                last_reported = lock, periods

    def _ready_among(self, calls: list["ray.ObjectRef[Any]"], seconds: float) -> list[Ticket]:
        """Any build's end cuts the wait short too, so that its CPU goes to the next build at once."""
        tickets = [*calls, *self._builds.tickets()]
        with self.turns.waiting():
            if not tickets:
                time.sleep(seconds)
                return []
            ready, _ = ray.wait(tickets, timeout=seconds)
        return [ticket for ticket in ready if ticket in calls]

    def _has_worker(self, device_kind: DeviceKind) -> bool:
        """While there is none, this reports the wait, and raises once it has taken too long."""
        if self.workers(device_kind):
            return True
        name = device_kind.fingerprint.name
        if not self._shared:
            raise MachineError(f"no {name} is left, because Ray has stopped")
        shortage = self._shortages.setdefault(device_kind, Shortage(name, self._supply, self._terms))
        shortage.go_on(self.progress)
        return False

    def _demand_for(self, device_kind: DeviceKind) -> Demand:
        shapes = self._shapes.get(device_kind, 1)
        return Demand(shapes, shapes + sum(lease.wanted - 1 for lease in self.leases[device_kind]))

    def _lock_held_by_another(self) -> str | None:
        """Describes a device lock on this machine that a process outside this search holds."""
        workers = self._supply.workers
        ours = {worker.description.post_mortem.pid for worker in workers}
        for identity in sorted({"cpu", *(worker.description.identity for worker in workers)}):
            pid = lock_holder(identity)
            if pid is not None and pid not in ours and not is_descendant(pid):
                return f"the lock on {identity}, which process {pid} holds"
        return None

    def _replace(self, worker: Worker) -> None:
        """Starts another process on the same device, unless its node has left the cluster."""
        ray.kill(worker.actor)
        if worker not in self._supply.workers:
            return
        starting = self._supply.start_worker(worker.node, worker.reservation)
        self.wait([starting.ticket], START_LIMIT_S)
        self._supply.forget_dead_nodes()
        if worker in self._supply.workers:
            worker.actor, worker.description = starting.actor, starting.description()

    def _report_deaths_to_ray(self) -> None:
        """Ray learns of a death when the worker's sockets close, but a child that a kernel forked keeps them open."""
        for worker in self._supply.workers:
            with contextlib.suppress(RayError):
                if _ask_post_mortem(worker, PostMortem.has_died):
                    ray.kill(worker.actor)

    def _cause_of_death(self, worker: Worker) -> Finding:
        try:
            return _ask_post_mortem(worker, PostMortem.cause_of_death)
        except RayError:
            self._supply.forget_dead_nodes()
            return Finding(Outcome.LOST, "the device worker's node went away")


def _ask_post_mortem(worker: Worker, question: Callable[[PostMortem], R]) -> R:
    """Answers on the worker's node. For a local worker no Ray task is used, because one could disturb a timing."""
    post_mortem = worker.description.post_mortem
    if worker.is_local:
        return question(post_mortem)
    task = remote_on(worker.node, lambda: question(post_mortem), num_cpus=0, max_retries=1)
    ticket: ray.ObjectRef[R] = task.remote()
    return fetch(ticket, START_LIMIT_S)
