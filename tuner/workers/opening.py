"""Gets a search its first devices."""

import math
import time
from typing import NamedTuple

from tuner.search.request import Progress
from tuner.variants.errors import InputError, MachineError
from tuner.variants.load.devices import Device, Gpu
from tuner.workers.asking import Demand
from tuner.workers.nodes import has_had_gpus, living_nodes
from tuner.workers.shortage import Shortage
from tuner.workers.supply import START_LIMIT_S, Supply
from tuner.workers.terms import Terms

_EMBEDDED_POLL_S, _CLUSTER_POLL_S = 0.05, 0.25
_CPUS_INSTEAD = (
    "the cluster has no GPU now, so its CPUs are tuned; if an autoscaler can add GPUs, set the device to cuda"
)


class Opened(NamedTuple):
    supply: Supply
    waited_s: float  # for the first grant
    remarks: list[str]


def open_embedded(device_type: type[Device] | None, threads: int | None, terms: Terms, progress: Progress) -> Opened:
    """Nobody else uses the search's own Ray, so this takes every device up to the cap, and they are held to the end."""
    supply = Supply(device_type or (Gpu if has_had_gpus() else Device), threads, terms, shared=False)
    present = sum(node.gpus if supply.on_gpus else 1 for node in supply.candidates(living_nodes()))
    if not present:
        raise InputError(f"Ray has no node with a CPU{' and a GPU' if supply.on_gpus else ''} to work on")
    devices, start = min(present, terms.room(0)), time.monotonic()
    while len(supply.workers) < devices:
        if not supply.starting and time.monotonic() > start + START_LIMIT_S:
            raise MachineError(f"Ray did not grant this machine's devices within {START_LIMIT_S} s")
        supply.ask(Demand(devices, devices))
        time.sleep(_EMBEDDED_POLL_S)
        supply.take_up(progress)
    return Opened(supply, 0, [])


def open_cluster(device_type: type[Device] | None, threads: int | None, terms: Terms, progress: Progress) -> Opened:
    """Takes every device that is free, up to the cap, since a device's kind is known only once a worker runs on it.

    With no `device_type`, it asks for GPUs, unless the cluster has CPUs and has never had a GPU.
    """
    supply, remarks = Supply(device_type or Gpu, threads, terms, shared=True), []
    advice = "" if device_type else "; to tune CPUs, set the device to cpu"
    shortage = Shortage("GPU" if supply.on_gpus else "CPU node", supply, terms, advice)
    while supply.starting or not supply.workers:
        if device_type is None and living_nodes() and not has_had_gpus():
            supply.stop_asking()
            device_type, supply = Device, Supply(Device, threads, terms, shared=True)
            shortage.change_to("CPU node", supply)
            remarks.append(_CPUS_INSTEAD)
            progress.warn(_CPUS_INSTEAD)
        supply.ask(Demand(1, math.inf))
        time.sleep(_CLUSTER_POLL_S)
        supply.take_up(progress)
        if not supply.workers:
            shortage.go_on(progress)
    return Opened(supply, shortage.seconds, remarks)
