"""The one path from plans to studies to a release, which `tuner search`, `tuner tune` and a night all take."""

import contextlib
import importlib
import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tuner.measure.preflight import one_of_each_kind, require_fit, require_fit_here
from tuner.search.planning.planner import Named, Planner
from tuner.search.planning.ranges import RangePlan
from tuner.search.request import Report, Request, Settings
from tuner.search.scheduler import MakePlanner, Scheduler
from tuner.search.winners import Winners
from tuner.store.errors import StoreError
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import BuildError, InputError, MachineError
from tuner.variants.load.devices import Device, Gpu, open_device
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange
from tuner.workers.errors import WorkError
from tuner.workers.local import local_pool
from tuner.workers.pool import Pool
from tuner.workers.progress import Progress
from tuner.workers.ray.asking import ClusterLimits
from tuner.workers.ray.opening import ray_pool

_EARLY_BUILDS = 2  # about as many as one core finishes before the first device is ready


class Plan(NamedTuple):
    """What to tune on one type of device."""

    device: str  # auto, cpu or cuda
    threads: int | None
    planner: MakePlanner
    weight: float = 1  # the plans share the run's total time in proportion to these
    replays_launches: bool = False  # if so, it stays on this machine, as the program's arguments do


def tune(
    plans: Sequence[Plan], settings: Settings, progress: Progress, report: Report, pool: Pool | None = None
) -> None:
    """Works through the plans in turn, and publishes the winners as one release, even if it is cut off.

    If a shape fails, the others go on. Each plan opens a pool on Ray, and a fault of its devices ends only that plan.
    A caller that gives the `pool` gets such a fault as an exception.
    """
    end = time.monotonic() + (settings.total_s or math.inf)
    prepare_store(settings)
    winners = Winners(settings, report)
    scheduler = Scheduler(settings, winners, progress, report)
    try:
        for position, plan in enumerate(plans):
            share = plan.weight / sum(each.weight for each in plans[position:])
            deadline = time.monotonic() + share * (end - time.monotonic())
            limits = ClusterLimits(settings.max_devices, settings.budget_s, deadline, not plan.replays_launches)
            try:
                with contextlib.ExitStack() as stack:
                    opened = pool or stack.enter_context(_pool_for(plan, settings.ray_address, progress, limits))
                    opened.complete(scheduler.run(opened, plan.planner, deadline))
                    report.remarks += opened.closing_remarks()
            except (BuildError, InputError, MachineError, WorkError) as error:
                if pool:
                    raise
                report.errors.append(f"on {plan.device}: {error}")
    except BaseException:
        try:
            if (release := winners.publish(progress)) is not None:
                progress.warn(f"the shapes that had finished are in release {release}")
        except StoreError as error:
            progress.warn(f"the shapes that had finished will be published by the next run: {error}")
        raise
    winners.publish(progress)
    winners.forget_finished()


def _pool_for(
    plan: Plan, address: str | None, progress: Progress, limits: ClusterLimits
) -> contextlib.AbstractContextManager[Pool]:
    if address and plan.replays_launches:  # a process that has joined a cluster cannot keep its own Ray on loopback
        devices = one_of_each_kind(type(open_device(plan.device)))
        return local_pool(devices[: limits.max_devices], plan.threads, progress)
    return ray_pool(device_type_of(plan.device, address), plan.threads, address, progress, limits)


def search(request: Request, progress: Progress) -> Report:
    """Refuses what cannot work before it starts Ray."""
    shapes = first_shapes(request.op, request.shapes)
    if request.ray_address is None:
        require_fit_here(request.op, shapes, request.device_type or Device)
    prepare_store(request)
    limits = ClusterLimits(request.max_devices, request.budget_s)
    with ThreadPoolExecutor(1) as meanwhile:
        if request.ray_address is None and request.device_type in (None, Device) and request.op.is_built_in:
            meanwhile.submit(_head_start, request.op, shapes[0], min(request.trials or _EARLY_BUILDS, _EARLY_BUILDS))
        with ray_pool(request.device_type, request.threads, request.ray_address, progress, limits) as pool:
            meanwhile.shutdown()
            return search_on(pool, request, progress)


def _head_start(op: Op, shape: Shape, builds: int) -> None:
    """Fills the cache with the first builds while Ray starts, on one core. Any fault recurs in the search itself."""
    target = Device().target
    for variant in op.starting_variants(shape, target)[:builds]:
        build(recipe_for(variant, target))
    importlib.import_module("tuner.search.exploration")


def search_on(pool: Pool, request: Request, progress: Progress) -> Report:
    """A shape's error is raised only if nothing at all came of the search."""
    shapes, report = first_shapes(request.op, request.shapes), Report()
    for device_kind in pool.device_kinds():
        require_fit(request.op, shapes, device_kind.fingerprint.name, device_kind.memory)
    named = [Named(request.op, each) for each in request.shapes]
    plan = Plan("auto", None, lambda kind, rows: Planner(kind, request.accuracy, rows, named))
    tune([plan], request, progress, report, pool)
    if report.failed and not (report.results or report.undecided or report.withdrawn):
        raise report.failed[0][1]
    # A shape is skipped if it is too big for a kind of device that came later.
    unfinished = (*(each for each, _ in report.failed), *report.skipped)
    report.errors = [f"{each.shape} on {each.device_name}: {each.why}" for each in unfinished]
    return report


def prepare_store(settings: Settings) -> None:
    """If the table cannot be read, a run must fail at its start and not when it publishes."""
    Releases(settings.store).current()
    TrialLog(settings.store).create()


def first_shapes(op: Op, wanted: Iterable[Shape | ShapeRange]) -> list[Shape]:
    """The shapes that are sure to be tuned. It raises InputError for a range that the op's rows cannot cover."""
    lists = (RangePlan(op, each).first_shapes if isinstance(each, ShapeRange) else [each] for each in wanted)
    return [shape for shapes in lists for shape in shapes]


def device_type_of(name: str, ray_address: str | None) -> type[Device] | None:
    """Reads `auto`, `cpu` or `cuda`. On a cluster `auto` gives None, as its devices are unknown until it is joined."""
    if ray_address:
        return {"auto": None, "cpu": Device, "cuda": Gpu}[name]
    return type(open_device(name))
