"""The spaces of the two CPU templates. The search tries their starting points in this order."""

from collections.abc import Iterator
from pathlib import Path

from tuner.variants.ops.dense import cpu_spaces
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_HERE = Path(__file__).parent
LARGEST_INTERLEAVED = 128


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return _interleaved(op, precision), _packed(op, precision)


def _interleaved(op: str, precision: Precision) -> Family:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        if shape["n"] <= 96:
            yield from cpu_spaces.lane_tile_starting_params(precision, target, shape["batch"])

    backward = "true" if op == "cholesky_backward" else "false"
    return Family(
        op=op,
        name="interleaved",
        platform="cpu",
        precision=precision,
        template=_HERE / "interleaved.hpp",
        instantiation="inverse::Interleaved<{scalar}, " + backward + ", {lanes}, {rows}, {columns}, {prefetch}>",
        parameters=cpu_spaces.lane_tile_parameters(precision),
        constraints=(
            Constraint(
                f"a matrix to each lane is for n up to {LARGEST_INTERLEAVED}",
                lambda p, shape, target: shape["n"] <= LARGEST_INTERLEAVED,
            ),
            *cpu_spaces.lane_tile_constraints(precision),
        ),
        starting_params=starting_params,
        problems_at_once=lambda p: p["lanes"],
    )


def _packed(op: str, precision: Precision) -> Family:
    kernel = "PackedBackward" if op == "cholesky_backward" else "PackedInverse"
    return Family(
        op=op,
        name="packed",
        platform="cpu",
        precision=precision,
        template=_HERE / "packed.hpp",
        instantiation="inverse::" + kernel + "<{scalar}, {lanes}, {vectors}, {rows}, {packs}, {prefetch}>",
        parameters=cpu_spaces.panel_parameters(precision),
        constraints=(
            *cpu_spaces.panel_constraints(precision),
            Constraint(
                "a panel's width must be a multiple of rows",
                lambda p, shape, target: p["vectors"] * p["lanes"] % p["rows"] == 0,
            ),
        ),
        starting_params=lambda shape, target: cpu_spaces.panel_starting_params(
            precision, target, shape["batch"], shape["n"], shape["n"]
        ),
    )
