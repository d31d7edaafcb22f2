"""Adds up the table's rows and the programs' recorded time for each op."""

import statistics
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from tuner.service.pages.charts import grouped
from tuner.store.table import Row
from tuner.store.uploads import Total


class OpTotal:
    def __init__(self, op: str, dtype: str, rows: Sequence[Row], uses: Sequence[Total]) -> None:
        self.op, self.dtype, self.rows, self.speedup = op, dtype, len(rows), mean_speedup(rows)
        self.recorded_us = sum(use.time_us for use in uses)
        self.served_us = sum(use.time_us for use in uses if use.match in ("exact", "nearest"))  # when they were called
        self.in_range_us = _time_in_range(rows, uses)  # of a row now


def op_totals(rows: Iterable[Row], recorded: Iterable[Total]) -> list[OpTotal]:
    """The op with the most recorded time comes first."""
    rows_of, uses_of = grouped(rows, attrgetter("op", "dtype")), grouped(recorded, attrgetter("op", "dtype"))
    totals = [OpTotal(op[0], op[1], rows_of.get(op, ()), uses_of.get(op, ())) for op in sorted({*rows_of, *uses_of})]
    return sorted(totals, key=lambda total: -total.recorded_us)


def mean_speedup(rows: Sequence[Row]) -> float | None:
    return statistics.geometric_mean([row.baseline_us / row.time_us for row in rows]) if rows else None


def _time_in_range(rows: Sequence[Row], uses: Sequence[Total]) -> float:
    """An axis that a shape or a range leaves out has the size 1. A use that names no device counts for any."""
    if not rows or not uses:
        return 0
    shapes = [use.shape for use in uses]
    sizes = {axis: np.array([shape.get(axis, 1) for shape in shapes]) for axis in set[str]().union(*shapes)}
    devices = np.array([use.device.partition(":")[0] for use in uses])
    on_device = {device: (devices == device) | (devices == "") for device in {row.device for row in rows}}
    covered = np.zeros(len(uses), bool)
    for row in rows:
        inside = on_device[row.device].copy()
        for axis in {*sizes, *row.shape}:
            least, greatest = row.serves.get(axis, (1, 1))[:2]
            inside &= (least <= sizes.get(axis, 1)) & (sizes.get(axis, 1) <= greatest)
        covered |= inside
    return float(np.array([use.time_us for use in uses])[covered].sum())
