"""Runs builds on nodes that have the kind of device that they are for, because such a node has the right compiler.

A build runs on a CPU that is reserved with one of the search's devices, if one is free. Otherwise it asks Ray for
another CPU of such a node. Other jobs may hold those for ever, so a build that Ray does not start moves to a reserved
CPU when one comes free.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import ray
from ray.exceptions import RayError

from tuner.store.trials import Finding, Outcome
from tuner.variants.build.recipe import Recipe
from tuner.workers.building import Built, build_between_timings
from tuner.workers.device_kind import DeviceKind
from tuner.workers.ray.nodes import Node, becomes_ready, fetch, remote_on
from tuner.workers.ray.worker import RayWorker
from tuner.workers.tasks import LONGEST_WAIT_S

STALLED_S = 2.0  # a build that Ray has not started after this long may be moved


class _Task(NamedTuple):
    node: Node
    is_on_reserved_cpu: bool
    stream: "ray.ObjectRefGenerator[Built | None]"  # its first item says that the task has started
    since: float

    def is_stalled(self) -> bool:
        return not (self.is_on_reserved_cpu or time.monotonic() < self.since + STALLED_S or self.stream.next_ready())

    def cancel(self) -> None:
        # A process that is interrupted while it imports the task's modules could not be trusted with another build.
        ray.cancel(self.stream, force=not self.stream.next_ready())


@dataclass(eq=False)
class _Build:
    device_kind: DeviceKind
    recipe: Recipe
    task: _Task | None = None  # None while it waits for a CPU


class Builds:
    def __init__(self, held: Collection[RayWorker], await_workers: Callable[[DeviceKind], Awaitable[object]]) -> None:
        """`held` is the pool's own list, so it follows the devices that come and go."""
        self._held, self._await_workers = held, await_workers
        self._under_way: list[_Build] = []  # oldest first

    def nodes(self, device_kind: DeviceKind) -> list[Node]:
        return list(dict.fromkeys(each.node for each in self._held if each.description.device_kind == device_kind))

    async def run(self, device_kind: DeviceKind, recipe: Recipe) -> Built:
        self._under_way.append(build := _Build(device_kind, recipe))
        try:
            self.place_all()
            while not ((task := build.task) and await becomes_ready(task.stream.completed(), 0) and task is build.task):
                if not build.task:
                    await self._await_workers(device_kind)
                    await asyncio.sleep(LONGEST_WAIT_S / 5)
        except BaseException:
            if build.task:
                build.task.cancel()
            raise
        finally:
            self._under_way.remove(build)
            asyncio.get_running_loop().call_soon(self.place_all)  # once any others that are cancelled too have gone
        try:
            *_, last = task.stream
            built: Built = fetch(last)
        except RayError as error:
            return Built(failure=Finding(Outcome.LOST, f"the build's worker went away ({type(error).__name__})"))
        return built

    def place_all(self) -> None:
        """Gives the free CPUs to the builds that wait or have stalled. Call this when there may be such a CPU."""
        full: set[DeviceKind] = set()
        for build in self._under_way:
            if build.device_kind in full or (build.task and not build.task.is_stalled()):
                continue
            reserved, others = self._free_cpus(build.device_kind)
            if not (reserved or others):
                full.add(build.device_kind)
            if build.task and reserved:
                build.task.cancel()
                build.task = None
            if not build.task and (free := reserved or others):
                ((node, _),) = free.most_common(1)
                task = remote_on(node, build_between_timings, num_cpus=0 if reserved else 1, max_retries=0)
                build.task = _Task(node, bool(reserved), task.remote(build.recipe), time.monotonic())

    def _free_cpus(self, device_kind: DeviceKind) -> tuple[Counter[Node], Counter[Node]]:
        """For each node of this kind, the reserved CPUs and the other CPUs that none of our builds has."""
        reserved, others = Counter[Node](), Counter[Node]()
        for node in self.nodes(device_kind):
            reserved[node] = math.ceil(round(sum(each.ask.cpus for each in self._held if each.node == node), 2))
            others[node] = node.cores - reserved[node]
        for build in self._under_way:
            if build.task:
                (reserved if build.task.is_on_reserved_cpu else others)[build.task.node] -= 1
        return +reserved, +others
