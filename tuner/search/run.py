"""A whole search: refuse what cannot work, tune each shape on each kind of device, and publish once."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from tuner.measure.preflight import require_fit, require_fit_here
from tuner.search.cluster.ray_session import session
from tuner.search.errors import SearchError
from tuner.search.request import Progress, Report, Request
from tuner.search.winners import Winners
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, Gpu, open_device

if TYPE_CHECKING:
    from tuner.search.cluster.pool import Pool


def search(request: Request, progress: Progress | None = None) -> Report:
    if request.ray_address is None:
        require_fit_here(request.op, request.shapes, request.device_type or Device)
    Releases(request.store).current()  # if the table cannot be read, the search fails now and not when it publishes
    TrialLog(request.store).create()
    with open_pool(request.device_type, request.threads, request.ray_address, progress) as pool:
        return search_on(pool, request, progress or Progress())


def device_type_of(name: str, ray_address: str | None) -> type[Device] | None:
    """Reads `auto`, `cpu` or `cuda`. On a cluster `auto` gives None, as its devices are unknown until it is joined."""
    if ray_address:
        return {"auto": None, "cpu": Device, "cuda": Gpu}[name]
    return type(open_device(name))


@contextlib.contextmanager
def open_pool(
    device_type: type[Device] | None, threads: int | None, address: str | None = None, progress: Progress | None = None
) -> Iterator["Pool"]:
    """Starts Ray, or joins the cluster at `address`, and puts a device worker on every device of the type."""
    with session(device_type.gpu_count() if device_type else 0, address):
        import ray  # only inside the session: see cluster/ray_session.py

        from tuner.search.cluster.pool import Pool

        if device_type is None:
            device_type = Gpu if ray.cluster_resources().get("GPU") else Device
        if not threads and address is None:
            threads = torch.get_num_threads()
        yield Pool(device_type, threads, progress or Progress())


def search_on(pool: "Pool", request: Request, progress: Progress) -> Report:
    """If a shape fails, the others go on, and its error is raised only if all fail. A MachineError stops them all."""
    device_kinds = pool.device_kinds()
    for device_kind in device_kinds:
        require_fit(request.op, request.shapes, device_kind.fingerprint.name, device_kind.memory)
    winners = Winners(request.store, repr((request.trials, request.budget_s, request.sampler, request.seed)))
    results, failures = [], []
    with winners.published_if_cut_off(progress):
        for shape, device_kind in itertools.product(request.shapes, device_kinds):
            try:
                results.append(winners.tune(pool, request, shape, device_kind, progress))
            except (InputError, SearchError) as error:
                failures.append((f"{shape} on {device_kind.fingerprint.name}", error))
        release = winners.publish(progress)
    if failures and not results:
        raise failures[0][1]
    return Report(results, release, [f"{where}: {error}" for where, error in failures])
