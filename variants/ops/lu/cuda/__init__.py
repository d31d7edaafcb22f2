"""The spaces of warp.cuh and block.cuh."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense.cuda_squares import edge_for, fits_shared_memory
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape

_PANEL, _VOTERS = 8, 4  # as in block.cuh: a panel's columns, and the warps that hold its rows


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    def family(name: str, warps: tuple[int, ...], sizes: range, launch: Callable[..., Footprint]) -> Family:
        """It is a starting point at these sizes of n, and legal below them too."""
        footprint = partial(launch, precision.itemsize)
        return replace(
            template_family(op, precision, Path(__file__).with_name(name)),
            instantiation=f"lu::{name.title()}<{{scalar}}, lu::Op::{op}, {{warps}}>",
            parameters={"warps": warps},
            constraints=(
                Constraint(
                    f"each row needs a thread of the {name}, so n must be at most {sizes[-1]}",
                    lambda p, shape, target: shape["n"] <= sizes[-1],
                ),
                fits_shared_memory("a block's matrices", footprint),
            ),
            starting_params=lambda shape, target: [{"warps": warps[1]}] * (shape["n"] in sizes),
            footprint=footprint,
        )

    return family("warp", (1, 4), range(5, 33), _of_warp), family("block", (4, 8), range(17, 129), _of_block)


def _of_warp(itemsize: int, p: Params, shape: Shape) -> Footprint:
    edge, threads = edge_for(shape["n"]), 32 * p["warps"]
    return Footprint(1, threads, threads // edge * _shared_bytes(itemsize, shape["n"], edge, 1))


def _of_block(itemsize: int, p: Params, shape: Shape) -> Footprint:
    return Footprint(1, 32 * p["warps"], _shared_bytes(itemsize, shape["n"], _PANEL, _VOTERS))


def _shared_bytes(itemsize: int, n: int, width: int, voters: int) -> int:
    """Two `Candidate`s for each voter, and one `Resident` matrix."""
    return 2 * voters * (width * itemsize + 16) + -(-(n * (n | 1) * itemsize + 8 * n) // 16) * 16
