"""A whole search: refuse what cannot work, tune each shape on each kind of device, and publish once."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tuner.formatting import count
from tuner.measure.preflight import require_fit, require_fit_here
from tuner.search.errors import SearchError
from tuner.search.planning.planner import Named, Planner
from tuner.search.planning.ranges import RangePlan
from tuner.search.request import Progress, Report, Request
from tuner.search.winners import Winners
from tuner.search.work import Work
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.errors import MachineError
from tuner.variants.load.devices import Device, Gpu, open_device
from tuner.variants.load.host_limits import default_threads, thread_advice, usable_cores
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange
from tuner.workers.ray_session import session
from tuner.workers.terms import Terms

if TYPE_CHECKING:
    from tuner.workers.pool import Pool

_TIMED_OUT = re.compile(r"(Ray|a device worker) did not (start|grant).*(timed? ?out|within|deadline)", re.I | re.S)


def search(request: Request, progress: Progress | None = None) -> Report:
    shapes = first_shapes(request.op, request.shapes)
    if request.ray_address is None:
        require_fit_here(request.op, shapes, request.device_type or Device)
    Releases(request.store).current()  # if the table cannot be read, the search fails now and not when it publishes
    TrialLog(request.store).create()
    terms = Terms(request.max_devices, request.budget_s)
    with open_pool(request.device_type, request.threads, request.ray_address, progress, terms) as pool:
        return search_on(pool, request, progress or Progress())


def first_shapes(op: Op, wanted: Iterable[Shape | ShapeRange]) -> list[Shape]:
    """The shapes that are sure to be tuned. It raises InputError for a range that the op's rows cannot cover."""
    return [
        shape
        for each in wanted
        for shape in (RangePlan(op, each).first_shapes if isinstance(each, ShapeRange) else [each])
    ]


def device_type_of(name: str, ray_address: str | None) -> type[Device] | None:
    """Reads `auto`, `cpu` or `cuda`. On a cluster `auto` gives None, as its devices are unknown until it is joined."""
    if ray_address:
        return {"auto": None, "cpu": Device, "cuda": Gpu}[name]
    return type(open_device(name))


def require_cluster(address: str) -> None:
    """Raises what joining the cluster would raise."""
    with session(0, address):
        pass


@contextlib.contextmanager
def open_pool(
    device_type: type[Device] | None,
    threads: int | None,
    address: str | None = None,
    progress: Progress | None = None,
    terms: Terms | None = None,
) -> Iterator["Pool"]:
    """Starts Ray, or joins the cluster at `address`, and waits for the first devices of the type."""
    with contextlib.ExitStack() as stack:
        with _advice_on_time_outs():
            stack.enter_context(session(device_type.gpu_count() if device_type else 0, address))
        from tuner.workers.pool import Pool  # only inside the session: see cluster/ray_session.py

        if not threads and address is None:
            threads = default_threads()
            if progress and device_type is Device and (advice := thread_advice()):
                progress.warn(advice)
        with _advice_on_time_outs():
            pool = Pool(device_type, threads, progress or Progress(), terms, shared=address is not None)
        with pool.out_of_the_way():
            yield pool


@contextlib.contextmanager
def _advice_on_time_outs() -> Iterator[None]:
    """Ray gives its processes a fixed time to start, and its messages then blame its own parts."""
    try:
        yield
    except (MachineError, SearchError) as error:
        if not _TIMED_OUT.match(str(error)):
            raise
        load = f"its load is {os.getloadavg()[0]:.1f} on {count(usable_cores(), 'core')}"
        advice = f"The machine may be too busy ({load}): run the command again when it is quieter"
        raise type(error)(f"{str(error).rstrip('. ')}. {advice}") from error


def search_on(pool: "Pool", request: Request, progress: Progress) -> Report:
    """If a shape fails, the others go on, and its error is raised only if all fail. A MachineError stops them all."""
    shapes = first_shapes(request.op, request.shapes)
    for device_kind in pool.device_kinds():
        require_fit(request.op, shapes, device_kind.fingerprint.name, device_kind.memory)
    winners = Winners(request.store, repr((request.trials, request.budget_s, request.sampler, request.seed)))
    work, named = Work(winners, progress), [Named(request.op, each) for each in request.shapes]
    with winners.published_if_cut_off(progress):
        work.run(pool, lambda kind: Planner(kind, request.accuracy, (), named), request)
        release = winners.publish(progress)
    if work.failed and not (work.results or work.undecided or winners.withdrawn):
        raise work.failed[0].error
    # A shape is skipped if it is too big for a kind of device that came later.
    errors = [f"{task.shape} on {device_name}: {why}" for task, device_name, why in (*work.failed, *work.skipped)]
    results = [result for _, result in work.results]
    return Report(results, release, errors, pool.closing_remarks(), work.undecided, winners.withdrawn)
