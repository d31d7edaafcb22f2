"""What the families on update.cuh share: its parameters, its limits, and good settings for each target."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tuner.variants.ops.dense.cuda_squares import square_bytes, triangle
from tuner.variants.spec.family import Accuracy, Constraint, Family, Footprint, Params, Value
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

RANKS = (1, 2, 4, 8)
BLOCKS = (1, 2, 3)
_SM_REGISTERS = 1 << 16
_TF32 = ("mma", "wgmma", "tcgen05")
_UPDATE = (
    "{scalar}, ({tile} < 64 ? 64 : {tile}), {stages}, {split_tf32}, "
    "cholesky::engine::{engine}, cholesky::access::{access}"
)


def spans(precision: Precision) -> tuple[int, ...]:
    """The edges that the update's tile can have. In float64, one of 128 fits no GPU's shared memory."""
    return (64, 128) if precision == FLOAT32 else (64,)


def engines(precision: Precision) -> tuple[str, ...]:
    """The engines on tensor cores all work in float32."""
    return ("fma", "mma", "mma_f16", "wgmma", "wgmma_f16", "tcgen05") if precision == FLOAT32 else ("fma",)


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


def _needs(parameter: str, values: tuple[str, ...], feature: str, since: str) -> Constraint:
    return Constraint(
        f"{parameter} {' or '.join(values)} needs {since}",
        lambda p, shape, target: p.get(parameter) not in values or target.has(feature),
    )


def _block_registers(precision: Precision, p: Params) -> int:
    """The registers that a block needs if its threads are not to spill."""
    is_lean = p.get("engine") == "wgmma_f16" and not p.get("merged")  # its operands never pass through registers
    each_thread = 255 if span(p) * precision.itemsize > 256 else 128 if is_lean else 168
    return 2 * span(p) * each_thread


def constraints(precision: Precision) -> tuple[Constraint, ...]:
    return (
        Constraint(
            "split_tf32 needs a TF32 engine", lambda p, shape, target: p["engine"] in _TF32 or not p.get("split_tf32")
        ),
        _needs("engine", ("mma", "mma_f16"), "mma", "sm_80"),
        _needs("engine", ("wgmma", "wgmma_f16"), "wgmma", "sm_90a"),
        _needs("engine", ("tcgen05",), "tcgen05", "sm_100a"),
        _needs("access", ("async",), "async", "sm_80"),
        _needs("access", ("bulk",), "bulk", "sm_90"),
        Constraint(
            "registers hold one chunk in flight, so index and cursor can fill only two stages",
            lambda p, shape, target: p["stages"] <= 2 or p["access"] in ("async", "bulk"),
        ),
        Constraint(
            "wgmma_f16 still reads one stage while it starts on the next",
            lambda p, shape, target: p["engine"] != "wgmma_f16" or p["stages"] >= 2,
        ),
        Constraint(
            "the tile and its stages need more shared memory than a block can have",
            lambda p, shape, target: shared_bytes(precision, p) <= target.shared_bytes,
        ),
        Constraint(
            "so many blocks do not fit in an SM's shared memory together",
            lambda p, shape, target: p.get("blocks", 1) <= target.blocks_that_fit(shared_bytes(precision, p)),
        ),
        Constraint(
            "so many blocks do not fit in an SM's registers together",
            lambda p, shape, target: p.get("blocks", 1) * _block_registers(precision, p) <= _SM_REGISTERS,
        ),
        Constraint(
            "an SM would hold more blocks than its tensor memory can serve, and they could wait for ever",
            lambda p, shape, target: (
                p["engine"] != "tcgen05" or target.blocks_that_fit(shared_bytes(precision, p)) * 2 * span(p) <= 512
            ),
        ),
    )


def accuracy(p: Params) -> Accuracy:
    return "relaxed" if p["engine"] in _TF32 and not p["split_tf32"] else "strict"


def setting(
    precision: Precision, target: Target, tile: int, engine: str = "mma_f16", *, split: bool = True, **more: Value
) -> Params:
    """A starting point with the target's best access policy, and one more stage if that costs an SM no block.

    Engine `tf32` stands for the target's best TF32 engine, and `widest` for its engine with the widest products. An
    engine that the precision lacks becomes `fma`.
    `tile` and `blocks` are lowered to what the target's shared memory holds.
    """
    if shared_bytes(precision, {"tile": tile, "stages": 2}) > target.shared_bytes:
        tile = min(tile, 64)
    if engine == "tf32":
        engine = next((each for each in ("wgmma", "tcgen05") if target.has(each)), "mma")
    if engine == "widest":
        engine = "wgmma_f16" if target.has("wgmma") else "tcgen05" if target.has("tcgen05") else "mma_f16"
    if engine not in engines(precision):
        engine = "fma"
    access = next((each for each in ("bulk", "async") if target.has(each)), "cursor")
    stages = 3 if engine == "wgmma_f16" else 2  # with so many, one chunk is loaded ahead
    deeper = {"tile": tile, "stages": stages + 1}
    blocks = _SM_REGISTERS // _block_registers(precision, deeper)
    deep = access != "cursor" and target.blocks_that_fit(shared_bytes(precision, deeper)) >= blocks
    params = {"tile": tile, "rank": 4, "stages": stages + deep, "engine": engine, "access": access}
    params |= {"split_tf32": int(split and engine in _TF32), **more}
    if "blocks" in more:
        params["blocks"] = max(min(int(more["blocks"]), target.blocks_that_fit(shared_bytes(precision, params))), 1)
    return params


def tile_family(
    declared_in: str,
    precision: Precision,
    instantiation: str,
    parameters: Mapping[str, tuple[Value, ...]],
    launches: Callable[[Params, Shape], int],
    starting_params: Callable[[Shape, Target], Iterable[Params]],
    defaults: Params | None = None,
) -> Family:
    """`instantiation` has UPDATE in the place of the arguments that every family gives the update."""
    return Family(
        op="cholesky",
        name=Path(declared_in).stem,
        platform="cuda",
        precision=precision,
        template=Path(declared_in).with_suffix(".cuh"),
        headers=("engines/{engine}.cuh", "access/{access}.cuh"),
        instantiation=instantiation.replace("UPDATE", _UPDATE),
        parameters={
            "tile": spans(precision),
            "rank": RANKS,
            "stages": (1, 2, 3, 4),
            "engine": engines(precision),
            "split_tf32": (0, 1) if precision == FLOAT32 else (0,),
            "access": ("index", "cursor", "async", "bulk"),
            **parameters,
        },
        defaults=defaults or {},
        constraints=constraints(precision),
        starting_params=starting_params,
        accuracy=accuracy,
        footprint=lambda p, shape: Footprint(launches(p, shape), 2 * span(p), shared_bytes(precision, p)),
    )
