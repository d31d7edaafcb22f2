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

    limit = Constraint(
        f"a matrix to each lane is for n up to {LARGEST_INTERLEAVED}",
        lambda p, shape, target: shape["n"] <= LARGEST_INTERLEAVED,
    )
    kernel = "inverse::Interleaved<{scalar}, " + ("true" if op == "cholesky_backward" else "false")
    return cpu_spaces.interleaved(op, precision, _HERE, kernel, starting_params, limit)


def _packed(op: str, precision: Precision) -> Family:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        return cpu_spaces.panel_starting_params(precision, target, shape["batch"], shape["n"], shape["n"])

    whole_strips = Constraint(
        "a panel's width must be a multiple of rows",
        lambda p, shape, target: p["vectors"] * p["lanes"] % p["rows"] == 0,
    )
    kernel = "inverse::PackedBackward<{scalar}" if op == "cholesky_backward" else "inverse::PackedInverse<{scalar}"
    return cpu_spaces.packed(op, precision, _HERE, kernel, starting_params, whole_strips)
