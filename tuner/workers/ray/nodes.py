"""The nodes of the Ray cluster, and how to run something on one of them."""

import asyncio
import time
from typing import Any, NamedTuple, TypeVar

import ray
from ray.exceptions import OutOfMemoryError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.variants.errors import InputError, MachineError
from tuner.workers.errors import WorkError
from tuner.workers.tasks import LONGEST_WAIT_S

R = TypeVar("R")
_GPU_MODEL = "ray.io/accelerator-type"  # a label that Ray gives to each node where it finds a GPU


class Node(NamedTuple):
    id: str
    cores: int  # this and `gpus` count all that the node has, whoever holds them
    gpus: int = 0
    host: str = ""
    gpu_model: str = ""  # Ray's name for it, such as H100, if Ray knows it


def living_nodes() -> dict[str, Node]:
    """The nodes that can be given work, by id. A node with no CPU cannot."""
    nodes = (
        Node(
            node["NodeID"],
            int(node["Resources"].get("CPU", 0)),
            int(node["Resources"].get("GPU", 0)),
            node["NodeManagerHostname"],
            node["Labels"].get(_GPU_MODEL, ""),
        )
        for node in ray.nodes()
        if node["Alive"]
    )
    return {node.id: node for node in nodes if node.cores}


def has_had_gpus() -> bool:
    """Nodes that have left count too, because an autoscaler that removed them can bring them back.

    Ray forgets such a node's resources, but keeps its labels.
    """
    return any(node["Resources"].get("GPU") or _GPU_MODEL in node["Labels"] for node in ray.nodes())


def remote_on(node: Node, function_or_class: Any, **options: Any) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node.id, soft=False)
    return ray.remote(function_or_class).options(scheduling_strategy=strategy, **options)


def fetch(ticket: "ray.ObjectRef[R]") -> R:
    """Like `ray.get` for a result that is due, but a task's error is raised as one of ours."""
    try:
        return ray.get(ticket, timeout=None if is_ready(ticket) else 0)
    except OutOfMemoryError as error:
        cause = str(error).partition("\n")[0]
        raise MachineError(f"a node is short of memory, which another program may have taken: {cause}") from None
    except RayTaskError as error:
        for own in (InputError, MachineError, WorkError):
            if isinstance(error.cause, own):
                raise own(str(error.cause)) from None
        raise WorkError(f"a worker failed: {error.cause!r}") from error


def is_ready(ticket: "ray.ObjectRef[Any]", seconds: float = 0) -> bool:
    return bool(ray.wait([ticket], timeout=seconds)[0])


async def becomes_ready(ticket: "ray.ObjectRef[Any]", seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (ready := await asyncio.to_thread(is_ready, ticket, LONGEST_WAIT_S)) and time.monotonic() < deadline:
        pass
    return ready
