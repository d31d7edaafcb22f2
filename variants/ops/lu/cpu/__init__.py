"""The spaces of the templates in this folder, which take one matrix at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.variants.ops.dense import cpu_spaces
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.ops.triangular import cpu as triangular
from tuner.variants.spec.family import Constraint, Family, Params, Value
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_HERE = Path(__file__).parent
LARGEST_BLOCKED = (1 << 15) - 1  # n: a row's number has 15 bits in leaf.hpp
WIDEST_PANEL = 96  # columns
LARGEST_UNPACKED = 100  # n
_SYSTEMS = "lu::Systems<{scalar}>"
_TILES = {32: (3, 4), 16: (2, 3)}  # the vectors across the tiles that fill so many registers
_TILE_COUNTS = (1, 2, 4)  # across a panel
_SOLVERS: dict[str, tuple[Value, ...]] = {"solve": ("streaming", "in_place", "packed"), "inv": ("in_place", "packed")}


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    if op != "lu_solve":
        return (_blocked(op, precision),)
    streaming, packed = (make(op, precision, _SYSTEMS) for make in (triangular.streaming, triangular.packed))
    several = Constraint(
        "a panel is for several right-hand sides", lambda p, shape, target: shape["k"] > 1, only_in_search=True
    )
    return tuple(
        replace(
            family,
            template=_HERE / "given_factors.hpp",
            instantiation="lu::GivenFactors<{scalar}, " + family.instantiation + ">",
        )
        for family in (streaming, replace(packed, constraints=(*packed.constraints, several)))
    )


def _blocked(op: str, precision: Precision) -> Family:
    solver = {"solver": _SOLVERS[op]} if op in _SOLVERS else {}
    last = ", lu::Solver::{solver}>" if solver else ">"
    return replace(
        template_family(op, precision, _HERE / "blocked.hpp"),
        instantiation="lu::Blocked<{scalar}, lu::Op::" + op + ", {lanes}, {vectors}, {tiles}" + last,
        parameters={"lanes": precision.lane_counts, "vectors": (2, 3, 4), "tiles": _TILE_COUNTS, **solver},
        constraints=(
            Constraint(f"n is at most {LARGEST_BLOCKED}", lambda p, shape, target: shape["n"] <= LARGEST_BLOCKED),
            cpu_spaces.vector_fits(precision),
            Constraint(
                "the tile must fill the CPU's vector registers",
                lambda p, shape, target: p["vectors"] in _TILES[target.registers],
            ),
            Constraint(
                "a narrower vector than the CPU's is only for panels of one tile of three vectors",
                lambda p, shape, target: p["lanes"] == precision.lanes(target) or (p["vectors"], p["tiles"]) == (3, 1),
            ),
            Constraint(
                f"a square of a panel wider than {WIDEST_PANEL} columns does not stay in the L1 cache",
                lambda p, shape, target: p["lanes"] * p["vectors"] * p["tiles"] <= WIDEST_PANEL,
            ),
            Constraint(
                "a panel half as wide would hold the whole matrix",
                lambda p, shape, target: p["tiles"] in _useful_tiles(p["lanes"] * p["vectors"], shape["n"]),
                only_in_search=True,
            ),
            Constraint(
                f"packing the triangles gains nothing up to n = {LARGEST_UNPACKED}",
                lambda p, shape, target: p.get("solver") != "packed" or shape["n"] > LARGEST_UNPACKED,
                only_in_search=True,
            ),
        ),
        starting_params=lambda shape, target: (
            {**panel, **solving}
            for solving in _starting_solvers(op, precision, shape)
            for panel in _starting_panels(precision, shape, target)
        ),
    )


def _useful_tiles(tile_width: int, n: int) -> list[int]:
    return [tiles for tiles in _TILE_COUNTS if tiles // 2 * tile_width < n]


def _starting_panels(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    """Yields each tile in a panel of up to 64 columns and in one of another width, and narrow vectors for a small n."""
    lanes, n = precision.lanes(target), shape["n"]
    if n <= 12 and shape["batch"] >= 16:  # a matrix to a lane is several times as fast
        return
    if n > lanes // 2:
        for vectors in _TILES[target.registers]:
            usual = max(tiles for tiles in _useful_tiles(lanes * vectors, n) if lanes * vectors * tiles <= 64)
            for tiles in (usual, min(2 * usual, max(_TILE_COUNTS)) if n > 512 else max(usual // 2, 1)):
                yield {"lanes": lanes, "vectors": vectors, "tiles": tiles}
    if n < 2 * lanes:
        yield {"lanes": cpu_spaces.filled_lanes(precision, target, min(n, lanes // 2))[-1], "vectors": 3, "tiles": 1}


def _starting_solvers(op: str, precision: Precision, shape: Shape) -> Iterator[Params]:
    k = shape.get("k", shape["n"])
    if op == "lu_factor":
        yield {}
    if op == "solve" and k <= 3:
        yield {"solver": "streaming"}
    if op == "inv" or (op == "solve" and k > 1):
        is_large = precision.itemsize * shape["n"] ** 2 >= cpu_spaces.PACKED_FROM_BYTES
        yield {"solver": "packed" if is_large and k > 16 else "in_place"}
