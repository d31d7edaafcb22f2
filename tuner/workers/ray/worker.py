"""A device that Ray has granted, and the actor on it."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tuner.measure.post_mortem import PostMortem
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import MachineError
from tuner.variants.load.devices import Device
from tuner.workers.device_worker import DeviceWorker, Order, Reply
from tuner.workers.errors import WorkError
from tuner.workers.pool import POLL_S, Worker, is_descendant
from tuner.workers.ray.asking import Ask
from tuner.workers.ray.nodes import Node, becomes_ready, fetch, is_ready, living_nodes, remote_on

START_LIMIT_S = 180  # for a worker's process to start, once Ray has granted its device
_NODE_LOST = Finding(Outcome.LOST, "the device worker's node went away")

R = TypeVar("R")


class RayWorker(Worker):
    """Asks for one device, as a placement group, so that no other job can take it while a process is replaced.

    Ray ends the group too when the search's process ends, however that happens.
    """

    def __init__(self, ask: Ask) -> None:
        self.ask = ask
        bundle = {"CPU": ask.cpus, "GPU": ask.gpus} if ask.gpus else {"CPU": ask.cpus}
        selector = [{"ray.io/node-id": f"!in({','.join(sorted(ask.avoided))})"}] if ask.avoided else []
        self._group = placement_group([bundle], bundle_label_selector=selector or None)

    def granting_node(self) -> str | None:
        """The id of the node that has granted the device, or None while the request waits."""
        entry = placement_group_table(self._group)
        return str(entry["bundles_to_node_id"][0]) if entry["state"] == "CREATED" else None

    def start(self, node: Node, device_type: type[Device], threads: int) -> None:
        """The worker has no description until it `has_started`."""
        self.node, self._arguments, self.last_used = node, (device_type, threads), time.monotonic()
        strategy = PlacementGroupSchedulingStrategy(self._group, 0)
        hosted: Any = ray.remote(DeviceWorker).options(scheduling_strategy=strategy, num_cpus=0, num_gpus=self.ask.gpus)
        self._actor: Any = hosted.remote(*self._arguments)
        self._describing, self._started = self._actor.describe.remote(), time.monotonic()

    def has_started(self) -> bool:
        """Raises MachineError if the worker cannot be used."""
        if not is_ready(self._describing):
            if time.monotonic() > self._started + START_LIMIT_S:
                raise MachineError(f"a device worker did not start within {START_LIMIT_S} s")
            return False
        try:
            self.description = fetch(self._describing)
        except (RayError, WorkError) as error:
            raise MachineError(f"a device worker did not start: {error}") from error
        self._is_local = is_descendant(self.description.post_mortem.pid)
        return True

    async def answer(self, order: Order) -> Reply | Finding:
        if self._actor is None and not await self._restart():
            return _NODE_LOST
        ticket = self._actor.answer.remote(order)
        while not await becomes_ready(ticket, POLL_S):
            # Ray learns of a death when the worker's sockets close, but a child that a kernel forked keeps them open.
            with contextlib.suppress(RayError, WorkError):
                if await self._ask(PostMortem.has_died):
                    ray.kill(self._actor)
        try:
            reply: Reply = fetch(ticket)
            return reply
        except RayError:
            with contextlib.suppress(RayError, WorkError):
                return await self._ask(PostMortem.cause_of_death)
            return _NODE_LOST

    def stop(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
        self._actor = None

    def give_back(self) -> None:
        """Withdraws the request, or gives the device back and ends the actor on it."""
        remove_placement_group(self._group)

    async def _restart(self) -> bool:
        """Starts another process on the same device, unless its node leaves the cluster."""
        while self.node.id in living_nodes():
            if self._actor is None:
                self.start(self.node, *self._arguments)
            if self.has_started():
                return True
            await becomes_ready(self._describing, POLL_S)
        return False

    async def _ask(self, question: Callable[[PostMortem], R]) -> R:
        """Answers on the worker's node. For a local worker no Ray task is used, because one could disturb a timing."""
        post_mortem = self.description.post_mortem
        if self._is_local:
            return question(post_mortem)
        task = remote_on(self.node, lambda: question(post_mortem), num_cpus=0, max_retries=1)
        ticket: ray.ObjectRef[R] = task.remote()
        await becomes_ready(ticket, START_LIMIT_S)
        return fetch(ticket)
