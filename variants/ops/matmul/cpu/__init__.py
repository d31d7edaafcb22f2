"""The spaces of the four CPU templates. Each derives the width of its tile from `rows` and the target's registers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense.cpu_spaces import INTO_L1, NO_PREFETCH
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_HERE = Path(__file__).parent
DEEPEST_TINY, LARGEST_SMALL, FEW = 8, 128, 32  # as in tiny.hpp, small.hpp and dots.hpp
_TILE_FITS = Constraint(
    "a tile of 8 rows needs 32 vector registers", lambda p, shape, target: p["rows"] < 8 or target.registers == 32
)


def families(precision: Precision) -> tuple[Family, ...]:
    return _tiny(precision), _small(precision), _direct(precision), _packed(precision)


def _is_tiny(precision: Precision, params: Params, shape: Shape, target: Target) -> bool:
    _, m, n, k = shape.sizes
    return k <= DEEPEST_TINY and max(m * k, k * n, m * n) <= 2 * precision.lanes(target)


def _tiny(precision: Precision) -> Family:
    return replace(
        template_family("matmul", precision, _HERE / "tiny.hpp"),
        instantiation="matmul::Tiny<{scalar}>",
        constraints=(
            Constraint("shuffling by indices needs AVX2", lambda p, shape, target: target.vector_bytes >= 32),
            Constraint(f"a matrix must fit in two vectors, with k up to {DEEPEST_TINY}", partial(_is_tiny, precision)),
        ),
        starting_params=lambda shape, target: [{}],
    )


def _small(precision: Precision) -> Family:
    heights = (1, 3, 4, 5, 6, 8)

    def cycles(rows: int, shape: Shape, target: Target) -> float:
        """Twice those of one step of k. Ragged tiles cost as much as whole ones, and few sums wait for each other."""
        vectors = -(-shape["n"] // precision.lanes(target))
        panels = -(-vectors // max(min(4, (target.registers - 1) // (rows + 1)), 1))
        width = -(-vectors // panels)
        return panels * -(-shape["m"] // rows) * (max(rows * width, rows + width, 4) + 1)

    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        if min(shape["m"], shape["n"]) <= 2 and shape["m"] * shape["n"] >= 16 and shape["k"] >= FEW:
            return  # one layout of a matrix times a vector needs the dot products of `direct`
        fitting = (rows for rows in heights if _TILE_FITS.holds({"rows": rows}, shape, target))
        best, second, *_ = sorted(fitting, key=lambda rows: cycles(rows, shape, target))
        yield {"rows": best, "prefetch": NO_PREFETCH}
        if not _is_tiny(precision, {}, shape, target):
            yield {"rows": second, "prefetch": NO_PREFETCH}
            yield {"rows": best, "prefetch": INTO_L1}

    return replace(
        template_family("matmul", precision, _HERE / "small.hpp"),
        instantiation="matmul::Small<{scalar}, {rows}, {prefetch}>",
        parameters={"rows": heights, "prefetch": (NO_PREFETCH, INTO_L1)},
        constraints=(
            _TILE_FITS,
            Constraint(
                f"a product without blocks is for n and k up to {LARGEST_SMALL}",
                lambda p, shape, target: max(shape["n"], shape["k"]) <= LARGEST_SMALL,
            ),
            Constraint(
                "prefetching the next matrix is for a batch whose matrices are not tiny",
                lambda p, shape, target: not p["prefetch"] or (shape["batch"] > 1 and shape["n"] * shape["k"] > 64),
                only_in_search=True,
            ),
        ),
        starting_params=starting_params,
    )


def _direct(precision: Precision) -> Family:
    def has_useful_streams(params: Params, shape: Shape, target: Target) -> bool:
        few, many = sorted((shape["m"], shape["n"]))
        return params["streams"] == 16 or (few <= FEW and many * precision.itemsize >= 1024)

    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        tall = 8 if target.registers == 32 else 4
        if min(shape["m"], shape["n"]) <= 2:
            yield from ({"rows": 2, "streams": streams} for streams in (16, 8))
        if not _is_tiny(precision, {}, shape, target):
            yield from ({"rows": rows, "streams": streams} for rows, streams in ((tall, 16), (tall, 32), (6, 16)))

    return replace(
        template_family("matmul", precision, _HERE / "direct.hpp"),
        instantiation="matmul::Direct<{scalar}, {rows}, {streams}>",
        parameters={"rows": (2, 4, 6, 8), "streams": (8, 16, 32)},
        constraints=(
            _TILE_FITS,
            Constraint("`streams` matters only for a long, thin result", has_useful_streams, only_in_search=True),
        ),
        starting_params=starting_params,
    )


def _packed(precision: Precision) -> Family:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        if min(shape["m"], shape["n"]) >= FEW and max(shape["n"], shape["k"]) > LARGEST_SMALL:
            # Most CPUs with AVX-512 have at least 1 MiB of L2 cache.
            block = 512 if target.vector_bytes == 64 and shape["n"] * precision.itemsize > 1024 else 256
            yield {"rows": 8 if target.registers == 32 else 4, "block": block}
            yield {"rows": 6, "block": block}

    return replace(
        template_family("matmul", precision, _HERE / "packed.hpp"),
        instantiation="matmul::Packed<{scalar}, {rows}, {block}>",
        parameters={"rows": (4, 6, 8), "block": (128, 256, 512)},
        constraints=(
            _TILE_FITS,
            Constraint(
                "`block` changes nothing while B's columns fit in the smallest",
                lambda p, shape, target: p["block"] == 256 or shape["n"] * precision.itemsize > 512,
                only_in_search=True,
            ),
        ),
        starting_params=starting_params,
    )
