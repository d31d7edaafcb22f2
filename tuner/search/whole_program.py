"""Tunes where a recorded program spends its time, and estimates what the whole program will gain."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.measure.limits import Limit
from tuner.program.recording import Recording
from tuner.runtime.expected_gain import expected_gain
from tuner.runtime.lookup import Lookup
from tuner.search.planning.planner import RECORDED, Named, Planner, TimeSpent, undecided_shapes
from tuner.search.request import Report, Settings
from tuner.search.run import Plan, tune
from tuner.store.releases import Releases
from tuner.store.shape_lists import Remark
from tuner.store.table import Row
from tuner.variants.errors import InputError
from tuner.variants.load.devices import open_device
from tuner.variants.load.launches import PREFIX
from tuner.variants.ops.custom.launch_op import LaunchOp
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.workers.device_kind import DeviceKind
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress

NEGLIGIBLE_SHARE = 0.0003  # a group of shapes is not tuned for a saving below this share of the program's time
NEAR_PEAK = 0.85  # a product that already runs at this share of the machine's peak rate is left alone
_LEAST_INTENSITY = 8  # flops for each byte. Memory bounds a product with fewer, so it needs no measure of the peak.
# What `tuner run` costs before the command starts, and in it, by benchmarks.overhead. A recording pays the second too.
_LAUNCHING_US, _LOADING_US = 70_000, 100_000
_NOTHING_PAYS = (
    f"no shape is expected to save {NEGLIGIBLE_SHARE:.2%} of the command's time, beyond what the table saves already; "
    "to tune one all the same, search that shape"
)
_NOTHING_TUNABLE = "none of the recorded calls can be tuned; the warnings give the cause and the remedy for each op"
_NO_ROW = "it has no row yet"  # such a key goes first, so that each run gets further than the last

Where = tuple[str, int | None]  # a type of device, with the thread count if it is the CPU


class TunableUse(NamedTuple):
    spent: TimeSpent
    calls: int
    match: str  # how its calls were served while they were recorded


class Estimate(NamedTuple):
    """The speed-up over torch alone."""

    whole: float  # of the command under `tuner run`, which is what `tuner compare` measures
    after_start_up: float


def tune_program(
    recording: Recording,
    own_ops: Sequence[Op],
    settings: Settings,
    progress: Progress,
    launched: Sequence[LaunchOp] = (),
) -> tuple[Report, Estimate]:
    """Tunes on each device and at each thread count that the program used, and also returns `estimate_speedup`."""
    uses, releases = tunable_uses(recording, own_ops, progress.warn), Releases(settings.store)
    old_rows, negligible_us, report = releases.current().rows, NEGLIGIBLE_SHARE * recording.seconds * 1e6, Report()
    device_kinds: dict[Where, list[DeviceKind]] = defaultdict(list)

    def planner(where: Where, device_kind: DeviceKind, rows: Sequence[Row]) -> Planner:
        device_kinds[where].append(device_kind)
        return _plan(settings.store, rows, tunable[where], negligible_us, device_kind)

    def has_headroom(where: Where, use: TunableUse) -> bool:
        op, shape, time_us = use.spent
        flops = op.costs.flops(shape) if op.binding.is_product and time_us > negligible_us else 0
        is_dense = flops and flops >= _LEAST_INTENSITY * op.costs.traffic(shape)
        return not is_dense or 1e6 * use.calls * flops < NEAR_PEAK * peak_rate(op, *where, progress) * time_us

    tunable = {where: [use.spent for use in uses[where] if has_headroom(where, use)] for where in uses}
    plans = [Plan(*where, partial(planner, where), sum(each.time_us for each in tunable[where])) for where in uses]
    # The cheapest go first, so that the time that they leave goes to the costliest.
    plans = sorted((plan for plan in plans if plan.weight > negligible_us), key=lambda plan: plan.weight)
    tune([*_replays(launched, recording, plans), *plans], settings, progress, report)
    placed = []
    for where, kinds in device_kinds.items():
        kind, remark = _like_this_machine(kinds, where[0]) if settings.ray_address else (kinds[0], None)
        placed += [(kind, use) for use in uses[where]]
        if remark:
            report.remarks.append(remark)
            progress.warn(remark)
    if not (report.results or report.errors or report.undecided or report.skipped):
        report.remarks.append(_NOTHING_PAYS if uses else _NOTHING_TUNABLE)
    return report, estimate_speedup(recording, placed, old_rows, releases.current().rows)


def _replays(launched: Sequence[LaunchOp], recording: Recording, others: Sequence[Plan]) -> list[Plan]:
    """Every key is tuned, however little time it takes, because Triton would otherwise tune it in every run."""
    times_us = defaultdict[tuple[str, str, str], float](float)
    for use in recording.uses:
        times_us[use.op, use.dtype, use.shape] += use.time_us
    spent = {op: TimeSpent(op, op.shape, times_us[op.name, op.precision.name, str(op.shape)]) for op in launched}

    def planner(device_kind: DeviceKind, rows: Sequence[Row]) -> Planner:
        ops = [op for op in launched if op.saved and op.saved.device_name == device_kind.fingerprint.name]
        served = {
            op
            for op in ops
            for row in rows
            if (row.op, row.shape) == (op.name, op.shape.key) and op.accepts(row.binary)
        }
        named = [Named(op, op.shape, _NO_ROW if served and op not in served else RECORDED) for op in ops]
        return Planner(device_kind, "strict", rows, named, [spent[op] for op in ops])

    weight = max(sum(each.time_us for each in spent.values()), sum(plan.weight for plan in others), 1)
    devices = sorted({op.saved.device for op in launched if op.saved})
    return [Plan(device, None, planner, weight, replays_launches=True) for device in devices]


@cache
def peak_rate(op: Op, device: str, threads: int | None, progress: Progress) -> float:
    """In flops a second, on the machine where the program ran. It is infinite if that is too busy to tell."""
    experiment = Experiment(op, Shape.of(op.axes, dict.fromkeys(op.axes, 1)), "strict")
    with local_pool([open_device(device)], threads, progress) as pool:
        with Lease(pool, pool.device_kinds()[0], experiment) as lease:
            limit = pool.complete(lease.run(Evaluator.limit))
        return limit.flops_per_s if isinstance(limit, Limit) else math.inf


def _plan(
    store: Path, rows: Sequence[Row], recorded: Sequence[TimeSpent], negligible_us: float, device_kind: DeviceKind
) -> Planner:
    """A shape that was left undecided is tuned again if its row would cover a recorded shape."""
    named = [
        again
        for again in undecided_shapes(dict.fromkeys(each.op for each in recorded), device_kind, "strict", store, rows)
        if isinstance(at := again.wanted, Shape)
        and any(op is again.op and op.costs.would_cover(at, shape) for op, shape, _ in recorded)
    ]
    return Planner(device_kind, "strict", rows, named, recorded, negligible_us)


def _like_this_machine(tuned: Sequence[DeviceKind], device_name: str) -> tuple[DeviceKind, str | None]:
    """The kind of a cluster's device that the estimate is for, and a remark if the program ran on none of them."""
    here, there = open_device(device_name).name, tuned[0].fingerprint.name
    if alike := [kind for kind in tuned if kind.fingerprint.name == here]:
        return alike[0], None
    remark = f"the command ran on {here}, but the cluster granted {there}: the rows and the estimate are for that"
    return tuned[0], remark


def estimate_speedup(
    recording: Recording,
    uses: Iterable[tuple[DeviceKind, TunableUse]],
    old_rows: Iterable[Row],
    new_rows: Iterable[Row],
) -> Estimate:
    """For a command that was recorded with the old rows, once it has the new ones.

    A call often takes longer in a program than in a race, because of cold caches and fresh memory. Our kernels pay for
    those too, so a call is taken to save no more time than it did in the race, and no greater share.
    """
    old_table, new_table = Lookup(old_rows, "strict"), Lookup(new_rows, "strict")
    total_us, saved_us = recording.seconds * 1e6, 0.0
    for device_kind, use in uses:
        raced_us, saved_share = _in_a_race(old_table, device_kind, use)
        already_saved_us = 0 if use.match == "fallback" else raced_us * saved_share
        total_us += already_saved_us
        raced_us, saved_share = _in_a_race(new_table, device_kind, use)
        saved_us += min(raced_us, use.spent.time_us + already_saved_us) * saved_share
    start_up_us = max(recording.start_up_s * 1e6 - _LOADING_US, 0)
    with_table_us = start_up_us + _LAUNCHING_US + _LOADING_US + total_us - saved_us
    return Estimate((start_up_us + total_us) / with_table_us, total_us / (total_us - saved_us))


def tunable_uses(recording: Recording, own_ops: Sequence[Op], warn: Remark) -> dict[Where, list[TunableUse]]:
    ops = {(op.name, op.precision.name, op.is_built_in): op for op in (*OPS, *own_ops)}
    uses: dict[Where, list[TunableUse]] = defaultdict(list)
    left_out = set()
    for use in (use for use in recording.uses if not use.op.startswith(PREFIX)):
        op, device_type = ops.get((use.op, use.dtype, use.is_built_in)), use.device.partition(":")[0]
        if device_type not in ("cpu", "cuda") or (op is None and use.is_built_in):
            left_out.add(f"{use.op} in {use.dtype} on {device_type} is not tuned, because it has no kernels")
        elif op is None:
            left_out.add(f"{use.op} in {use.dtype} is not tuned: give its op file with --op")
        else:
            try:
                tunable = TunableUse(TimeSpent(op, Shape.parse(op.axes, use.shape), use.time_us), use.calls, use.match)
                uses[device_type, use.threads if device_type == "cpu" else None].append(tunable)
            except InputError as error:  # the op's file has changed since it was published
                left_out.add(f"{use.op} is not tuned: {error}")
    for reason in sorted(left_out):
        warn(reason)
    return uses


def _in_a_race(table: Lookup, device_kind: DeviceKind, use: TunableUse) -> tuple[float, float]:
    """By the race of the row that serves these calls: their time on torch, and the share of it that the row saves."""
    op, shape, _ = use.spent
    for row, tuned_at, _, is_exact, why_unusable in device_kind.covering(table, op, shape):
        if why_unusable:
            continue
        if row.variant == op.baseline_variant.id:
            break
        speedup = row.baseline_us / row.time_us
        if not is_exact:
            speedup = expected_gain(op, row, tuned_at, shape, device_kind.fingerprint.threads)
        return use.calls * row.baseline_us * op.costs.flops(shape) / op.costs.flops(tuned_at), 1 - 1 / speedup
    return 0, 0
