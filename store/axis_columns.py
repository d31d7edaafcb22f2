"""Gives an export a column for each axis, so that its rows can be sorted and plotted by size."""

from collections.abc import Collection, Mapping, Sequence


def axis_columns(shapes: Sequence[Mapping[str, int]], taken: Collection[str]) -> dict[str, list[int | None]]:
    """A column has its axis's name, with `axis.` in front if that name is `taken`."""
    axes = dict.fromkeys(axis for each in shapes for axis in each)
    return {f"axis.{axis}" if axis in taken else axis: [each.get(axis) for each in shapes] for axis in axes}
