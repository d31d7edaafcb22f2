"""The space of hybrid.cuh and hybrid_driver.py."""

import math
from collections.abc import Iterator
from pathlib import Path

from tuner.variants.ops.cholesky.cuda.tiles import CONSTRAINTS, setting, shared_bytes
from tuner.variants.spec.family import LARGEST_GRAPH_INPUT, Constraint, Family, Footprint, Params
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _can_replay(shape: Shape) -> bool:
    return 4 * shape["batch"] * shape["n"] ** 2 <= LARGEST_GRAPH_INPUT


def _starts(shape: Shape, target: Target) -> Iterator[Params]:
    if shape["n"] < 4096:
        return
    width = 2048 if shape["n"] > 16384 else 1024
    # Shallow products and no look-ahead are the safe start. Deep ones are faster, if the gate takes them.
    for tile, depth, lookahead in ((64, 512, 0), (64, 2048, 1), (128, 2048, 0)):
        params = setting(target, tile, width=width, depth=depth, lookahead=lookahead)
        yield {**params, "access": "async", "replay": int(lookahead and _can_replay(shape))}


HYBRID = Family(
    op="cholesky",
    name="hybrid",
    platform="cuda",
    template=Path(__file__).with_suffix(".cuh"),
    headers=("engines/{engine}.cuh", "access/{access}.cuh"),
    instantiation="cholesky::Hybrid<{rank}, cholesky::Update<{tile}, {stages}, 0, "
    "cholesky::engine::{engine}, cholesky::access::{access}>>",
    driver=Path(__file__).with_name("hybrid_driver.py"),
    parameters={
        "tile": (64, 128),
        "rank": (4, 8),
        "stages": (2, 3),
        "engine": ("fma", "mma_f16"),
        "split_tf32": (0,),
        "access": ("async",),
        "width": (64, 128, 512, 1024, 2048),
        "depth": (512, 2048, 8192),
        "lookahead": (0, 1),
        "replay": (0, 1),
    },
    constraints=(
        *CONSTRAINTS,
        Constraint("a block column is a whole number of tiles", lambda p, shape, target: p["width"] % p["tile"] == 0),
        Constraint(
            f"a graph keeps copies of A and L, so replay is for up to {LARGEST_GRAPH_INPUT >> 20} MiB of input",
            lambda p, shape, target: not p["replay"] or _can_replay(shape),
        ),
    ),
    starts=_starts,
    footprint=lambda p, shape: Footprint(math.ceil(shape["n"] / p["width"]), 2 * p["tile"], shared_bytes(p)),
)
