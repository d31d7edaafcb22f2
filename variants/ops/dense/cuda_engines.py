"""The engines and access policies of tuner/cuda/gemm/, for every family that multiplies tiles with them.

Such a family has the parameters `engine`, `split_tf32`, `access` and `stages`. A name here is that of its header too.
"""

from collections.abc import Mapping
from typing import NamedTuple

from tuner.variants.spec.family import Accuracy, Constraint, Params, Value
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.targets import Target


class Engine(NamedTuple):
    feature: str | None  # what a target must have. An engine that needs something is on tensor cores, in float32 only.
    is_tf32: bool = False
    holds_stage: bool = False  # its kHoldsStage
    accumulators: int = 0  # in tensor memory, each with a column for each of the tile's


ENGINES = {
    "fma": Engine(None),
    "mma": Engine("mma", is_tf32=True),
    "mma_f16": Engine("mma"),
    "wgmma": Engine("wgmma", is_tf32=True),
    "wgmma_f16": Engine("wgmma", holds_stage=True),
    "tcgen05": Engine("tcgen05", is_tf32=True, accumulators=2),
}
# The feature that each policy needs, with the best last. Those that need none copy through registers.
ACCESSES = {"index": None, "cursor": None, "async": "async", "bulk": "bulk"}
HEADERS = ("tuner/cuda/gemm/engines/{engine}.cuh", "tuner/cuda/gemm/access/{access}.cuh")
TEMPLATES = "tuner::cuda::gemm::engine::{engine}, tuner::cuda::gemm::access::{access}"
TENSOR_MEMORY_COLUMNS = 512  # of an SM
_FIRST_WITH = {"mma": "sm_80", "async": "sm_80", "bulk": "sm_90", "wgmma": "sm_90a", "tcgen05": "sm_100a"}


def engines(precision: Precision) -> tuple[str, ...]:
    return tuple(name for name, engine in ENGINES.items() if precision == FLOAT32 or not engine.feature)


def parameters(precision: Precision) -> dict[str, tuple[Value, ...]]:
    splits = (0, 1) if precision == FLOAT32 else (0,)
    return {"stages": (1, 2, 3, 4), "engine": engines(precision), "split_tf32": splits, "access": tuple(ACCESSES)}


def accuracy(p: Params) -> Accuracy:
    return "relaxed" if ENGINES[p["engine"]].is_tf32 and not p["split_tf32"] else "strict"


def best_engine(precision: Precision, target: Target, wanted: str) -> str:
    """`tf32` stands for the target's best TF32 engine, and `widest` for its engine with the widest products."""
    choices = {"tf32": ("wgmma", "tcgen05", "mma"), "widest": ("wgmma_f16", "tcgen05", "mma_f16")}.get(
        wanted, (wanted,)
    )
    engine = next((each for each in choices if _has(target, ENGINES[each].feature)), choices[-1])
    return engine if engine in engines(precision) else "fma"


def best_access(target: Target) -> str:
    return next(name for name, feature in reversed(ACCESSES.items()) if _has(target, feature))


def _has(target: Target, feature: str | None) -> bool:
    return feature is None or target.has(feature)


def _needs(parameter: str, features: Mapping[str, str | None]) -> list[Constraint]:
    def constraint(value: str, feature: str) -> Constraint:
        reason = f"{parameter} {value} needs {_FIRST_WITH[feature]}"
        return Constraint(reason, lambda p, shape, target: p[parameter] != value or target.has(feature))

    return [constraint(value, feature) for value, feature in features.items() if feature]


CONSTRAINTS = (
    Constraint(
        "split_tf32 needs a TF32 engine", lambda p, shape, target: ENGINES[p["engine"]].is_tf32 or not p["split_tf32"]
    ),
    *_needs("engine", {name: engine.feature for name, engine in ENGINES.items()}),
    *_needs("access", ACCESSES),
    Constraint(
        "registers hold one chunk in flight, so index and cursor can fill only two stages",
        lambda p, shape, target: p["stages"] <= 2 or ACCESSES[p["access"]] is not None,
    ),
    Constraint(
        "this engine still reads one stage while it starts on the next",
        lambda p, shape, target: p["stages"] > ENGINES[p["engine"]].holds_stage,
    ),
)
