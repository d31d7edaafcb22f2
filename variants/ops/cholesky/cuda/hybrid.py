"""The space of hybrid.cuh and hybrid_driver.py."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tuner.variants.ops.cholesky.cuda.tiles import constraints, engines, setting, shared_bytes, spans
from tuner.variants.spec.family import LARGEST_GRAPH_INPUT, Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _can_replay(precision: Precision, shape: Shape) -> bool:
    return precision.itemsize * shape["batch"] * shape["n"] ** 2 <= LARGEST_GRAPH_INPUT


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    if shape["n"] < 4096:
        return
    width = 2048 if shape["n"] > 16384 else 1024
    # Shallow products and no look-ahead are the safe start. Deep ones are faster, if the gate takes them.
    for tile, depth, lookahead, merged in ((64, 512, 0, 0), (64, 512, 0, 1), (64, 2048, 1, 1), (128, 2048, 0, 0)):
        if tile not in spans(precision):
            continue
        params = setting(precision, target, tile, width=width, depth=depth, lookahead=lookahead)
        replay = int(lookahead and _can_replay(precision, shape))
        yield {**params, "access": "async", "replay": replay, "merged": merged if precision == FLOAT32 else 0}


def family(precision: Precision) -> Family:
    return Family(
        op="cholesky",
        name="hybrid",
        platform="cuda",
        precision=precision,
        template=Path(__file__).with_suffix(".cuh"),
        headers=("engines/{engine}.cuh", "access/{access}.cuh"),
        instantiation="cholesky::Hybrid<{rank}, cholesky::Update<{scalar}, {tile}, {stages}, 0, "
        "cholesky::engine::{engine}, cholesky::access::{access}, {merged}>>",
        driver=Path(__file__).with_name("hybrid_driver.py"),
        parameters={
            "tile": spans(precision),
            "rank": (4, 8),
            "stages": (2, 3, 4),
            "engine": tuple(engine for engine in engines(precision) if engine in ("fma", "mma_f16", "wgmma_f16")),
            "split_tf32": (0,),
            "access": ("async", "bulk"),
            "width": (64, 128, 512, 1024, 2048),
            "depth": (512, 2048, 8192),
            "lookahead": (0, 1),
            "replay": (0, 1),
            "merged": (0, 1),
        },
        defaults={"merged": 0},
        constraints=(
            *constraints(precision),
            Constraint(
                "a block column is a whole number of tiles", lambda p, shape, target: p["width"] % p["tile"] == 0
            ),
            Constraint(
                "merged is for tile=64 and rank=4 in float32, or the kernel outgrows an SM's instruction cache",
                lambda p, shape, target: not p["merged"] or (p["tile"], p["rank"], precision) == (64, 4, FLOAT32),
            ),
            Constraint(
                f"a graph keeps copies of A and L, so replay is for up to {LARGEST_GRAPH_INPUT >> 20} MiB of input",
                lambda p, shape, target: not p["replay"] or _can_replay(precision, shape),
            ),
        ),
        starting_params=partial(_starting_params, precision),
        footprint=lambda p, shape: Footprint(
            math.ceil(shape["n"] / p["width"]), 2 * p["tile"], shared_bytes(precision, p)
        ),
    )
