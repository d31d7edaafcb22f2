"""The nodes of the Ray cluster, and how to run something on one of them."""

from typing import Any, NamedTuple, TypeVar

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.variants.errors import MachineError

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


def fetch(ticket: "ray.ObjectRef[R]", timeout_s: float | None = None) -> R:
    """Like `ray.get`, but a fault of the machine is raised as a MachineError."""
    try:
        return ray.get(ticket, timeout=timeout_s)
    except OutOfMemoryError as error:
        cause = str(error).partition("\n")[0]
        raise MachineError(f"a node is short of memory, which another program may have taken: {cause}") from None
    except RayTaskError as error:
        if isinstance(error.cause, MachineError):
            raise MachineError(str(error.cause)) from None
        raise


def is_ready(ticket: "ray.ObjectRef[Any]") -> bool:
    return bool(ray.wait([ticket], timeout=0)[0])


def is_descendant(pid: int) -> bool:
    try:
        return psutil.Process() in psutil.Process(pid).parents()
    except (psutil.Error, ValueError):  # it has ended, or is on another machine or in another container
        return False
