"""What the families on update.cuh share: its parameters, its limits, and good settings for each target."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tuner.variants.spec.family import Accuracy, Constraint, Family, Footprint, Params, Value
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

SQUARE_BYTES = 32 * 36 * 4
RANKS = (1, 2, 4, 8)
BLOCKS = (1, 2, 3)
_TF32 = ("mma", "wgmma", "tcgen05")
_UPDATE = (
    "cholesky::Update<({tile} < 64 ? 64 : {tile}), {stages}, {split_tf32}, "
    "cholesky::engine::{engine}, cholesky::access::{access}>"
)
_REGISTERS = {64: 168, 128: 255}  # that a thread needs, so as not to spill


def triangle(rows: int) -> int:
    return rows * (rows + 1) // 2


def span(p: Params) -> int:
    """The edge of the update's tile. No engine has a smaller one than 64."""
    return max(int(p["tile"]), 64)


def shared_bytes(p: Params) -> int:
    """The size of Update::Shared."""
    edge = span(p) // 32
    stages = max(int(p["stages"]) * span(p) * 256, triangle(edge) * SQUARE_BYTES)
    return stages + edge**2 * SQUARE_BYTES + 8 * span(p) + 64


def _needs(parameter: str, values: tuple[str, ...], feature: str, since: str) -> Constraint:
    return Constraint(
        f"{parameter} {' or '.join(values)} needs {since}",
        lambda p, shape, target: p.get(parameter) not in values or target.has(feature),
    )


CONSTRAINTS = (
    Constraint(
        "split_tf32 needs a TF32 engine", lambda p, shape, target: p["engine"] in _TF32 or not p.get("split_tf32")
    ),
    _needs("engine", ("mma", "mma_f16"), "mma", "sm_80"),
    _needs("engine", ("wgmma",), "wgmma", "sm_90a"),
    _needs("engine", ("tcgen05",), "tcgen05", "sm_100a"),
    _needs("access", ("async",), "async", "sm_80"),
    _needs("access", ("bulk",), "bulk", "sm_90"),
    Constraint(
        "registers hold one chunk in flight, so index and cursor can fill only two stages",
        lambda p, shape, target: p["stages"] <= 2 or p["access"] in ("async", "bulk"),
    ),
    Constraint(
        "the tile and its stages need more shared memory than a block can have",
        lambda p, shape, target: shared_bytes(p) <= target.shared_bytes,
    ),
    Constraint(
        "so many blocks do not fit in an SM's shared memory together",
        lambda p, shape, target: p.get("blocks", 1) <= target.blocks_that_fit(shared_bytes(p)),
    ),
    Constraint(
        "so many blocks do not fit in an SM's registers together",
        lambda p, shape, target: p.get("blocks", 1) * 2 * span(p) * _REGISTERS[span(p)] <= 1 << 16,
    ),
    Constraint(
        "an SM would hold more blocks than its tensor memory can serve, and they could wait for ever",
        lambda p, shape, target: (
            p["engine"] != "tcgen05" or target.blocks_that_fit(shared_bytes(p)) * 2 * span(p) <= 512
        ),
    ),
)


def accuracy(p: Params) -> Accuracy:
    return "relaxed" if p["engine"] in _TF32 and not p["split_tf32"] else "strict"


def setting(target: Target, tile: int, engine: str = "mma_f16", *, split: bool = True, **more: Value) -> Params:
    """The target's best access, and as deep a pipeline as costs no block. Engine `tf32` is its best of those."""
    if engine == "tf32":
        engine = next((each for each in ("wgmma", "tcgen05") if target.has(each)), "mma")
    access = next((each for each in ("bulk", "async") if target.has(each)), "cursor")
    blocks = 3 if tile < 128 else 1
    deep = access != "cursor" and target.blocks_that_fit(shared_bytes({"tile": tile, "stages": 3})) >= blocks
    params = {"tile": tile, "rank": 4, "stages": 3 if deep else 2, "engine": engine, "access": access}
    return {**params, "split_tf32": int(split and engine in _TF32), **more}


def tile_family(
    declared_in: str,
    instantiation: str,
    parameters: Mapping[str, tuple[Value, ...]],
    launches: Callable[[Params, Shape], int],
    starts: Callable[[Shape, Target], Iterable[Params]],
) -> Family:
    """`instantiation` has UPDATE in the place of the update's type."""
    return Family(
        op="cholesky",
        name=Path(declared_in).stem,
        platform="cuda",
        template=Path(declared_in).with_suffix(".cuh"),
        headers=("engines/{engine}.cuh", "access/{access}.cuh"),
        instantiation=instantiation.replace("UPDATE", _UPDATE),
        parameters={
            "tile": (64, 128),
            "rank": RANKS,
            "stages": (1, 2, 3, 4),
            "engine": ("fma", "mma", "mma_f16", "wgmma", "tcgen05"),
            "split_tf32": (0, 1),
            "access": ("index", "cursor", "async", "bulk"),
            **parameters,
        },
        constraints=CONSTRAINTS,
        starts=starts,
        accuracy=accuracy,
        footprint=lambda p, shape: Footprint(launches(p, shape), 2 * span(p), shared_bytes(p)),
    )
