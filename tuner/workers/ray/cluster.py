"""A pool on a cluster that other jobs share, where devices come and go."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Mapping

import ray

from tuner.formatting import count, first_line
from tuner.variants.load.devices import Device
from tuner.workers.device_kind import DeviceKind
from tuner.workers.errors import WorkError
from tuner.workers.pool import Worker
from tuner.workers.ray.asking import Demand, cores_timed
from tuner.workers.ray.nodes import Node, has_had_gpus, living_nodes
from tuner.workers.ray.pool import RayPool
from tuner.workers.ray.worker import RayWorker

TEND_S = 1.0  # the pool takes up and gives back devices this often
IDLE_S = 5.0  # a device that no shape can use is given back after this long
FIRST_REPORT_S = 1.0  # a free device is granted sooner than this
_PAUSE_S = 0.25
_CPUS_INSTEAD = (
    "the cluster has no GPU now, so its CPUs are tuned; if an autoscaler can add GPUs, set the device to cuda"
)


class ClusterPool(RayPool):
    def start(self) -> None:
        """Begins with every device that is free, up to the cap, since a kind is known only once a worker runs on it.

        With no type of device, it asks for GPUs, unless the cluster has CPUs and has never had a GPU.
        """
        self._nodes_of = defaultdict[DeviceKind, set[Node]](set)  # every kind that has been granted, and where
        self._unusable: set[str] = set()  # the ids of the nodes where no worker starts
        self._lacking_since = defaultdict[DeviceKind, float](time.monotonic)
        self._remarks: list[str] = []
        self._last_tended, since = -math.inf, time.monotonic()
        while self._starting or not self._workers:
            if self._device_type is None and living_nodes() and not has_had_gpus():
                self._device_type = Device
                self._remark(_CPUS_INSTEAD)
            self._ask(Demand(1 - len(self._workers), math.inf), self._unusable)
            time.sleep(_PAUSE_S)
            self._take_up()
            if not self._granted():
                advice = "" if self._device_type else "; to tune CPUs, set the device to cpu"
                self.waited_s = self._go_on_waiting(since, "GPU" if self.on_gpus else "CPU node", advice)

    async def await_workers(self, device_kind: DeviceKind) -> list[Worker]:
        """Waits for one, and raises WorkError if none comes within the budget."""
        while not (workers := self.workers(device_kind)):
            since = self._lacking_since[device_kind]
            if not self._starting:
                self._go_on_waiting(since, device_kind.fingerprint.name)
            await asyncio.sleep(_PAUSE_S)
        return workers

    def tend(self, shapes: Mapping[DeviceKind, int]) -> None:
        """Takes up the devices that have been granted, gives back the idle ones, and asks for more."""
        if time.monotonic() < self._last_tended + TEND_S:
            return
        self._take_up()
        needed, useful, avoided = 0, 0, set(self._unusable)
        for kind, claims in self.claims.items():
            fewest = shapes.get(kind, 1)
            most = fewest + sum(claim.wanted - 1 for claim in claims)
            self._give_back_idle(kind, most)
            held = len(self.workers(kind))
            needed, useful = needed + max(fewest - held, 0), useful + max(most - held, 0)
            if most <= held:
                avoided |= {node.id for node in self._nodes_of[kind]}
        self._ask(Demand(needed, useful), avoided)
        self._ray_builds.place_all()
        self._last_tended = time.monotonic()

    def closing_remarks(self) -> list[str]:
        granted = {node.gpu_model for nodes in self._nodes_of.values() for node in nodes}
        present = {node.gpu_model for node in living_nodes().values() if self.on_gpus and node.gpus}
        if models := " and ".join(sorted(present - granted - {""})):
            self._remark(f"the cluster also has {models} GPUs, but this run held none, so they are not tuned")
        return self._remarks

    def _add(self, worker: RayWorker) -> None:
        super()._add(worker)
        self._nodes_of[worker.description.device_kind].add(worker.node)
        self._lacking_since.pop(worker.description.device_kind, None)
        self._tell("took up", worker)

    def _leave_out(self, node: Node, error: Exception) -> None:
        """The search goes on without a node where no worker starts, unless that leaves no node."""
        is_news = node.id not in self._unusable
        self._unusable.add(node.id)
        if not (self._candidates() or self._granted()):
            raise error
        if is_news:
            self.progress.warn(f"the node {node.host} is left out: {first_line(str(error))}")

    def _give_back_idle(self, kind: DeviceKind, most_useful: int) -> None:
        now, in_use = time.monotonic(), {worker for claim in self.claims[kind] for worker in claim.held}
        for worker in [each for each in reversed(self._workers) if each.description.device_kind == kind]:
            if worker in in_use or len(self.workers(kind)) <= most_useful:
                worker.last_used = now
            elif now - worker.last_used >= IDLE_S:
                self._drop(worker)
                self._tell("gave back", worker)

    def _go_on_waiting(self, since: float, wanted: str, advice: str = "") -> float:
        """Call this all through a wait, for its seconds so far. It raises WorkError when the time is up."""
        seconds, most = time.monotonic() - since, self._limits.end_of_wait(since) - since
        if seconds >= most:
            raise WorkError(f"the cluster granted no {wanted} in {seconds:.0f} s: {self._why_none()}{advice}")
        if seconds >= FIRST_REPORT_S and self._is_time_to_report((wanted, since)):
            times = f"for {seconds:.0f} s so far and at most {most:.0f} s"
            self.progress.waiting(f"waiting for the cluster to grant one {wanted}, {times}: {self._why_none()}{advice}")
        return seconds

    def _why_none(self) -> str:
        """Why Ray may have granted no device."""
        if self._room() < 1:
            return "the search holds as many devices of other kinds as its cap allows"
        if not (nodes := self._candidates()):
            return f"it has no {'other ' * bool(self._unusable)}node with {'a GPU and ' * self.on_gpus}a CPU"
        if self.on_gpus:
            gpus, free = sum(node.gpus for node in nodes), int(ray.available_resources().get("GPU", 0))
            if not free:
                return f"other jobs hold its {count(gpus, 'GPU')}"
            return f"its {count(free, 'free GPU')} cannot be used, for lack of a free CPU or being of another kind"
        fewest = min(cores_timed(node, self._threads) for node in nodes)
        return f"none of its nodes has {count(fewest, 'CPU')} free{'; fewer threads need fewer' * (fewest > 1)}"

    def _candidates(self) -> list[Node]:
        """The usable nodes that have the type of device that is tuned."""
        usable = (node for node in living_nodes().values() if node.id not in self._unusable)
        return [node for node in usable if node.gpus or not self.on_gpus]

    def _remark(self, text: str) -> None:
        self._remarks.append(text)
        self.progress.warn(text)

    def _tell(self, what: str, worker: RayWorker) -> None:
        name, held = worker.description.device_kind.fingerprint.name, count(len(self._workers), "device")
        self.progress.note(f"{what} {name} on {worker.node.host}, so the search holds {held}")
