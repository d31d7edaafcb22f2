"""Chooses the shapes that a nightly run tunes, and each shape's share of the budget."""

import glob
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tuner.search.device_kind import DeviceKind
from tuner.search.shapes import gather, uses_in
from tuner.service.config import Config
from tuner.store.errors import FileError
from tuner.store.shape_lists import Remark
from tuner.store.table import Key, Row
from tuner.store.uploads import Uploads
from tuner.variants.errors import InputError
from tuner.variants.load.archive import has_op_file
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

# This part of the budget is divided equally among listed and stale shapes. The rest follows the recorded time.
EVEN_SHARE = 0.25
MOST_RECORDED = 200  # recorded shapes that one night tunes on one kind of device


@dataclass(frozen=True)
class Demand:
    """The shapes that are wanted for the configured op and dtype."""

    listed: list[Shape]  # named by the configuration
    recorded: list[tuple[Shape, str, float]]  # called by programs: the shape, its device or "", and microseconds spent


@dataclass(frozen=True)
class Task:
    """One shape to tune."""

    op: Op
    shape: Shape
    weight: float  # its share of the budget, relative to the other tasks
    why: str  # "listed", "recorded", or what has changed since its row was tuned


def demand_of(config: Config, store: Path, remark: Remark) -> Demand:
    """A mistake in the listed shapes raises. Programs write the recorded ones, so a bad one only causes a remark."""
    op = config.op
    recorded = []
    for shape, device, time_us in Uploads(store).time_spent(op.name, op.precision.name):
        try:
            recorded.append((Shape.of(op.axes, json.loads(shape)), device, time_us))
        except InputError as error:
            remark(f"ignored the uploaded shape {shape}: {error}")
    for pattern in config.workloads:
        paths = [pattern] if pattern.is_file() else sorted(map(Path, glob.glob(str(pattern))))  # noqa: PTH207
        if not paths:
            remark(f"no workload matches {pattern}")
        for path in paths:
            try:
                recorded += uses_in(op, path, remark)
            except (FileError, InputError) as error:
                remark(f"ignored {error}")
    return Demand(gather(op, config.shapes, config.shape_files, config.suites, remark), recorded)


def belongs_to(op: Op, row: Row) -> bool:
    """A name and a dtype are not enough, because a user's op may have the same name as a built-in op."""
    return (row.op, row.dtype) == (op.name, op.precision.name) and has_op_file(row.binary) != op.is_built_in


def plan(config: Config, demand: Demand, device_kind: DeviceKind, rows: Iterable[Row]) -> list[Task]:
    """Orders the tasks for one kind of device.

    A published row is stale if the software has changed since it was tuned. Stale rows come first, because programs
    are using them. The other tasks follow by weight.
    """
    op, device = config.op, device_kind.fingerprint
    stale: dict[Shape, str] = {}
    taken: set[Shape] = set()  # these have a row of another op with the same name, which must not be replaced
    for row in rows:
        key = Key(op.name, row.shape, op.precision.name, config.accuracy, device.kind, device.name, device.threads)
        if row.key != key:
            continue
        try:
            shape = Shape.of(op.axes, json.loads(row.shape))
        except InputError:  # the row has the axes of another op, or of an earlier version of the op file
            continue
        if not belongs_to(op, row):
            taken.add(shape)
        elif change := _what_changed(op, device_kind, row):
            stale[shape] = change

    time_shares = _time_shares([use for use in demand.recorded if use[0] not in taken], device.kind)
    reasons = dict.fromkeys(demand.listed, "listed") | stale
    tasks = []
    for shape in time_shares | reasons:
        weight = (1 - EVEN_SHARE) * time_shares.get(shape, 0)
        if shape in reasons:
            weight += EVEN_SHARE / len(reasons)
        tasks.append(Task(op, shape, weight, reasons.get(shape, "recorded")))
    return sorted(tasks, key=lambda task: (task.shape not in stale, -task.weight))


def _time_shares(recorded: Iterable[tuple[Shape, str, float]], device_type: str) -> dict[Shape, float]:
    """The costliest shapes on this type of device, each with its share of their total time."""
    spent: dict[Shape, float] = defaultdict(float)
    for shape, device, time_us in recorded:
        if device.partition(":")[0] in ("", device_type):
            spent[shape] += max(time_us, 1)
    costliest = sorted(spent, key=lambda shape: -spent[shape])[:MOST_RECORDED]
    total = sum(spent[shape] for shape in costliest)
    return {shape: spent[shape] / total for shape in costliest}


def _what_changed(op: Op, device_kind: DeviceKind, row: Row) -> str | None:
    if row.driver != device_kind.fingerprint.driver:
        return "the driver changed"
    try:
        toolchain, source_hash = device_kind.provenance(op.variant(row.variant))
    except InputError:  # the variant no longer exists
        return "the source changed"
    if toolchain != row.toolchain:
        return "the compiler changed" if row.binary else "torch changed"
    return "the source changed" if source_hash != row.source_hash else None
