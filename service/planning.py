"""Gathers what a night is to tune: listed, recorded and undecided shapes, and stale rows."""

import glob
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.search.planning.planner import Named, Planner, TimeSpent, undecided_shapes
from tuner.search.planning.shapes import MOST_SHAPES, TOO_MANY, gather, rows_in
from tuner.search.run import first_shapes
from tuner.service.config import Config
from tuner.store.errors import FileError
from tuner.store.shape_lists import Listed, Remark
from tuner.store.table import Row
from tuner.store.uploads import Total, Uploads
from tuner.variants.errors import InputError
from tuner.variants.load.archive import has_op_file
from tuner.variants.ops.catalog import may_be_shared
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.workers.device_kind import DeviceKind


@dataclass(frozen=True)
class Agenda:
    listed: list[Named]  # named by the configuration
    recorded: list[tuple[TimeSpent, str]]  # called by programs, each with its device or ""
    saved: list[Total] = field(default_factory=list)  # those of them that are from saved workloads, for the pages


def agenda_of(config: Config, store: Path, remark: Remark) -> Agenda:
    """A mistake in the listed shapes raises. Programs write the recorded ones, so a bad one only causes a remark."""
    listed, recorded, saved = _listed(config, remark), list(_uploaded(config, store, remark)), []
    for op, shape, row in _saved(config, remark):
        recorded.append((TimeSpent(op, shape, row.time_us), row.device))
        saved.append(Total(op.name, op.precision.name, row.device, shape.key, row.match, row.time_us))
    return Agenda(listed, recorded, saved)


def belongs_to(op: Op, row: Row) -> bool:
    """A name and a dtype are not enough, because a user's op may have the same name as a built-in op."""
    return (row.op, row.dtype) == (op.name, op.precision.name) and has_op_file(row.binary) != op.is_built_in


def plan(config: Config, agenda: Agenda, store: Path, device_kind: DeviceKind, rows: Sequence[Row]) -> Planner:
    """A published row is stale if the software has changed since it was tuned."""
    device, stale = device_kind.fingerprint, []
    taken: set[tuple[Op, Shape]] = set()  # these have a row of another op of the same name, which must not be replaced
    for op in config.tuned_ops:
        for row in rows:
            if row.key != device_kind.key(op, row.shape, config.accuracy):
                continue
            try:
                shape = Shape.of(op.axes, row.shape)
            except InputError:  # the row has the axes of another op, or of an earlier version of the op file
                continue
            if not belongs_to(op, row):
                taken.add((op, shape))
            elif change := _what_changed(op, device_kind, row):
                stale.append(Named(op, shape, change))
    recorded = [
        spent
        for spent, where in agenda.recorded
        if where.partition(":")[0] in ("", device.kind) and (spent.op, spent.shape) not in taken
    ]
    named = [*agenda.listed, *stale, *undecided_shapes(config.tuned_ops, device_kind, config.accuracy, store, rows)]
    return Planner(device_kind, config.accuracy, rows, named, recorded)


def _listed(config: Config, remark: Remark) -> list[Named]:
    """Those of `shapes` and `suites`, and then those of the files, by time spent."""
    typed = [Named(config.op, each) for each in gather(config.op, config.shapes, (), config.suites, remark)]
    times_us = dict.fromkeys(typed, math.inf)
    for path in config.shape_files:
        has_rows = False
        for op, wanted, row in rows_in(path, config.tuned_ops, config.op, remark, on_others=remark):
            first_shapes(op, [wanted])  # refuses a range that rows cannot cover
            has_rows, named = True, Named(op, wanted)
            times_us[named] = times_us.get(named, 0) + row.time_us
            if len(times_us) > MOST_SHAPES:
                raise InputError(f"{path}, line {row.line}: {TOO_MANY}")
        if not has_rows:
            raise InputError(f"{path}: none of its rows is of an op and dtype that this configuration tunes")
    return sorted(times_us, key=lambda named: -times_us[named])


def _uploaded(config: Config, store: Path, remark: Remark) -> Iterator[tuple[TimeSpent, str]]:
    for op, use in itertools.product(config.tuned_ops, Uploads(store).totals()):
        try:
            if (use.op, use.dtype) == (op.name, op.precision.name):
                yield TimeSpent(op, Shape.of(op.axes, use.shape), use.time_us), use.device
        except InputError as error:
            if not may_be_shared(op.name):  # or else it has the axes of the other op of that name
                remark(f"ignored the uploaded shape {use.shape.text} of {op.name}: {error}")


def _saved(config: Config, remark: Remark) -> Iterator[tuple[Op, Shape, Listed]]:
    for pattern in config.workloads:
        paths = [pattern] if pattern.is_file() else sorted(map(Path, glob.glob(str(pattern))))  # noqa: PTH207
        if not paths:
            remark(f"no workload matches {pattern}")
        for path in paths:
            try:
                for op, wanted, row in list(rows_in(path, config.tuned_ops, config.op, remark)):  # all or none
                    if isinstance(wanted, Shape):
                        yield op, wanted, row
                    else:
                        remark(f"ignored {path}, line {row.line}: a range belongs in shapes or shape_files")
            except (FileError, InputError) as error:
                remark(f"ignored {error}")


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
