"""Runs builds on nodes that have the kind of device that they are for, because such a node has the right compiler.

A build runs on a CPU that is reserved with one of the search's devices, if one is free. Otherwise it asks Ray for
another CPU of such a node. Other jobs may hold those for ever, so a build that Ray does not start moves to a reserved
CPU when one comes free.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tuner.search.device_kind import DeviceKind
from tuner.search.errors import SearchError
from tuner.store.trials import Finding, Outcome
from tuner.variants.build.recipe import Recipe, recipe_for
from tuner.variants.errors import MachineError
from tuner.variants.spec.family import Variant, has_binary
from tuner.variants.spec.targets import get_target
from tuner.workers.build_task import Built, build_task, is_lost
from tuner.workers.nodes import Node, fetch, is_ready, remote_on
from tuner.workers.supply import Supply

STALLED_S = 2.0  # a build that Ray has not started after this long may be moved


@dataclass(eq=False)
class _Task:
    node: Node
    is_on_reserved_cpu: bool
    stream: "ray.ObjectRefGenerator[Built | None]"  # its first item says that the task has started
    since: float = field(default_factory=time.monotonic)

    def is_stalled(self) -> bool:
        return not (self.is_on_reserved_cpu or time.monotonic() < self.since + STALLED_S or self.stream.next_ready())


@dataclass(eq=False)
class Build:
    device_kind: DeviceKind
    outcome: Built | Exception | None = None  # None until it has ended
    task: _Task | None = None  # None while it waits for a CPU
    callers: int = 1  # how many still want it


class Builds:
    """None of its methods waits. `advance` must be called whenever one of the `tickets` is ready."""

    def __init__(self, supply: Supply) -> None:
        self._supply = supply
        # By the recipe's digest and the toolchain. A failed build is kept too, or every later shape would repeat it.
        self._finished: dict[tuple[str, str], Built] = {}
        self._under_way: dict[Build, Recipe] = {}  # oldest first

    def start(self, device_kind: DeviceKind, variant: Variant) -> Build:
        if not has_binary(variant):
            return Build(device_kind, Built())
        recipe = recipe_for(variant, get_target(device_kind.fingerprint.target))
        if built := self._finished.get((recipe.digest, device_kind.toolchain)):
            return Build(device_kind, built)
        for build, its_recipe in self._under_way.items():
            if (build.device_kind, its_recipe.digest) == (device_kind, recipe.digest):
                build.callers += 1
                return build
        self._under_way[build := Build(device_kind)] = recipe
        self._place_all()
        return build

    def cancel(self, build: Build) -> None:
        """The build goes on if another caller still wants it."""
        build.callers -= 1
        if not build.callers and build in self._under_way:
            del self._under_way[build]
            if build.task:
                _cancel(build.task)

    def tickets(self) -> list["ray.ObjectRef[Any]"]:
        return [build.task.stream.completed() for build in self._under_way if build.task]

    def advance(self) -> None:
        """Collects the builds that have ended, and gives their CPUs to those that wait."""
        for build, recipe in list(self._under_way.items()):
            if build.task and is_ready(build.task.stream.completed()):
                del self._under_way[build]
                build.outcome = self._outcome_of(build.task)
                if isinstance(build.outcome, Built) and not is_lost(build.outcome.failure):
                    self._finished[recipe.digest, build.device_kind.toolchain] = build.outcome
        self._place_all()

    def _outcome_of(self, task: _Task) -> Built | Exception:
        try:
            *_, last = task.stream
            built: Built = fetch(last)
        except MachineError as error:
            return error
        except RayTaskError as error:
            return SearchError(f"a build worker failed: {error.cause!r}")
        except RayError as error:
            self._supply.forget_dead_nodes()
            return Built(failure=Finding(Outcome.LOST, f"the build's worker went away ({type(error).__name__})"))
        return built

    def _place_all(self) -> None:
        full: set[DeviceKind] = set()
        for build, recipe in self._under_way.items():
            if build.device_kind in full or (build.task and not build.task.is_stalled()):
                continue
            reserved, others = self._free_cpus(build.device_kind)
            if not (reserved or others):
                full.add(build.device_kind)
            if build.task and reserved:
                _cancel(build.task)
                build.task = None
            if not build.task and (free := reserved or others):
                ((node, _),) = free.most_common(1)
                task = remote_on(node, build_task, num_cpus=0 if reserved else 1, max_retries=0)
                build.task = _Task(node, bool(reserved), task.remote(recipe))

    def _free_cpus(self, device_kind: DeviceKind) -> tuple[Counter[Node], Counter[Node]]:
        """For each node of this kind, the reserved CPUs and the other CPUs that none of our builds has."""
        reserved, others = Counter[Node](), Counter[Node]()
        for node in dict.fromkeys(worker.node for worker in self._supply.of_kind(device_kind)):
            cpus = sum(worker.reservation.ask.cpus for worker in self._supply.workers if worker.node == node)
            reserved[node] = math.ceil(round(cpus, 2))
            others[node] = node.cores - reserved[node]
        for build in self._under_way:
            if build.task:
                (reserved if build.task.is_on_reserved_cpu else others)[build.task.node] -= 1
        return +reserved, +others


def _cancel(task: _Task) -> None:
    # A process that is interrupted while it imports the task's modules could not be trusted with another build.
    ray.cancel(task.stream, force=not task.stream.next_ready())
