"""A whole search: refuse what cannot work, tune each shape on each kind of device, publish once."""

import contextlib
import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

import torch

from tuner.search.cluster.ray_session import session
from tuner.search.errors import SearchError
from tuner.search.gains import Gains
from tuner.search.request import Progress, Report, Request
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.build.toolchain import compiler_for, find_ninja
from tuner.variants.errors import InputError, OpFileWarning
from tuner.variants.load.devices import Device, Gpu, open_device
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

if TYPE_CHECKING:
    from tuner.search.cluster.pool import Pool


def search(request: Request, progress: Progress | None = None) -> Report:
    if request.ray_address is None:
        require_fit_here(request.op, request.shapes, request.device_type or Device)
    Releases(request.store).current()  # a table that cannot be merged with is refused now, not in an hour
    TrialLog(request.store).create()
    with devices(request.device_type, request.threads, request.ray_address, progress) as pool:
        return search_on(pool, request, progress or Progress())


def device_type_of(name: str, ray_address: str | None) -> type[Device] | None:
    """On a cluster, the devices are not this machine's, and `auto` waits until it is joined."""
    return {"auto": None, "cpu": Device, "cuda": Gpu}[name] if ray_address else type(open_device(name))


def require_fit_here(op: Op, shapes: Collection[Shape], device_type: type[Device]) -> None:
    """Refuses a shape that is too big, or a missing compiler, before Ray starts."""
    opened = (
        [device_type(index) for index in range(device_type.gpus())] if issubclass(device_type, Gpu) else [device_type()]
    )
    for device in opened:
        require_fit(op, shapes, device.name, device.memory())
    _rehearse(op, shapes)
    for device in opened:
        compiler_for(device.target)
    find_ninja()


def _rehearse(op: Op, shapes: Collection[Shape]) -> None:
    """Raises a mistake that shows at every shape. One that shows at only some will cost only those."""
    mistakes = []
    for shape in shapes:
        try:
            with warnings.catch_warnings(action="ignore", category=OpFileWarning):  # a worker will give them
                op.gate.rehearse(shape)
            return
        except InputError as error:
            mistakes.append(error)
    if mistakes:
        raise mistakes[0]


@contextlib.contextmanager
def devices(
    device_type: type[Device] | None, threads: int | None, address: str | None = None, progress: Progress | None = None
) -> Iterator["Pool"]:
    """Ray, with a worker on every device of the type."""
    with session(device_type.gpus() if device_type else 0, address):
        import ray  # only now: see embedded.py

        from tuner.search.cluster.pool import Pool

        device_type = device_type or (Gpu if ray.cluster_resources().get("GPU") else Device)
        yield Pool(
            device_type, threads or (torch.get_num_threads() if address is None else None), progress or Progress()
        )


def search_on(pool: "Pool", request: Request, progress: Progress) -> Report:
    """A shape's failure costs only that shape, and is raised if none succeeds. The machine's stops the search."""
    rigs = pool.rigs()
    for rig in rigs:
        require_fit(request.op, request.shapes, rig.fingerprint.name, rig.memory)
    gains = Gains(request.store, repr((request.trials, request.budget_s, request.sampler, request.seed)))
    results, failures = [], []
    with gains.published_if_cut_off(progress):
        for shape, rig in itertools.product(request.shapes, rigs):
            try:
                results.append(gains.tune(pool, request, shape, rig, progress))
            except (InputError, SearchError) as error:
                failures.append((f"{shape} on {rig.fingerprint.name}", error))
        release = gains.publish(progress)
    if failures and not results:
        raise failures[0][1]
    return Report(results, release, [f"{where}: {error}" for where, error in failures])


def require_fit(op: Op, shapes: Iterable[Shape], name: str, memory: int) -> None:
    for shape in shapes:
        if op.costs.memory(shape) > memory:
            raise InputError(
                f"shape {shape} is too big: checking it needs {op.costs.memory(shape) / 2**30:,.1f} GiB of memory, "
                f"and {name} has {memory / 2**30:,.1f} GiB"
            )
