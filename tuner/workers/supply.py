"""The devices that a search holds: it asks for them, starts a device worker on each, and gives back the idle ones."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from tuner.formatting import count, first_line
from tuner.search.device_kind import DeviceKind
from tuner.search.request import Progress
from tuner.variants.errors import BuildError, MachineError
from tuner.variants.load.devices import Device, Gpu
from tuner.workers.asking import Ask, Demand, Grant, Situation, cores_timed, cpu_asks, gpu_asks
from tuner.workers.device_worker import Description, DeviceWorker
from tuner.workers.nodes import Node, fetch, is_descendant, is_ready, living_nodes
from tuner.workers.reservation import Reservation
from tuner.workers.terms import Terms

START_LIMIT_S = 180  # for a worker's process to start, once Ray has granted its device
IDLE_S = 5.0  # a device that no shape can use is given back after this long


@dataclass(eq=False)
class Worker:
    """The device worker of one device. When its process dies, the actor and the description are replaced."""

    node: Node
    reservation: Reservation
    actor: "ActorHandle[DeviceWorker]"
    description: Description
    is_local: bool  # whether this search started the worker's Ray, and so can see its process and its files
    last_used: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class Starting:
    """A device worker that has not described itself yet."""

    node: Node
    reservation: Reservation
    actor: "ActorHandle[DeviceWorker]"
    ticket: "ray.ObjectRef[Description | BuildError]"
    since: float = field(default_factory=time.monotonic)

    def description(self) -> Description:
        """Raises BuildError or MachineError if the worker cannot be used."""
        if not is_ready(self.ticket):
            raise MachineError(f"a device worker did not start within {START_LIMIT_S} s")
        try:
            description = fetch(self.ticket)
        except RayError as error:
            raise MachineError(f"a device worker did not start: {error}") from error
        if isinstance(description, BuildError):
            raise description
        return description


class Supply:
    """None of its methods waits for a device."""

    def __init__(self, device_type: type[Device], threads: int | None, terms: Terms, *, shared: bool) -> None:
        """`shared` is true of a cluster that the search has joined, and false of its own embedded Ray."""
        self._device_type, self._threads, self._terms, self._shared = device_type, threads, terms, shared
        self.on_gpus = issubclass(device_type, Gpu)
        self.workers: list[Worker] = []
        self.starting: list[Starting] = []
        self._asked: list[Reservation] = []
        self.nodes_of: dict[DeviceKind, set[Node]] = {}  # every kind that has been granted, and where
        self._unusable: set[str] = set()  # the ids of the nodes where no worker starts

    def of_kind(self, device_kind: DeviceKind) -> list[Worker]:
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
                self.starting.append(self.start_worker(nodes[node_id], reservation))
            else:
                reservation.end()
        for starting in list(self.starting):
            if is_ready(starting.ticket) or time.monotonic() > starting.since + START_LIMIT_S:
                self.starting.remove(starting)
                self._adopt(starting, progress)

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
        lacking, room = Demand(needed - starting, useful - starting), self._terms.room(len(held_now))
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

    def stop_asking(self) -> None:
        self.ask(Demand(0, 0))

    def give_back_idle(
        self, demand: Mapping[DeviceKind, Demand], in_use: Collection[Worker], progress: Progress
    ) -> None:
        now = time.monotonic()
        for worker in self.workers[::-1]:
            kind = worker.description.device_kind
            if worker in in_use or len(self.of_kind(kind)) <= demand[kind].useful:
                worker.last_used = now
            elif now - worker.last_used >= IDLE_S:
                self.drop(worker)
                self._tell(progress, "gave back", worker)

    def start_worker(self, node: Node, reservation: Reservation) -> Starting:
        threads = 1 if self.on_gpus else self._threads or node.cores  # a GPU is timed from one core
        actor = reservation.remote(DeviceWorker).remote(self._device_type, threads)
        return Starting(node, reservation, actor, actor.describe.remote())

    def drop(self, worker: Worker) -> None:
        self.workers.remove(worker)
        worker.reservation.end()

    def forget_dead_nodes(self) -> dict[str, Node]:
        """Returns the living ones. Ray would move a lost reservation to any other node, so it is ended instead."""
        nodes = living_nodes()
        for worker in [each for each in self.workers if each.node.id not in nodes]:
            self.drop(worker)
        for starting in [each for each in self.starting if each.node.id not in nodes]:
            self.starting.remove(starting)
            starting.reservation.end()
        return nodes

    def why_none(self) -> str:
        """Why Ray may have granted no device."""
        if self._terms.room(len(self.workers)) < 1:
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

    def _grants(self) -> list[Grant]:
        held: list[Worker | Starting] = [*self.workers, *self.starting]
        return [Grant(each.node, each.reservation.ask) for each in held]

    def _is_as_wanted(self, ask: Ask, node: Node) -> bool:
        """A node that has just joined may be of another size than was asked for, and may grant two requests."""
        held = self._grants()
        if self._terms.room(len(held)) < 1:
            return False
        is_new = all(grant.node != node for grant in held)
        return self.on_gpus or (is_new and math.isclose(ask.cpus, cores_timed(node, self._threads)))

    def _adopt(self, starting: Starting, progress: Progress) -> None:
        """On a cluster, a node where no worker starts is left out, unless that leaves no node."""
        node = starting.node
        try:
            description = starting.description()
        except (BuildError, MachineError) as error:
            starting.reservation.end()
            nodes = living_nodes()
            if node.id not in nodes:
                return
            is_news = node.id not in self._unusable
            self._unusable.add(node.id)
            others = [each for each in self.candidates(nodes) if each.id not in self._unusable]
            if not (self._shared and (others or self.workers or self.starting)):
                raise
            if is_news:
                progress.warn(f"the node {node.host} is left out: {first_line(str(error))}")
            return
        is_local = is_descendant(description.post_mortem.pid)
        self.workers.append(Worker(node, starting.reservation, starting.actor, description, is_local))
        self.nodes_of.setdefault(description.device_kind, set()).add(node)
        self._tell(progress, "took up", self.workers[-1])

    def _tell(self, progress: Progress, what: str, worker: Worker) -> None:
        if self._shared:
            name, held = worker.description.device_kind.fingerprint.name, count(len(self.workers), "device")
            progress.note(f"{what} {name} on {worker.node.host}, so the search holds {held}")
