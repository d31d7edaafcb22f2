"""Decides which devices to ask Ray for, and how long to wait for them.

A request that Ray cannot grant makes an autoscaler add a node. So a search asks for one device for each shape whether
or not one is free. It asks for more, which only spread a shape's trials, when they are free already.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tuner.workers.ray.nodes import Node

MOST_UNMET = 8  # an autoscaler is shown no more requests than this at a time
LONGEST_WAIT_WITHOUT_BUDGET_S = 900.0  # enough for an autoscaler to start a machine and fetch its image
LEAST_WAIT_S = 5.0  # Ray needs a moment to grant even a free device, however small the budget is


class ClusterLimits(NamedTuple):
    max_devices: int | None = None  # the most that the search holds at one time
    budget_s: float | None = None  # a search's budget for one shape, which is also the longest that it waits
    deadline: float = math.inf  # by `time.monotonic`, for a run with one budget for all of its shapes
    needs_compiler: bool = True  # Triton brings its own

    def end_of_wait(self, start: float) -> float:
        """When a search gives up if it has had no device since `start`."""
        end = self.deadline if self.deadline < math.inf else start + (self.budget_s or LONGEST_WAIT_WITHOUT_BUDGET_S)
        return max(end, start + LEAST_WAIT_S)


class Demand(NamedTuple):
    """A number of devices."""

    needed: float  # one for each shape that is waiting or under way
    useful: float  # as many as those shapes could keep busy


class Ask(NamedTuple):
    """A request for one device, which is a GPU or the cores of a node."""

    cpus: float
    gpus: int
    avoided: frozenset[str]  # the ids of the nodes that may not grant it


class Situation(NamedTuple):
    nodes: Collection["Node"]
    free: Mapping[str, float]  # the CPU and GPU that no job holds, in the whole cluster
    held: Sequence[tuple["Node", Ask]]  # each device's node, and the request that it granted
    avoided: frozenset[str]  # nodes whose devices the search has no use for
    lacking: Demand  # beyond those that are held
    room: float  # under the cap


def gpu_asks(now: Situation) -> list[Ask]:
    """Each GPU comes with a CPU to time it and to build on, or with a part of one if a node has too few."""
    cpus = min([1.0, *(math.floor(100 * node.cores / node.gpus) / 100 for node in now.nodes if node.gpus)])
    ask = Ask(cpus, 1, now.avoided)
    return [ask] * _count(now, _free_for(ask, now))


def cpu_asks(now: Situation, threads: int | None) -> list[Ask]:
    """A node is one device, so there is one request at a time for each size of node that is not held yet."""
    taken = now.avoided | {node.id for node, _ in now.held}
    sizes = {node.id: cores_timed(node, threads) for node in now.nodes if node.id not in taken}
    asks = [Ask(size, 0, taken | {each for each in sizes if sizes[each] != size}) for size in sorted({*sizes.values()})]
    if not asks:  # only a node that is yet to come can grant this
        asks = [Ask(now.held[0][1].cpus if now.held else threads or 1, 0, taken)]
    return [ask for ask in asks if _count(now, _free_for(ask, now))]


def cores_timed(node: "Node", threads: int | None) -> int:
    """The CPUs that a search must hold to time kernels on the node's own cores."""
    return min(threads or node.cores, node.cores)


def _count(now: Situation, free: float) -> int:
    return int(max(min(now.room, max(min(now.lacking.needed, MOST_UNMET), min(now.lacking.useful, free))), 0))


def _free_for(ask: Ask, now: Situation) -> float:
    """How many such requests fit. Ray gives only totals, so whatever we do not hold of an avoided node is taken off."""
    avoided = [node for node in now.nodes if node.id in ask.avoided]
    ours = [granted for node, granted in now.held if node.id in ask.avoided]
    cpus = now.free.get("CPU", 0) - sum(node.cores for node in avoided) + sum(each.cpus for each in ours)
    gpus = now.free.get("GPU", 0) - sum(node.gpus for node in avoided) + sum(each.gpus for each in ours)
    return min(round(cpus / ask.cpus, 2), gpus if ask.gpus else math.inf)
