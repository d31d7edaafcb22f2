"""The space of blocked.cuh and blocked_driver.py."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense.cuda_squares import fits_shared_memory
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.ops.triangular.cuda import tiled, vector
from tuner.variants.spec.family import LARGEST_GRAPH_INPUT, Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_EDGE, _THREADS = 32, 128  # of the kernel that solves with each diagonal block


def _footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    """The last block may be narrower, and several of those may then share a block of threads."""
    n, width = shape["n"], p["width"]
    blocks = [
        vector.footprint(precision, _EDGE, _THREADS, size)
        if p["kernel"] == "vector"
        else tiled.footprint(precision, _EDGE, _THREADS, size, shape["k"])
        for size in (min(n, width), n % width or width)
    ]
    launches = p["passes"] * math.ceil(n / width)
    return Footprint(launches, max(each.threads for each in blocks), max(each.shared_bytes for each in blocks))


def _can_replay(precision: Precision, shape: Shape) -> bool:
    batch, n, k = shape.sizes
    return precision.itemsize * batch * n * (n + k) <= LARGEST_GRAPH_INPUT


def _starting_params(precision: Precision, passes: int, shape: Shape, target: Target) -> Iterator[Params]:
    """The two widest blocks that are narrower than the matrix, and that fit in shared memory."""
    kernel, widths = ("vector", (256, 128)) if shape["k"] <= vector.MOST_SIDES else ("tiled", (128, 64, 32))
    if shape["n"] <= 64:
        return
    narrower = [{"kernel": kernel, "width": width, "passes": passes} for width in widths if width < shape["n"]]
    fitting = [p for p in narrower if _footprint(precision, p, shape).shared_bytes <= target.shared_bytes]
    for params in fitting[:2]:
        yield {**params, "replay": 0}
        if shape["n"] > 512 and _can_replay(precision, shape):
            yield {**params, "replay": 1}


def family(op: str, precision: Precision, passes: int) -> Family:
    kernel = f"triangular::{{kernel}}<{{scalar}}, 1, {_EDGE}, {_THREADS}>"
    return replace(
        template_family(op, precision, __file__),
        headers=("{kernel}.cuh",),
        instantiation=f"triangular::DiagonalBlock<{kernel}, {{width}}>",
        driver=Path(__file__).with_name("blocked_driver.py"),
        # `passes` has one value, which tells the driver which op it serves.
        parameters={"kernel": ("tiled", "vector"), "width": (32, 64, 128, 256), "passes": (passes,), "replay": (0, 1)},
        constraints=(
            Constraint(
                f"with kernel vector, k must be at most {vector.MOST_SIDES}",
                lambda p, shape, target: p["kernel"] != "vector" or shape["k"] <= vector.MOST_SIDES,
            ),
            fits_shared_memory("a diagonal block", partial(_footprint, precision)),
            Constraint(
                f"a CUDA graph copies the inputs, so replay is for up to {LARGEST_GRAPH_INPUT >> 20} MiB of them",
                lambda p, shape, target: not p["replay"] or _can_replay(precision, shape),
            ),
        ),
        starting_params=partial(_starting_params, precision, passes),
        footprint=partial(_footprint, precision),
    )
