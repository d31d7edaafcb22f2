"""What a night works on, and each shape's share of it."""

import glob
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tuner.search.device_kind import DeviceKind
from tuner.search.shapes import gather, uses_in
from tuner.service.config import Config
from tuner.store.errors import FileError
from tuner.store.table import Row
from tuner.store.uploads import Uploads
from tuner.variants.errors import InputError
from tuner.variants.spec.shape import Shape

EVEN_SHARE = 0.25  # of the night goes equally to listed and stale shapes; the rest follows recorded time
MOST_RECORDED = 200  # shapes in one night, on one kind of device


@dataclass(frozen=True)
class Demand:
    listed: list[Shape]
    recorded: list[tuple[Shape, str, float]]  # with the device, if known, and microseconds spent


@dataclass(frozen=True)
class Task:
    shape: Shape
    weight: float
    why: str


def demand_of(config: Config, store: Path, remark: Callable[[str], object]) -> Demand:
    op = config.op
    recorded = []
    for shape, device, time_us in Uploads(store).time_spent(op.name, op.precision.name):
        try:
            recorded.append((Shape.of(op.axes, json.loads(shape)), device, time_us))
        except InputError as error:
            remark(f"passed over the uploaded shape {shape}: {error}")
    for pattern in config.workloads:
        paths = [pattern] if pattern.is_file() else sorted(map(Path, glob.glob(str(pattern))))  # noqa: PTH207
        if not paths:
            remark(f"no workload matches {pattern}")
        for path in paths:
            try:
                recorded += uses_in(op, path, remark)
            except (FileError, InputError) as error:  # programs write these, and one must not cost the night
                remark(f"passed over {error}")
    return Demand(gather(op, config.shapes, config.shape_files, config.suites, remark), recorded)


def plan(config: Config, demand: Demand, rig: DeviceKind, rows: Iterable[Row]) -> list[Task]:
    """Stale incumbents come first, since they are in use. Then the most time spent."""
    spent: dict[Shape, float] = defaultdict(float)
    for shape, device, time_us in demand.recorded:
        if device.partition(":")[0] in ("", rig.fingerprint.kind):
            spent[shape] += max(time_us, 1)
    spent = dict(sorted(spent.items(), key=lambda item: -item[1])[:MOST_RECORDED])
    stale = {
        Shape.of(config.op.axes, json.loads(row.shape)): why for row in rows if (why := _staleness(config, rig, row))
    }
    even, total = dict.fromkeys(demand.listed, "listed") | stale, sum(spent.values())
    tasks = [
        Task(
            shape,
            (EVEN_SHARE / len(even) if shape in even else 0)
            + ((1 - EVEN_SHARE) * spent[shape] / total if shape in spent else 0),
            even.get(shape, "recorded"),
        )
        for shape in spent | even
    ]
    return sorted(tasks, key=lambda task: (task.shape not in stale, -task.weight))


def _staleness(config: Config, rig: DeviceKind, row: Row) -> str | None:
    op, device = config.op, rig.fingerprint
    if (
        row.key[2:] != (op.precision.name, config.accuracy, device.kind, device.name, device.threads)
        or row.op != op.name
    ):
        return None
    if row.driver != device.driver:
        return "the driver changed"
    try:
        toolchain, source_hash = rig.provenance(op.variant(row.variant))
    except InputError:
        return "the source changed"
    if toolchain != row.toolchain:
        return "the compiler changed" if row.binary else "torch changed"
    return "the source changed" if source_hash != row.source_hash else None
