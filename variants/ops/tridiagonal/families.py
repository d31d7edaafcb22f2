"""The spaces of thomas.cuh, pcr.cuh and simd.hpp."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_HERE = Path(__file__).parent
_FUSE = (1, 2, 4)  # right-hand sides that share one elimination


def _fusings(shape: Shape) -> list[int]:
    return sorted({1, max(fuse for fuse in _FUSE if fuse <= shape["rhs"])}, reverse=True)


def _thomas_bytes(p: Params) -> int:
    """The size of Sweep::Shared."""
    return int(32 * (8 * (3 + 2 * p["fuse"]) + 8 * (p["window"] + 1) + 4 * (1 + p["fuse"]) * (p["tile"] + 1)))


def _thomas_starts(shape: Shape, target: Target) -> Iterator[Params]:
    if shape["batch"] * shape["rhs"] >= 1024:
        yield from ({"tile": tile, "window": 16, "fuse": fuse} for fuse in _fusings(shape) for tile in (64, 32))


def _pcr_footprint(p: Params, shape: Shape) -> Footprint:
    splits = (math.ceil(shape["n"] / p["threads"]) - 1).bit_length()
    return Footprint(1 + splits, p["threads"], 8 * (2 + p["fuse"]) * p["threads"])


def _simd_starts(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    lanes = precision.lanes(target) if shape["batch"] * shape["rhs"] >= precision.lanes(target) else 4
    yield from ({"lanes": lanes, "fuse": fuse, "prefetch": ahead} for fuse in _fusings(shape) for ahead in (1, 0))


THOMAS = Family(
    op="tridiagonal",
    name="thomas",
    platform="cuda",
    template=_HERE / "thomas.cuh",
    instantiation="tridiagonal::Thomas<{tile}, {window}, {fuse}>",
    parameters={"tile": (32, 64, 128), "window": (8, 16), "fuse": _FUSE},
    constraints=(
        Constraint(
            "the tile needs more shared memory than a block can have",
            lambda p, shape, target: _thomas_bytes(p) <= target.shared_bytes,
        ),
    ),
    starts=_thomas_starts,
    footprint=lambda p, shape: Footprint(1, 32, _thomas_bytes(p)),
)

PCR = Family(
    op="tridiagonal",
    name="pcr",
    platform="cuda",
    template=_HERE / "pcr.cuh",
    instantiation="tridiagonal::Pcr<{threads}, {fuse}>",
    parameters={"threads": (128, 256, 512, 1024), "fuse": _FUSE},
    starts=lambda shape, target: (
        {"threads": 256 if shape["n"] <= 256 else 1024, "fuse": fuse} for fuse in _fusings(shape)
    ),
    footprint=_pcr_footprint,
)


def simd(precision: Precision) -> Family:
    return Family(
        op="tridiagonal",
        name="simd",
        platform="cpu",
        precision=precision,
        template=_HERE / "simd.hpp",
        instantiation="tridiagonal::Simd<{lanes}, {fuse}, {prefetch}>",
        parameters={"lanes": precision.lane_counts, "fuse": _FUSE, "prefetch": (0, 1)},
        constraints=(
            Constraint("the CPU has no vector so wide", lambda p, shape, target: p["lanes"] <= precision.lanes(target)),
        ),
        starts=partial(_simd_starts, precision),
        problems_at_once=lambda p: p["lanes"],
    )


def families(precision: Precision) -> tuple[Family, ...]:
    return (
        THOMAS,
        PCR,
        simd(precision),
        Family("tridiagonal", "library", {"method": ("reduction",)}, precision=precision),
    )
