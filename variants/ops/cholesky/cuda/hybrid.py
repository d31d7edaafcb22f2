"""The space of hybrid.cuh and hybrid_driver.py."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.variants.ops.cholesky.cuda.tiles import setting, spans, tile_family
from tuner.variants.ops.dense.cuda_engines import engines
from tuner.variants.spec.family import LARGEST_GRAPH_INPUT, Constraint, Family, Params
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _can_replay(precision: Precision, shape: Shape) -> bool:
    return precision.itemsize * shape["batch"] * shape["n"] ** 2 <= LARGEST_GRAPH_INPUT


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    if shape["n"] < 4096:
        return
    engine = "wgmma_f16" if target.has("wgmma") else "mma_f16"
    # Shallow products are the safe start, and deep ones are faster. On an H200, looking ahead seldom paid.
    for tile, width, depth, lookahead in (
        (64, 1024, 512, 0),
        (64, 2048, 2048, 1),
        (128, 1024, 4096, 0),
        (128, 2048, 4096, 0),
    ):
        if tile in spans(precision):
            params = setting(precision, target, tile, engine, width=width, depth=depth, lookahead=lookahead)
            replay, merged = lookahead and _can_replay(precision, shape), tile == 64 and precision == FLOAT32
            access = "bulk" if target.has("wgmma") and precision == FLOAT32 else "async"
            yield {**params, "access": access, "replay": int(replay), "merged": int(merged)}


def family(precision: Precision) -> Family:
    family = tile_family(
        "hybrid",
        precision,
        "cholesky::Hybrid<{rank}, cholesky::Update<UPDATE, {merged}>>",
        {
            "rank": (4, 8),
            "stages": (2, 3, 4),
            "engine": tuple(engine for engine in engines(precision) if engine in ("fma", "mma_f16", "wgmma_f16")),
            "split_tf32": (0,),
            "access": ("async", "bulk"),
            "width": (64, 128, 512, 1024, 2048),
            "depth": (512, 2048, 4096, 8192),
            "lookahead": (0, 1),
            "replay": (0, 1),
            "merged": (0, 1),
        },
        lambda p, shape: math.ceil(shape["n"] / p["width"]),
        _starting_params,
        Constraint("a block column is a whole number of tiles", lambda p, shape, target: p["width"] % p["tile"] == 0),
        Constraint(
            "merged is for tile=64 and rank=4 in float32, or the kernel outgrows an SM's instruction cache",
            lambda p, shape, target: not p["merged"] or (p["tile"], p["rank"], precision) == (64, 4, FLOAT32),
        ),
        Constraint(
            "merged with mma_f16 and bulk copies outgrows an SM's instruction cache too",
            lambda p, shape, target: (p["merged"], p["engine"], p["access"]) != (1, "mma_f16", "bulk"),
        ),
        Constraint(
            f"a graph keeps copies of A and L, so replay is for up to {LARGEST_GRAPH_INPUT >> 20} MiB of input",
            lambda p, shape, target: not p["replay"] or _can_replay(precision, shape),
        ),
    )
    return replace(
        family,
        driver=Path(__file__).with_name("hybrid_driver.py"),
        # Tensor cores truncate as they add. At the greatest depth, that took an H200 to 1.5 times the strict limit.
        accuracy=lambda p: "relaxed" if p["depth"] > 4096 and p["engine"] != "fma" else "strict",
    )
