"""The devices that a search holds: it asks for them, starts a device worker on each, and gives back the idle ones."""

import math
import time
from collections.abc import Collection, Mapping

import ray

from tuner.formatting import count, first_line
from tuner.variants.errors import BuildError, MachineError
from tuner.variants.load.devices import Device, Gpu
from tuner.workers.device_kind import DeviceKind
from tuner.workers.pool import Worker
from tuner.workers.progress import Progress
from tuner.workers.ray.asking import Ask, Demand, Grant, Situation, cores_timed, cpu_asks, gpu_asks
from tuner.workers.ray.limits import ClusterLimits
from tuner.workers.ray.nodes import Node, living_nodes
from tuner.workers.ray.worker import RayWorker, Reservation

IDLE_S = 5.0  # a device that no shape can use is given back after this long


class Supply:
    """None of its methods waits for a device."""

    def __init__(self, device_type: type[Device], threads: int | None, limits: ClusterLimits, *, shared: bool) -> None:
        """`shared` is true of a cluster that the search has joined, and false of its own embedded Ray."""
        self._device_type, self._threads, self._limits, self._shared = device_type, threads, limits, shared
        self.on_gpus = issubclass(device_type, Gpu)
        self.workers: list[RayWorker] = []
        self.starting: list[RayWorker] = []  # those that have not described themselves yet
        self._asked: list[Reservation] = []
        self.nodes_of: dict[DeviceKind, set[Node]] = {}  # every kind that has been granted, and where
        self._unusable: set[str] = set()  # the ids of the nodes where no worker starts

    def of_kind(self, device_kind: DeviceKind) -> list[RayWorker]:
        return [worker for worker in self.workers if worker.description.device_kind == device_kind]

    def candidates(self, nodes: Mapping[str, Node]) -> list[Node]:
        """The nodes that have the type of device that is tuned."""
        return [node for node in nodes.values() if node.gpus or not self.on_gpus]

    def take_up(self, progress: Progress) -> None:
        """Starts a worker on each device that Ray has granted, and puts to use those that have started."""
        granted = {each: node_id for each in self._asked if (node_id := each.node_id())}
        nodes = self.forget_dead_nodes()
        for reservation, node_id in granted.items():
            self._asked.remove(reservation)
            if node_id in nodes and self._is_as_wanted(reservation.ask, nodes[node_id]):
                node = nodes[node_id]
                self.starting.append(RayWorker(node, reservation, self._device_type, self._threads or node.cores))
            else:
                reservation.end()
        for worker in list(self.starting):
            try:
                if worker.has_started():
                    self.starting.remove(worker)
                    self.workers.append(worker)
                    self.nodes_of.setdefault(worker.description.device_kind, set()).add(worker.node)
                    self._tell(progress, "took up", worker)
            except (BuildError, MachineError) as error:
                self._leave_out(worker, error, progress)

    def ask(self, demand: Mapping[DeviceKind, Demand] | Demand) -> None:
        """Brings the open requests into line with the demand for each kind of device, or for any kind."""
        avoided, starting = set(self._unusable), len(self.starting)
        if isinstance(demand, Demand):
            needed, useful = (each - len(self.workers) for each in demand)
        else:
            needed = useful = 0
            for kind, each in demand.items():
                held = len(self.of_kind(kind))
                needed, useful = needed + max(each.needed - held, 0), useful + max(each.useful - held, 0)
                if each.useful <= held:
                    avoided |= {node.id for node in self.nodes_of[kind]}
        if starting and self.on_gpus:  # Ray may still be counting their GPUs as free
            useful = min(useful, starting + len(self._asked))
        nodes, held_now = living_nodes(), self._grants()
        lacking, room = Demand(needed - starting, useful - starting), self._limits.room(len(held_now))
        now = Situation(
            nodes.values(), ray.available_resources(), held_now, frozenset(avoided & nodes.keys()), lacking, room
        )
        asks = gpu_asks(now) if self.on_gpus else cpu_asks(now, self._threads)
        for reservation in list(self._asked):
            if reservation.ask in asks:
                asks.remove(reservation.ask)
            else:
                self._asked.remove(reservation)
                reservation.end()
        self._asked += map(Reservation, asks)

    def give_back_idle(
        self, demand: Mapping[DeviceKind, Demand], in_use: Collection[Worker], progress: Progress
    ) -> None:
        now = time.monotonic()
        for worker in self.workers[::-1]:
            kind = worker.description.device_kind
            if worker in in_use or len(self.of_kind(kind)) <= demand[kind].useful:
                worker.last_used = now
            elif now - worker.last_used >= IDLE_S:
                self._drop(worker)
                self._tell(progress, "gave back", worker)

    def forget_dead_nodes(self) -> dict[str, Node]:
        """Returns the living ones. Ray would move a lost reservation to any other node, so it is ended instead."""
        nodes = living_nodes()
        for worker in (*self.workers, *self.starting):
            if worker.node.id not in nodes:
                self._drop(worker)
        return nodes

    def why_none(self) -> str:
        """Why Ray may have granted no device."""
        if self._limits.room(len(self.workers)) < 1:
            return "the search holds as many devices of other kinds as its cap allows"
        nodes = [node for node in self.candidates(living_nodes()) if node.id not in self._unusable]
        if not nodes:
            return f"it has no {'other ' * bool(self._unusable)}node with {'a GPU and ' * self.on_gpus}a CPU"
        if self.on_gpus:
            gpus, free = sum(node.gpus for node in nodes), int(ray.available_resources().get("GPU", 0))
            if not free:
                return f"other jobs hold its {count(gpus, 'GPU')}"
            return f"its {count(free, 'free GPU')} cannot be used, for lack of a free CPU or being of another kind"
        fewest = min(cores_timed(node, self._threads) for node in nodes)
        return f"none of its nodes has {count(fewest, 'CPU')} free{'; fewer threads need fewer' * (fewest > 1)}"

    def models_not_granted(self) -> list[str]:
        """The models of GPU that the cluster has, and the search never had."""
        granted = {node.gpu_model for nodes in self.nodes_of.values() for node in nodes}
        return sorted(
            {node.gpu_model for node in living_nodes().values() if self.on_gpus and node.gpus} - granted - {""}
        )

    def _drop(self, worker: RayWorker) -> None:
        (self.workers if worker in self.workers else self.starting).remove(worker)
        worker.give_back()

    def _grants(self) -> list[Grant]:
        return [Grant(each.node, each.reservation.ask) for each in (*self.workers, *self.starting)]

    def _is_as_wanted(self, ask: Ask, node: Node) -> bool:
        """A node that has just joined may be of another size than was asked for, and may grant two requests."""
        held = self._grants()
        if self._limits.room(len(held)) < 1:
            return False
        is_new = all(grant.node != node for grant in held)
        return self.on_gpus or (is_new and math.isclose(ask.cpus, cores_timed(node, self._threads)))

    def _leave_out(self, worker: RayWorker, error: Exception, progress: Progress) -> None:
        """On a cluster, a node where no worker starts is left out, unless that leaves no node."""
        self._drop(worker)
        node, nodes = worker.node, living_nodes()
        if node.id not in nodes:
            return
        is_news = node.id not in self._unusable
        self._unusable.add(node.id)
        others = [each for each in self.candidates(nodes) if each.id not in self._unusable]
        if not (self._shared and (others or self.workers or self.starting)):
            raise error
        if is_news:
            progress.warn(f"the node {node.host} is left out: {first_line(str(error))}")

    def _tell(self, progress: Progress, what: str, worker: RayWorker) -> None:
        if self._shared:
            name, held = worker.description.device_kind.fingerprint.name, count(len(self.workers), "device")
            progress.note(f"{what} {name} on {worker.node.host}, so the search holds {held}")
