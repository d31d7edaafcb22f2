"""Gives an export a column for each axis, so that its rows can be sorted and plotted by size."""

import json
from collections.abc import Collection, Iterable


def axis_columns(shapes: Iterable[str], taken: Collection[str]) -> dict[str, list[int | None]]:
    """Each shape is JSON. A column has its axis's name, with `axis.` in front if that name is `taken`."""
    sizes = [json.loads(shape) for shape in shapes]
    axes = dict.fromkeys(axis for each in sizes for axis in each)
    return {f"axis.{axis}" if axis in taken else axis: [each.get(axis) for each in sizes] for axis in axes}
