"""The search spaces of the shared CPU routines, which several ops' families are built from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

PACKED_FROM_BYTES = 1 << 19  # two smaller matrices fit in the L2 cache, so packing them gains nothing
NO_PREFETCH, INTO_L2, INTO_L1 = PREFETCHES = (0, 1, 2)  # as in tuner/cpu/memory.h
Starts = Callable[[Shape, Target], Iterable[Params]]


def vector_fits(precision: Precision) -> Constraint:
    return Constraint("the CPU has no vector so wide", lambda p, shape, target: p["lanes"] <= precision.lanes(target))


def filled_lanes(precision: Precision, target: Target, length: int) -> list[int]:
    """The widths of the CPU's vectors that so many numbers fill, in ascending order, or else the narrowest."""
    narrowest, *wider = precision.lane_counts
    return [narrowest, *(lanes for lanes in wider if lanes <= min(precision.lanes(target), length))]


def microtile_fits(rows: str, columns: str) -> Constraint:
    """Takes the names of the parameters that size the microtile of tuner/cpu/microkernel.h."""
    return Constraint(
        "the tile and its operands need more vector registers than the CPU has",
        lambda p, shape, target: (p[rows] + 1) * p[columns] + 1 <= target.registers,
    )


def interleaved(op: str, precision: Precision, folder: Path, kernel: str, starts: Starts, limit: Constraint) -> Family:
    """A family on tuner/cpu/lane_tiles.h. `kernel` is its type, up to the arguments that all such families have."""
    return replace(
        template_family(op, precision, folder / "interleaved.hpp"),
        instantiation=kernel + ", {lanes}, {rows}, {columns}, {prefetch}>",
        parameters={"lanes": precision.lane_counts, "rows": (2, 4, 6), "columns": (2, 3, 4), "prefetch": PREFETCHES},
        constraints=(limit, vector_fits(precision), microtile_fits("rows", "columns")),
        starting_params=starts,
        problems_at_once=lambda p: p["lanes"],
    )


def lane_tile_starting_params(precision: Precision, target: Target, batch: int) -> Iterator[Params]:
    """Yields the widest vectors that the batch fills, and then vectors half as wide, which need half the cache."""
    filled = [lanes for lanes in precision.lane_counts if lanes <= min(precision.lanes(target), batch)]
    for lanes in reversed(filled[-2:]):
        for prefetch in (INTO_L1, INTO_L2):
            yield {"lanes": lanes, "rows": 4, "columns": 4 if target.registers == 32 else 3, "prefetch": prefetch}


def packed(op: str, precision: Precision, folder: Path, kernel: str, starts: Starts, *limits: Constraint) -> Family:
    """A family on tuner/cpu/panel.h and triangle.h. `kernel` is as in `interleaved`."""
    tile = {"lanes": precision.lane_counts, "vectors": (1, 2, 3, 4), "rows": (4, 6, 8, 12)}
    narrow_vectors = Constraint(
        "a narrower vector than the CPU's is only for panels of one or two vectors",
        lambda p, shape, target: p["lanes"] == precision.lanes(target) or p["vectors"] <= 2,
    )
    return replace(
        template_family(op, precision, folder / "packed.hpp"),
        instantiation=kernel + ", {lanes}, {vectors}, {rows}, {packs}, {prefetch}>",
        parameters={**tile, "packs": (0, 1), "prefetch": PREFETCHES},
        constraints=(vector_fits(precision), narrow_vectors, microtile_fits("rows", "vectors"), *limits),
        starting_params=starts,
    )


def panel_starting_params(precision: Precision, target: Target, batch: int, n: int, columns: int) -> Iterator[Params]:
    """Yields the tiles that fill the registers, and then the second tile with other values of `packs` or `prefetch`."""
    lanes, is_large = precision.lanes(target), precision.itemsize * n * n >= PACKED_FROM_BYTES
    memory = {
        "packs": int(is_large and columns > lanes),
        "prefetch": INTO_L1 if batch > 1 and not is_large else NO_PREFETCH,
    }
    if columns < lanes:
        lanes = next(count for count in precision.lane_counts if count >= columns)
    most_vectors = max(-(-columns // lanes), 4 // lanes)  # no narrower than the shortest strip
    sizes = [(3, 8), (2, 8), (4, 4), (4, 6)] if target.registers == 32 else [(2, 4), (3, 4)]
    tiles = [{"lanes": lanes, "vectors": min(vectors, most_vectors), "rows": rows} for vectors, rows in sizes]
    yield from ({**tile, **memory} for tile in tiles)
    yield {**tiles[1], **memory, "packs": 1 - memory["packs"]}
    if batch > 1:
        yield from ({**tiles[1], **memory, "prefetch": other} for other in PREFETCHES if other != memory["prefetch"])
