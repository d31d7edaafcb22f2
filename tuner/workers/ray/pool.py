"""A pool of the devices that Ray grants. It asks for them, and starts a device worker on each."""

import math
import time
from collections.abc import Set

import ray

from tuner.variants.build.recipe import Recipe
from tuner.variants.errors import BuildError, MachineError
from tuner.variants.load.devices import Device, Gpu
from tuner.workers.building import Built, is_lost
from tuner.workers.device_kind import DeviceKind
from tuner.workers.device_worker import Order
from tuner.workers.pool import Pool, Worker
from tuner.workers.progress import Progress
from tuner.workers.ray.asking import ClusterLimits, Demand, Situation, cores_timed, cpu_asks, gpu_asks
from tuner.workers.ray.builds import Builds
from tuner.workers.ray.nodes import Node, living_nodes
from tuner.workers.ray.worker import START_LIMIT_S, RayWorker

_PAUSE_S = 0.05


class RayPool(Pool):
    """Nobody else uses the search's own Ray, so this takes every device up to the cap, and holds them to the end."""

    _workers: list[RayWorker]

    def __init__(
        self, device_type: type[Device] | None, threads: int | None, limits: ClusterLimits, progress: Progress
    ) -> None:
        super().__init__([], progress)
        self._device_type, self._threads, self._limits = device_type, threads, limits
        self._asked: list[RayWorker] = []  # Ray has not granted their devices yet
        self._starting: list[RayWorker] = []  # they have not described themselves yet
        self._ray_builds = Builds(self._workers, self.await_workers)

    @property
    def on_gpus(self) -> bool:
        return issubclass(self._device_type or Gpu, Gpu)

    def start(self) -> None:
        """Returns once the first devices are ready."""
        present = sum(node.gpus for node in living_nodes().values()) if self.on_gpus else 1
        devices, start = min(present, self._room()), time.monotonic()
        while lacking := devices - len(self._workers):
            if not self._starting and time.monotonic() > start + START_LIMIT_S:
                raise MachineError(f"Ray did not grant this machine's devices within {START_LIMIT_S} s")
            self._ask(Demand(lacking, lacking))
            time.sleep(_PAUSE_S)
            self._take_up()

    def cores(self, device_kind: DeviceKind) -> int:
        return sum(node.cores for node in self._ray_builds.nodes(device_kind))

    async def compile(self, device_kind: DeviceKind, recipe: Recipe) -> Built:
        with self._reporting_wait("a build", for_lock=True):
            built = await self._ray_builds.run(device_kind, recipe)
        if is_lost(built.failure):
            self._forget_dead_nodes()
        return built

    async def run(self, worker: Worker, order: Order) -> object:
        if is_lost(result := await super().run(worker, order)):
            self._forget_dead_nodes()
        return result

    def _ask(self, lacking: Demand, avoided: Set[str] = frozenset()) -> None:
        """Brings the open requests into line with what is lacking. `avoided` has the ids of nodes that are no use."""
        (needed, useful), starting, nodes = lacking, len(self._starting), living_nodes()
        if starting and self.on_gpus:  # Ray may still be counting their GPUs as free
            useful = min(useful, starting + len(self._asked))
        lacking, avoided = Demand(needed - starting, useful - starting), frozenset(nodes.keys() & avoided)
        held = [(worker.node, worker.ask) for worker in self._granted()]
        now = Situation(nodes.values(), ray.available_resources(), held, avoided, lacking, self._room())
        asks = gpu_asks(now) if self.on_gpus else cpu_asks(now, self._threads)
        for worker in list(self._asked):
            if worker.ask in asks:
                asks.remove(worker.ask)
            else:
                self._drop(worker)
        self._asked += map(RayWorker, asks)

    def _take_up(self) -> None:
        """Starts a process on each device that Ray has granted, and puts to use those that have started."""
        granted = {worker: node_id for worker in self._asked if (node_id := worker.granting_node())}
        nodes = self._forget_dead_nodes()
        for worker, node_id in granted.items():
            if (node := nodes.get(node_id)) and self._is_as_wanted(worker, node):
                worker.start(node, self._device_type or Gpu, self._threads or node.cores)
                self._asked.remove(worker)
                self._starting.append(worker)
            else:
                self._drop(worker)
        for worker in list(self._starting):
            try:
                if worker.has_started():
                    if self._limits.needs_compiler and worker.description.no_compiler:
                        raise worker.description.no_compiler
                    self._starting.remove(worker)
                    self._add(worker)
            except (BuildError, MachineError) as error:
                self._drop(worker)
                if worker.node.id in living_nodes():
                    self._leave_out(worker.node, error)

    def _add(self, worker: RayWorker) -> None:
        self._workers.append(worker)
        self.claims.setdefault(worker.description.device_kind, [])

    def _leave_out(self, node: Node, error: Exception) -> None:
        """No worker starts on this node, and the search's own Ray has no other."""
        raise error

    def _forget_dead_nodes(self) -> dict[str, Node]:
        """Returns the living ones. Ray would move a lost reservation to any other node, so it is ended instead."""
        nodes = living_nodes()
        for worker in self._granted():
            if worker.node.id not in nodes:
                self._drop(worker)
        return nodes

    def _drop(self, worker: RayWorker) -> None:
        next(stage for stage in (self._asked, self._starting, self._workers) if worker in stage).remove(worker)
        worker.give_back()

    def _granted(self) -> list[RayWorker]:
        return self._workers + self._starting

    def _room(self) -> float:
        """How many more devices the search may take."""
        return (self._limits.max_devices or math.inf) - len(self._granted())

    def _is_as_wanted(self, worker: RayWorker, node: Node) -> bool:
        """A node that has just joined may be of another size than was asked for, and may grant two requests."""
        is_new = all(each.node != node for each in self._granted())
        is_whole = is_new and math.isclose(worker.ask.cpus, cores_timed(node, self._threads))
        return self._room() >= 1 and (self.on_gpus or is_whole)
