"""Starts Ray or joins a cluster, and gets a search its first devices. This module does not import Ray until then."""

import contextlib
import os
import re
from collections.abc import Iterator

from tuner.formatting import count
from tuner.measure.cores import on_spare_cores
from tuner.variants.errors import MachineError
from tuner.variants.load.devices import Device
from tuner.variants.load.host_limits import default_threads, thread_advice, usable_cores
from tuner.workers.errors import WorkError
from tuner.workers.pool import Pool
from tuner.workers.progress import Progress
from tuner.workers.ray.asking import ClusterLimits
from tuner.workers.ray.session import session

_TIMED_OUT = re.compile(r"(Ray|a device worker) did not (start|grant).*(timed? ?out|within|deadline)", re.I | re.S)


@contextlib.contextmanager
def ray_pool(
    device_type: type[Device] | None,
    threads: int | None,
    address: str | None = None,
    progress: Progress | None = None,
    limits: ClusterLimits | None = None,
) -> Iterator[Pool]:
    """Starts Ray, or joins the cluster at `address`. Only for a cluster may the type of device be left open."""
    progress, limits = progress or Progress(), limits or ClusterLimits()
    if address is None:
        if not threads and device_type is Device and (advice := thread_advice()):
            progress.warn(advice)
        device_type, threads = device_type or Device, threads or default_threads()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(session(device_type.gpu_count() if device_type else 0, address))
            from tuner.workers.ray.cluster import ClusterPool
            from tuner.workers.ray.pool import RayPool

            pool = (ClusterPool if address else RayPool)(device_type, threads, limits, progress)
            stack.callback(pool.close)
            pool.start()
        except (MachineError, WorkError) as error:
            if not _TIMED_OUT.match(str(error)):
                raise
            # Ray gives its processes a fixed time to start, and its messages then blame its own parts.
            load = f"its load is {os.getloadavg()[0]:.1f} on {count(usable_cores(), 'core')}"
            advice = f"The machine may be too busy ({load}): run the command again when it is quieter"
            raise type(error)(f"{str(error).rstrip('. ')}. {advice}") from error
        if pool.on_gpus:  # the sampler works while GPUs are timed, so it keeps off the cores that time them
            stack.enter_context(on_spare_cores())
        yield pool
