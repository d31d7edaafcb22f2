"""The search spaces of the shared CPU routines, which several ops' families are built from."""

from collections.abc import Iterator, Mapping

from tuner.variants.spec.family import Constraint, Params, Value
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.targets import Target

_PACKED_FROM_BYTES = 1 << 19  # two smaller matrices fit in the L2 cache, so packing them gains nothing
NO_PREFETCH, INTO_L2, INTO_L1 = PREFETCHES = (0, 1, 2)  # as in tuner/cpu/memory.h


def vector_fits(precision: Precision) -> Constraint:
    return Constraint("the CPU has no vector so wide", lambda p, shape, target: p["lanes"] <= precision.lanes(target))


def lane_tile_parameters(precision: Precision) -> Mapping[str, tuple[Value, ...]]:
    """The parameters of the routines in tuner/cpu/lane_tiles.h."""
    return {"lanes": precision.lane_counts, "rows": (2, 4, 6), "columns": (2, 3, 4), "prefetch": PREFETCHES}


def lane_tile_constraints(precision: Precision) -> tuple[Constraint, ...]:
    return vector_fits(precision), Constraint(
        "the tile and its operands need more vector registers than the CPU has",
        lambda p, shape, target: (p["rows"] + 1) * p["columns"] + 1 <= target.registers,
    )


def lane_tile_starting_params(precision: Precision, target: Target, batch: int) -> Iterator[Params]:
    """Yields the widest vectors that the batch fills, and then vectors half as wide, which need half the cache."""
    filled = [lanes for lanes in precision.lane_counts if lanes <= min(precision.lanes(target), batch)]
    for lanes in reversed(filled[-2:]):
        for prefetch in (INTO_L1, INTO_L2):
            yield {"lanes": lanes, "rows": 4, "columns": 4 if target.registers == 32 else 3, "prefetch": prefetch}


def panel_parameters(precision: Precision) -> Mapping[str, tuple[Value, ...]]:
    """The parameters of the routines in tuner/cpu/panel.h and triangle.h."""
    tile: dict[str, tuple[Value, ...]] = {
        "lanes": precision.lane_counts,
        "vectors": (1, 2, 3, 4),
        "rows": (4, 6, 8, 12),
    }
    return {**tile, "packs": (0, 1), "prefetch": PREFETCHES}


def panel_constraints(precision: Precision) -> tuple[Constraint, ...]:
    return (
        vector_fits(precision),
        Constraint(
            "a narrower vector than the CPU's is only for panels of one or two vectors",
            lambda p, shape, target: p["lanes"] == precision.lanes(target) or p["vectors"] <= 2,
        ),
        Constraint(
            "the tile and its operands need more vector registers than the CPU has",
            lambda p, shape, target: p["vectors"] * (p["rows"] + 1) + 1 <= target.registers,
        ),
    )


def panel_starting_params(precision: Precision, target: Target, batch: int, n: int, columns: int) -> Iterator[Params]:
    """Yields the tiles that fill the registers, and then the second tile with other values of `packs` or `prefetch`."""
    lanes, is_large = precision.lanes(target), precision.itemsize * n * n >= _PACKED_FROM_BYTES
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
