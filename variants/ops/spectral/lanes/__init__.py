"""The families with a matrix to a SIMD lane or to a GPU thread."""

from collections.abc import Callable
from pathlib import Path

from tuner.variants.ops.dense.lanes import Algorithm, cpu_family, cuda_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_FIXED = (2, 3, 4)
_LARGEST, _LONGEST = 128, 256  # as in `admits` of team.h
_MOST_FOR_A_THREAD = 12 * 12  # elements; with more, the shared memory of an SM holds only a few warps


def sides(shape: Shape) -> tuple[int, int]:
    """The shorter and the longer side of the matrices."""
    return min(shape.sizes[1:]), max(shape.sizes[1:])


def fits(largest: int) -> Constraint:
    return Constraint(
        f"the shorter side must be at most {largest}, and the longer at most {_LONGEST}",
        lambda p, shape, target: sides(shape)[0] <= largest and sides(shape)[1] <= _LONGEST,
    )


def elements(op: str, shape: Shape, pitch: Callable[[int], int] = lambda rows: rows, noted: int = 0) -> int:
    """As the op's header counts them for a run-time size. A basis takes `noted` columns for its rotations."""
    k, length = sides(shape)
    if op == "eigh":
        return pitch(k) * (k + 3 + noted)
    if op == "svd":
        return (2 if length > k else 1) * pitch(length) * k + pitch(k) * (k + 5 + 2 * noted)
    return 2 * pitch(shape["m"]) * shape["n"] + pitch(shape["n"]) + 2 * pitch(k)


def _starts(shape: Shape, target: Target) -> list[Params]:
    k, length = sides(shape)
    return [{}] if target.platform == "cpu" or k * length <= _MOST_FOR_A_THREAD else []


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    is_square = Constraint(
        "only a square matrix can have a fixed size",
        lambda p, shape, target: not p["fixed_n"] or len(set(sides(shape))) == 1,
    )
    algorithm = Algorithm(
        template=Path(__file__).with_name(f"{op}.h"),
        instantiation=f"spectral::small::{op.capitalize()}<{{scalar}}, {{fixed_n}}>",
        elements=lambda p, shape: p["fixed_n"] ** 2 or elements(op, shape),
        fixed={"n": _FIXED},
        constraints=(fits(_LARGEST), is_square),
        starts=_starts,
    )
    return cpu_family(op, precision, algorithm), cuda_family(op, precision, algorithm)
