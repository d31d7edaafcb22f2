"""The pools on a Ray of the search's own, and on a cluster. Each is made once a device is ready."""

import asyncio
import math
import time
from collections.abc import Mapping

from tuner.variants.build.recipe import Recipe
from tuner.variants.errors import InputError, MachineError
from tuner.variants.load.devices import Device, Gpu
from tuner.workers.building import Built, is_lost
from tuner.workers.device_kind import DeviceKind
from tuner.workers.device_worker import Order
from tuner.workers.pool import Pool, Worker
from tuner.workers.progress import Progress
from tuner.workers.ray.asking import Demand
from tuner.workers.ray.builds import Builds
from tuner.workers.ray.limits import ClusterLimits, Shortage
from tuner.workers.ray.nodes import has_had_gpus, living_nodes
from tuner.workers.ray.supply import Supply
from tuner.workers.ray.worker import START_LIMIT_S

TEND_S = 1.0  # on a cluster, the pool takes up and gives back devices this often
_EMBEDDED_POLL_S, _CLUSTER_POLL_S = 0.05, 0.25
_CPUS_INSTEAD = (
    "the cluster has no GPU now, so its CPUs are tuned; if an autoscaler can add GPUs, set the device to cuda"
)


class RayPool(Pool):
    def __init__(self, supply: Supply, progress: Progress) -> None:
        super().__init__(progress)
        self.supply, self._ray_builds = supply, Builds(supply, self.await_workers)
        self.claims |= {kind: [] for kind in supply.nodes_of}

    def all_workers(self) -> list[Worker]:
        return list(self.supply.workers)

    def cores(self, device_kind: DeviceKind) -> int:
        return sum(node.cores for node in {worker.node for worker in self.supply.of_kind(device_kind)})

    async def compile(self, device_kind: DeviceKind, recipe: Recipe) -> Built:
        with self._reporting_wait("a build", for_lock=True):
            return await self._ray_builds.run(device_kind, recipe)

    async def run(self, worker: Worker, order: Order) -> object:
        if is_lost(result := await super().run(worker, order)):
            self.supply.forget_dead_nodes()
        return result


class EmbeddedPool(RayPool):
    """Nobody else uses the search's own Ray, so this takes every device up to the cap, and holds them to the end."""

    def __init__(self, device_type: type[Device], threads: int, limits: ClusterLimits, progress: Progress) -> None:
        supply = Supply(device_type, threads, limits, shared=False)
        present = sum(node.gpus if supply.on_gpus else 1 for node in supply.candidates(living_nodes()))
        if not present:
            raise InputError(f"Ray has no node with a CPU{' and a GPU' if supply.on_gpus else ''} to work on")
        devices, start = min(present, limits.room(0)), time.monotonic()
        while len(supply.workers) < devices:
            if not supply.starting and time.monotonic() > start + START_LIMIT_S:
                raise MachineError(f"Ray did not grant this machine's devices within {START_LIMIT_S} s")
            supply.ask(Demand(devices, devices))
            time.sleep(_EMBEDDED_POLL_S)
            supply.take_up(progress)
        super().__init__(supply, progress)

    async def await_workers(self, device_kind: DeviceKind) -> list[Worker]:
        if not (workers := self.workers(device_kind)):
            raise MachineError(f"no {device_kind.fingerprint.name} is left, because Ray has stopped")
        return workers


class ClusterPool(RayPool):
    """It begins with every device that is free, up to the cap, since a kind is known only once a worker runs on it."""

    def __init__(
        self, device_type: type[Device] | None, threads: int | None, limits: ClusterLimits, progress: Progress
    ) -> None:
        """With no `device_type`, it asks for GPUs, unless the cluster has CPUs and has never had a GPU."""
        supply, shortage, waited_s = Supply(device_type or Gpu, threads, limits, shared=True), Shortage(limits), 0.0
        self._limits, self._remarks = limits, []

        def why() -> str:
            return supply.why_none() + ("" if device_type else "; to tune CPUs, set the device to cpu")

        while supply.starting or not supply.workers:
            if device_type is None and living_nodes() and not has_had_gpus():
                supply.ask(Demand(0, 0))
                device_type, supply = Device, Supply(Device, threads, limits, shared=True)
                self._remarks.append(_CPUS_INSTEAD)
                progress.warn(_CPUS_INSTEAD)
            supply.ask(Demand(1, math.inf))
            time.sleep(_CLUSTER_POLL_S)
            supply.take_up(progress)
            if not (supply.workers or supply.starting):
                waited_s = shortage.go_on("GPU" if supply.on_gpus else "CPU node", why, progress)
        super().__init__(supply, progress)
        self.waited_s, self._last_tended = waited_s, -math.inf
        self._shortages: dict[DeviceKind, Shortage] = {}

    async def await_workers(self, device_kind: DeviceKind) -> list[Worker]:
        while not (workers := self.workers(device_kind)):
            shortage = self._shortages.setdefault(device_kind, Shortage(self._limits))
            if not self.supply.starting:
                shortage.go_on(device_kind.fingerprint.name, self.supply.why_none, self.progress)
            await asyncio.sleep(_CLUSTER_POLL_S)
        return workers

    def tend(self, shapes: Mapping[DeviceKind, int]) -> None:
        """Takes up the devices that have been granted, gives back the idle ones, and asks for more."""
        if time.monotonic() < self._last_tended + TEND_S:
            return
        self.supply.take_up(self.progress)
        self._shortages = {kind: each for kind, each in self._shortages.items() if not self.workers(kind)}
        demand, in_use = {}, set[Worker]()
        for kind in self.supply.nodes_of:
            claims, needed = self.claims.setdefault(kind, []), shapes.get(kind, 1)
            demand[kind] = Demand(needed, needed + sum(claim.wanted - 1 for claim in claims))
            in_use.update(*(claim.held for claim in claims))
        self.supply.give_back_idle(demand, in_use, self.progress)
        self.supply.ask(demand)
        self._ray_builds.place_all()
        self._last_tended = time.monotonic()

    def closing_remarks(self) -> list[str]:
        if models := self.supply.models_not_granted():
            remark = f"the cluster also has {' and '.join(models)} GPUs, but this run held none, so they are not tuned"
            self.progress.warn(remark)
            return [*self._remarks, remark]
        return self._remarks
