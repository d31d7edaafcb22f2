"""The spaces of the three CPU templates. The search tries their starting points in this order."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.variants.ops.dense import cpu_spaces
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_HERE = Path(__file__).parent
LARGEST_INTERLEAVED, MOST_INTERLEAVED_ELEMENTS = 128, 1 << 14  # n, and n·k
MOST_STREAMED = 8  # right-hand sides


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    twice = "true" if op == "cholesky_solve" else "false"
    systems = "triangular::Systems<{scalar}, " + twice + ">"
    return streaming(op, precision, systems), packed(op, precision, systems), _interleaved(op, precision, twice)


def streaming(op: str, precision: Precision, systems: str) -> Family:
    """`systems` is the C++ type that says what to solve. See systems.hpp."""

    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        batch, n, k = shape.sizes
        *narrower, lanes = cpu_spaces.filled_lanes(precision, target, n)
        most = 8 if target.registers == 32 else 4  # each side keeps two vectors in registers
        together = min(most, 1 << (batch * k - 1).bit_length())
        yield {"lanes": lanes, "together": min(together, 4), "prefetch": cpu_spaces.NO_PREFETCH}
        yield {"lanes": lanes, "together": together if n <= 128 else 1, "prefetch": cpu_spaces.NO_PREFETCH}
        if batch > 1:
            yield {"lanes": lanes, "together": min(together, 4), "prefetch": cpu_spaces.INTO_L1}
            yield {"lanes": lanes, "together": together if n <= 128 else 2, "prefetch": cpu_spaces.INTO_L2}
        if narrower and n < 3 * lanes and n % lanes:
            yield {"lanes": narrower[-1], "together": together, "prefetch": cpu_spaces.INTO_L1}

    return replace(
        template_family(op, precision, _HERE / "streaming.hpp"),
        instantiation="triangular::Streaming<" + systems + ", {lanes}, {together}, {prefetch}>",
        parameters={"lanes": precision.lane_counts, "together": (1, 2, 4, 8), "prefetch": cpu_spaces.PREFETCHES},
        constraints=(
            cpu_spaces.vector_fits(precision),
            Constraint(
                f"solving right-hand sides one by one is for k up to {MOST_STREAMED}",
                lambda p, shape, target: shape["k"] <= MOST_STREAMED,
            ),
        ),
        starting_params=starting_params,
    )


def packed(op: str, precision: Precision, systems: str) -> Family:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        if shape["k"] > 1:
            yield from cpu_spaces.panel_starting_params(precision, target, *shape.sizes)

    return cpu_spaces.packed(op, precision, _HERE, "triangular::Packed<" + systems, starting_params)


def _interleaved(op: str, precision: Precision, twice: str) -> Family:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        if shape["n"] <= 48 and shape["k"] <= 32:
            yield from cpu_spaces.lane_tile_starting_params(precision, target, shape["batch"])

    limit = Constraint(
        f"a system to each lane is for n up to {LARGEST_INTERLEAVED} and n·k up to {MOST_INTERLEAVED_ELEMENTS}",
        lambda p, shape, target: (
            shape["n"] <= LARGEST_INTERLEAVED and shape["n"] * shape["k"] <= MOST_INTERLEAVED_ELEMENTS
        ),
    )
    kernel = "triangular::Interleaved<{scalar}, " + twice
    return cpu_spaces.interleaved(op, precision, _HERE, kernel, starting_params, limit)
