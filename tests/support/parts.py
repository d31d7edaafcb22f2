"""Real binaries, rows and inputs for tests."""

import ctypes
import json
import math
from dataclasses import replace

import torch

from benchmarks.counting_build import unchecked
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.archive import kind_of
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import Footprint, has_binary
from tuner.variants.spec.precision import FLOAT32
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

CHOLESKY = get_op("cholesky")
LANES = min(8, FLOAT32.lanes(Device().target))


def variant_of(family, **params):
    return CHOLESKY.variant(f"{family}/{','.join(f'{name}={value}' for name, value in params.items())}")


def tiled(family, tile=64, rank=4, stages=2, engine="mma_f16", split_tf32=None, access="async", **more):
    split_tf32 = int(engine in ("mma", "wgmma", "tcgen05")) if split_tf32 is None else split_tf32
    more = {"blocks": 1, **more} if family in ("dataflow", "persistent") else more
    params = {"tile": tile, "rank": rank, "stages": stages, "engine": engine, "split_tf32": split_tf32}
    return variant_of(family, **params, access=access, **more)


def blocked(tile=32, rank=4, stages=2, engine="mma", split_tf32=1):
    return tiled("blocked", tile, rank, stages, engine, split_tf32)


def hybrid(engine="mma_f16", width=64, lookahead=1, replay=0, merged=0):
    return tiled("hybrid", engine=engine, width=width, depth=512, lookahead=lookahead, replay=replay, merged=merged)


def packed(lanes=LANES, vectors=2, columns=4, sharing="matrices"):
    return variant_of("packed", lanes=lanes, vectors=vectors, columns=columns, block=48, depth=64, sharing=sharing)


def interleaved(lanes=LANES, rows=4, columns=3):
    return variant_of("interleaved", lanes=lanes, rows=rows, columns=columns, prefetch=1)


PACKED, INTERLEAVED = packed(), interleaved()
WARP = variant_of("warp", rank=4, matrices=4)
RESIDENT = variant_of("resident", rank=4, threads=256)
FUSED = tiled("fused", engine="wgmma", access="cursor")
PERSISTENT = tiled("persistent", engine="tcgen05", stages=3, access="bulk", blocks=2)
DATAFLOW = tiled("dataflow", stages=3, access="bulk", blocks=2)
MERGED = tiled("dataflow", engine="wgmma_f16", stages=3, access="bulk", blocks=2, merged=1)
RESIDENT_ON_TENSOR_CORES = variant_of("resident", rank=4, threads=256, tensor_cores=1)
# Between them, every family of our own, and every engine but fma.
ON_THE_EMULATOR = (WARP, RESIDENT, FUSED, PERSISTENT, DATAFLOW, MERGED, blocked(), hybrid())
# Likewise, for any GPU from sm_80 on.
ON_ANY_GPU = (
    *(WARP, RESIDENT, RESIDENT_ON_TENSOR_CORES, tiled("fused"), tiled("persistent")),
    *(tiled("dataflow"), tiled("dataflow", merged=1), blocked(), hybrid()),
)


def largest_n(variant):
    return {"warp": 64, "resident": 192, "interleaved": 256}.get(variant.family, math.inf)


def shape(text):
    return Shape.parse(CHOLESKY.axes, text)


def binary_of(variant, target="cpu"):
    return build(recipe_for(variant, get_target(target)))


def unchecked_binary(variant, target):
    """For a long test that is only about rounding. The emulator runs it sooner without its checks."""
    return build(unchecked(recipe_for(variant, target)))


def edited(recipe, name, old, new):
    assert recipe.files[name].count(old) == 1, f"{name} no longer has exactly one {old!r}"
    return replace(recipe, files={**recipe.files, name: recipe.files[name].replace(old, new)})


def launched(kernel):
    """The footprint and the stream of what the emulator has run since it was last asked."""
    kernel.contents.shared_library.handle.emulator_take_record(record := (ctypes.c_int64 * 5)())
    return Footprint(*record[:3]), record[3]


def spd(*size, device="cpu", dtype=torch.float32):
    """Well-conditioned matrices; the last size is n."""
    x = torch.randn(*size, size[-1], device=device, dtype=dtype)
    return x @ x.mT / max(size[-1], 1) + torch.eye(size[-1], device=device, dtype=dtype)


def lower_only(a):
    return a.tril() + torch.full_like(a, math.nan).triu(1)


def row_for(text="4x48", variant=PACKED, device=None, **changes):
    """A row with a real binary and made-up times."""
    device, tuned = device or Device(), shape(text)
    binary = binary_of(variant, device.target.name) if has_binary(variant) else None
    row = Row(
        op="cholesky",
        shape=tuned.key,
        dtype="float32",
        accuracy="strict",
        device=device.kind,
        device_name=device.name,
        threads=device.threads(),
        target=device.target.name,
        serves=Serves(CHOLESKY.costs.served_ranges(*CHOLESKY.costs.range_ends(tuned))),
        variant=variant.id,
        params=json.dumps(variant.params),
        time_us=100.0 if binary else 300.0,
        baseline_us=300.0,
        spread=0.01,
        residual=0.01,
        driver="",
        toolchain="a compiler",
        source_hash="0",
        tuned_at="2026-01-01T00:00:00+00:00",
        kind=kind_of(binary),
        binary=binary,
    )
    return replace(row, **changes)
