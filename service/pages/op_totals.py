"""Adds up the table's rows and the programs' recorded time for each op."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.store.table import Row
from tuner.store.uploads import Total


@dataclass(frozen=True)
class OpTotal:
    op: str
    dtype: str
    rows: int
    speedup: float | None  # the geometric mean over its rows
    recorded_us: float
    served_us: float  # the part of that time in calls that a row served when they were made
    in_range_us: float  # the part at shapes that are within the range of a row now


def op_totals(rows: Iterable[Row], recorded: Iterable[Total]) -> list[OpTotal]:
    """The op with the most recorded time comes first."""
    rows_of: dict[tuple[str, str], list[Row]] = defaultdict(list)
    uses_of: dict[tuple[str, str], list[Total]] = defaultdict(list)
    for row in rows:
        rows_of[row.op, row.dtype].append(row)
    for use in recorded:
        uses_of[use.op, use.dtype].append(use)
    totals = [_total(*op, rows_of[op], uses_of[op]) for op in sorted({*rows_of, *uses_of})]
    return sorted(totals, key=lambda total: -total.recorded_us)


def mean_speedup(rows: Sequence[Row]) -> float | None:
    return statistics.geometric_mean([row.baseline_us / row.time_us for row in rows]) if rows else None


def _total(op: str, dtype: str, rows: Sequence[Row], uses: Sequence[Total]) -> OpTotal:
    recorded_us = sum(use.time_us for use in uses)
    served_us = sum(use.time_us for use in uses if use.match in ("exact", "nearest"))
    return OpTotal(op, dtype, len(rows), mean_speedup(rows), recorded_us, served_us, _time_in_range(rows, uses))


def _time_in_range(rows: Sequence[Row], uses: Sequence[Total]) -> float:
    """An axis that a shape or a range leaves out has the size 1. A use that names no device counts for any."""
    if not rows or not uses:
        return 0
    shapes = json.loads(f"[{','.join(use.shape for use in uses)}]")
    sizes = {axis: np.array([shape.get(axis, 1) for shape in shapes]) for axis in set[str]().union(*shapes)}
    devices = np.array([use.device.partition(":")[0] for use in uses])
    on_device = {device: (devices == device) | (devices == "") for device in {row.device for row in rows}}
    covered = np.zeros(len(uses), bool)
    for row in rows:
        ranges, tuned, inside = json.loads(row.serves), json.loads(row.shape), on_device[row.device].copy()
        for axis in {*sizes, *tuned}:
            least, greatest = ranges.get(axis, (1, 1))[:2]
            inside &= (least <= sizes.get(axis, 1)) & (sizes.get(axis, 1) <= greatest)
        covered |= inside
    return float(np.array([use.time_us for use in uses])[covered].sum())
