"""The spaces of tiny.cuh, direct.cuh and tiled.cuh."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense import cuda_engines
from tuner.variants.ops.dense.cuda_engines import ENGINES
from tuner.variants.ops.dense.cuda_squares import fits_shared_memory
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_FOLDER, _THREADS, _EDGES = Path(__file__).parent, 256, (8, 32, 64)
_WAVE = 128  # about as many blocks as a large GPU has SMs


def _tiles(shape: Shape, rows: int, columns: int) -> int:
    return shape["batch"] * -(-shape["m"] // rows) * -(-shape["n"] // columns)


def _is_sliced(shape: Shape, rows: int, columns: int, step: int, split_to: int) -> bool:
    """As Cut in parts.cuh decides it."""
    return shape["k"] >= 512 and min(split_to // _tiles(shape, rows, columns), shape["k"] // (2 * step)) > 1


def _largest(shape: Shape) -> int:
    _, m, n, k = shape.sizes
    return max(m * k, k * n, m * n)


def tiny(precision: Precision) -> Family:
    return replace(
        template_family("matmul", precision, _FOLDER / "tiny"),
        instantiation="matmul::tiny<{scalar}, {elements}>",
        parameters={"elements": (512, 2048)},
        constraints=(
            Constraint("a block holds whole matrices", lambda p, shape, target: _largest(shape) <= p["elements"]),
            Constraint("one thread adds a whole sum, so k is at most 64", lambda p, shape, target: shape["k"] <= 64),
        ),
        starting_params=lambda shape, target: ({"elements": 512}, {"elements": 2048}),
        footprint=lambda p, shape: Footprint(1, _THREADS, 3 * p["elements"] * precision.itemsize),
    )


def _direct_footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    rows, columns, size = p["rows"], p["columns"], precision.itemsize
    step = 8 * _THREADS // max(rows, columns)
    shared = (rows + columns) * (step * size + 16) + 20 * _THREADS * size + 32
    return Footprint(1 + _is_sliced(shape, rows, columns, step, p["split_to"]), _THREADS, shared)


def _has_no_needless_edge(p: Params, shape: Shape, target: Target) -> bool:
    return all(p[edge] > 8 or shape[axis] <= 32 for edge, axis in (("rows", "m"), ("columns", "n")))


def _direct_starts(shape: Shape, target: Target) -> Iterator[Params]:
    """The tile that wastes least, and a smaller one if that leaves SMs idle."""
    for largest in (64, 32):
        rows, columns = (next(edge for edge in _EDGES if edge >= min(shape[axis], largest)) for axis in "mn")
        yield {"rows": rows, "columns": columns, "split_to": 4 * _WAVE}
        if _tiles(shape, rows, columns) > 2 * _WAVE:
            return


def direct(precision: Precision) -> Family:
    return replace(
        template_family("matmul", precision, _FOLDER / "direct"),
        instantiation="matmul::direct<{scalar}, {rows}, {columns}, {split_to}>",
        parameters={"rows": _EDGES, "columns": _EDGES, "split_to": (1, 4 * _WAVE)},
        constraints=(
            fits_shared_memory("the panels and the sums", partial(_direct_footprint, precision)),
            Constraint(
                "an edge of 8 reuses too little for a size above 32", _has_no_needless_edge, only_in_search=True
            ),
        ),
        starting_params=_direct_starts,
        footprint=partial(_direct_footprint, precision),
    )


def _tiled_footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    tile, size = p["tile"], precision.itemsize
    shared = max(p["stages"] * p["chunks"] * tile * 256, tile * (tile * size + 16)) + 16 * tile + 128
    return Footprint(2 + _is_sliced(shape, tile, tile, 128, p["split_to"]), _THREADS, shared)


def _pads_little(p: Params, shape: Shape, target: Target) -> bool:
    batch, m, n, k = shape.sizes
    return bool(batch * max(m + n, p["tile"]) * max(k, 32) <= max(4 * batch * (m + n) * k, 1 << 24))


def _tiled_starts(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    """Packing costs a launch and a pass over the operands, which only a product with much reuse earns back."""
    batch, m, n, k = shape.sizes
    if min(m, n, k) < 64 or batch * m * n * k < 1 << 26 or not target.has("async"):
        return
    engine, access = cuda_engines.best_engine(precision, target, "widest"), cuda_engines.best_access(target)
    p = {"engine": engine, "split_tf32": int(ENGINES[engine].is_tf32), "access": access, "split_to": _WAVE}
    for tile in (128, 64) if precision == FLOAT32 and min(m, n) > 64 else (64,):
        yield p | {"tile": tile, "chunks": 1, "stages": 3 + ENGINES[engine].holds_stage}  # two chunks are in flight


def tiled(precision: Precision) -> Family:
    arguments = "{scalar}, {tile}, {chunks}, {stages}, {split_tf32}, " + cuda_engines.TEMPLATES + ", {split_to}"
    # A long run wants more than one chunk in flight, which neither two stages nor a copy through registers can have.
    pipeline: Params = {**cuda_engines.parameters(precision), "stages": (3, 4), "access": ("async", "bulk")}
    tiles = (64, 128) if precision == FLOAT32 else (64,)  # in float64, the sums of a larger one would spill
    return replace(
        template_family("matmul", precision, _FOLDER / "tiled"),
        headers=cuda_engines.HEADERS,
        instantiation=f"matmul::tiled<{arguments}>",
        parameters={"tile": tiles, "chunks": (1, 2), **pipeline, "split_to": (1, _WAVE)},
        constraints=(
            *cuda_engines.CONSTRAINTS,
            fits_shared_memory("the stages", partial(_tiled_footprint, precision)),
            Constraint("padded to whole tiles, the operands would take too much memory", _pads_little),
            Constraint(
                "this engine needs a barrier after each chunk",
                lambda p, shape, target: p["chunks"] == 1 or not ENGINES[p["engine"]].accumulators,
            ),
        ),
        starting_params=partial(_tiled_starts, precision),
        accuracy=cuda_engines.accuracy,
        footprint=partial(_tiled_footprint, precision),
    )
