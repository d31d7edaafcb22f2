"""The spaces of fused.h: `lanes` on the CPU, and `thread` on a GPU."""

from pathlib import Path

from tuner.variants.ops.dense.lanes import Algorithm, cpu_family, cuda_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

LARGEST, _CHUNK = 128, 12  # as in swaps.h and fused.h
_LARGEST_FIXED = 12
_LARGEST_START_ON_GPU = 9  # beyond it, registers and shared memory leave an SM too few threads


def _elements(op: str, p: Params, shape: Shape) -> int:
    n = shape["n"]
    chunk = 0 if op == "lu_factor" else min(n if op == "inv" else shape["k"], _CHUNK)
    return n * max(n, chunk) if p["fixed_n"] else n * (n + chunk + 2) + 1


def _can_win(shape: Shape, target: Target) -> bool:
    if target.platform == "cuda":
        return shape["n"] <= _LARGEST_START_ON_GPU
    return shape["batch"] >= 4 or shape["n"] <= 32


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    algorithm = Algorithm(
        template=Path(__file__).with_name("fused.h"),
        instantiation="lu::on_lanes::Fused<{scalar}, lu::Op::" + op + ", {fixed_n}>",
        elements=lambda p, shape: _elements(op, p, shape),
        fixed={"n": tuple(range(1, _LARGEST_FIXED + 1))},
        constraints=(
            Constraint(f"a matrix to each lane is for n up to {LARGEST}", lambda p, shape, _: shape["n"] <= LARGEST),
        ),
        starts=lambda shape, target: [{}] if _can_win(shape, target) else [],
    )
    return cpu_family(op, precision, algorithm), cuda_family(op, precision, algorithm)
