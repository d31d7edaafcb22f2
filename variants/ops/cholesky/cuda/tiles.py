"""The families on update.cuh: its parameters, its limits, and good settings for each target. hybrid.py adds one."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense import cuda_engines
from tuner.variants.ops.dense.cuda_engines import ENGINES, TENSOR_MEMORY_COLUMNS
from tuner.variants.ops.dense.cuda_squares import square_bytes, triangle
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Footprint, Params, Value
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

RANKS = (1, 2, 4, 8)
_SM_REGISTERS = 1 << 16
_UPDATE = "{scalar}, ({tile} < 64 ? 64 : {tile}), {stages}, {split_tf32}, " + cuda_engines.TEMPLATES


def spans(precision: Precision) -> tuple[int, ...]:
    """The edges that the update's tile can have. In float64, one of 128 fits no GPU's shared memory."""
    return (64, 128) if precision == FLOAT32 else (64,)


def span(p: Params) -> int:
    """The edge of the update's tile. No engine has a smaller one than 64."""
    return max(int(p["tile"]), 64)


def shared_bytes(precision: Precision, p: Params) -> int:
    """The size of Update::Shared."""
    edge = span(p) // 32
    solving = triangle(edge) * square_bytes(precision)
    if p.get("merged"):
        chunks = 2 if p.get("split_tf32") or precision != FLOAT32 else 1  # for one column of squares
        solving = 2 * solving + chunks * span(p) * 128
    return max(int(p["stages"]) * span(p) * 256, solving) + edge**2 * square_bytes(precision) + 8 * span(p) + 64


def _block_registers(precision: Precision, p: Params) -> int:
    """The registers that a block needs if its threads are not to spill."""
    is_lean = p.get("engine") == "wgmma_f16" and not p.get("merged")  # its operands never pass through registers
    each_thread = 255 if span(p) * precision.itemsize > 256 else 128 if is_lean else 168
    return 2 * span(p) * each_thread


def _constraints(precision: Precision) -> tuple[Constraint, ...]:
    def blocks_that_fit(p: Params, target: Target) -> int:
        return target.blocks_that_fit(shared_bytes(precision, p))

    return (
        *cuda_engines.CONSTRAINTS,
        Constraint(
            "the tile and its stages need more shared memory than a block can have",
            lambda p, shape, target: shared_bytes(precision, p) <= target.shared_bytes,
        ),
        Constraint(
            "so many blocks do not fit in an SM's shared memory together",
            lambda p, shape, target: p.get("blocks", 1) <= blocks_that_fit(p, target),
        ),
        Constraint(
            "so many blocks do not fit in an SM's registers together",
            lambda p, shape, target: p.get("blocks", 1) * _block_registers(precision, p) <= _SM_REGISTERS,
        ),
        Constraint(
            "an SM would hold more blocks than its tensor memory can serve, and they could wait for ever",
            lambda p, shape, target: (
                blocks_that_fit(p, target) * ENGINES[p["engine"]].accumulators * span(p) <= TENSOR_MEMORY_COLUMNS
            ),
        ),
    )


def setting(
    precision: Precision, target: Target, tile: int, engine: str = "mma_f16", *, split: bool = True, **more: Value
) -> Params:
    """A starting point with the target's best access policy, and one more stage if that costs an SM no block.

    `engine` is as `best_engine` takes it. `tile` and `blocks` are lowered to what the target's shared memory holds.
    """
    if shared_bytes(precision, {"tile": tile, "stages": 2}) > target.shared_bytes:
        tile = min(tile, 64)
    engine, access = cuda_engines.best_engine(precision, target, engine), cuda_engines.best_access(target)
    stages = 2 + ENGINES[engine].holds_stage  # with so many, one chunk is loaded ahead
    deeper = {"tile": tile, "stages": stages + 1}
    blocks = _SM_REGISTERS // _block_registers(precision, deeper)
    deep = access != "cursor" and target.blocks_that_fit(shared_bytes(precision, deeper)) >= blocks
    params = {"tile": tile, "rank": 4, "stages": stages + deep, "engine": engine, "access": access}
    params |= {"split_tf32": int(split and ENGINES[engine].is_tf32), **more}
    if "blocks" in more:
        params["blocks"] = max(min(int(more["blocks"]), target.blocks_that_fit(shared_bytes(precision, params))), 1)
    return params


def tile_family(
    name: str,
    precision: Precision,
    instantiation: str,
    parameters: Mapping[str, tuple[Value, ...]],
    launches: Callable[[Params, Shape], int],
    starts: Callable[[Precision, Shape, Target], Iterable[Params]],
    *constraints: Constraint,
) -> Family:
    """`instantiation` has UPDATE in the place of the arguments that every family gives the update."""
    return replace(
        template_family("cholesky", precision, Path(__file__).with_name(f"{name}.cuh")),
        headers=cuda_engines.HEADERS,
        instantiation=instantiation.replace("UPDATE", _UPDATE),
        parameters={"tile": spans(precision), "rank": RANKS, **cuda_engines.parameters(precision), **parameters},
        defaults={"merged": 0} if "merged" in parameters else {},
        constraints=(*_constraints(precision), *constraints),
        starting_params=partial(starts, precision),
        accuracy=cuda_engines.accuracy,
        footprint=lambda p, shape: Footprint(launches(p, shape), 2 * span(p), shared_bytes(precision, p)),
    )


def _dataflow_starts(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    """Small tiles shorten the chain of pivots, and large ones halve the traffic from L2."""
    n = shape["n"]
    if precision != FLOAT32:
        if n > 64:
            yield setting(precision, target, 64, blocks=1, merged=int(not target.has("tcgen05")))  # there it spills
            yield setting(precision, target, 64, blocks=2)
        return
    if 128 < n < 16384:
        # Many matrices keep the blocks busy, and the chain then matters less than the blocks on an SM.
        is_crowded = shape["batch"] * n > 8192
        yield setting(precision, target, 64, blocks=2, merged=1)
        # A block that has its SM to itself is quickest along the chain. Only warpgroups leave registers for more.
        for blocks in (2, 3 if target.has("wgmma") else 2) if is_crowded else (1, 2):
            yield setting(precision, target, 64, "widest", blocks=blocks, merged=1)
        yield setting(precision, target, 64, blocks=3 if is_crowded else 2)
        if is_crowded and target.has("wgmma"):
            yield setting(precision, target, 64, "widest", stages=2, blocks=4)
    if n >= 1024:
        yield from (setting(precision, target, 128, "widest", blocks=1, merged=merged) for merged in (1, 0))
        yield setting(precision, target, 128, blocks=1)
    if n > 128:
        yield setting(precision, target, 64 if n < 2048 else 128, "tf32", split=False, blocks=2 if n < 2048 else 1)


def dataflow(precision: Precision) -> Family:
    kernel = "cholesky::Dataflow<{rank}, {blocks}, cholesky::Update<UPDATE, {merged}>>"
    parameters = {"blocks": (1, 2, 3, 4), "merged": (0, 1)}
    return tile_family("dataflow", precision, kernel, parameters, lambda p, shape: 1, _dataflow_starts)


def _fused_starts(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    """A block works on one matrix, so the batch must be large enough to keep most SMs busy."""
    if shape["n"] > 64 and shape["batch"] >= 48:
        yield setting(precision, target, 64)
        yield setting(precision, target, 64, "fma") if shape["n"] <= 256 else setting(precision, target, 128, "widest")


def fused(precision: Precision) -> Family:
    kernel = "cholesky::Fused<{rank}, cholesky::Update<UPDATE>>"
    return tile_family("fused", precision, kernel, {}, lambda p, shape: 1, _fused_starts)


def _persistent_starts(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    """In float64 there are none, because the kernel is then larger than an SM's instruction cache."""
    if shape["n"] <= 128 or precision != FLOAT32:
        return
    if shape["n"] <= 4096:
        yield setting(precision, target, 64, blocks=2)
    else:
        yield setting(precision, target, 128, "widest", blocks=1)


def persistent(precision: Precision) -> Family:
    kernel = "cholesky::Persistent<{tile}, {rank}, {blocks}, cholesky::Update<UPDATE>>"
    parameters = {"tile": (32, *spans(precision)), "blocks": (1, 2, 3)}
    return tile_family("persistent", precision, kernel, parameters, lambda p, shape: 1, _persistent_starts)


def _blocked_starts(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    tile = 32 if shape["n"] <= 32 else 64 if shape["n"] <= 4096 else max(spans(precision))
    yield setting(precision, target, tile, "tf32" if target.has("mma") else "fma")


def blocked(precision: Precision) -> Family:
    kernel = "cholesky::Blocked<{tile}, {rank}, cholesky::Update<UPDATE>>"
    parameters = {"tile": (32, *spans(precision))}
    return tile_family(
        "blocked",
        precision,
        kernel,
        parameters,
        lambda p, shape: 2 * math.ceil(shape["n"] / p["tile"]) - 1,
        _blocked_starts,
    )
