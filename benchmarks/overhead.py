"""What the runtime costs: a cached lookup, a whole call on one 4×4 matrix, recording, and loading 1,000 rows."""

import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import OP, ROOT, input_for, medians_us, shape_of
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.values import Sizes
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device

LOAD = """
import sys, time
start = time.perf_counter()
import torch
imported = time.perf_counter()
import tuner
tuner.load_dispatch(sys.argv[1])
print(imported - start, time.perf_counter() - imported)
"""


def scratch_row(device: Device) -> Row:
    """Its times were never measured, and let a kernel serve even a tiny shape. It must stay in a scratch store."""
    blank: dict[str, Any] = dict.fromkeys(("variant", "driver", "toolchain", "source_hash", "tuned_at"), "")
    return Row(
        op=OP.name,
        shape=Sizes(),
        serves=Serves(),
        dtype=OP.precision.name,
        accuracy="strict",
        device="cpu",
        device_name=device.name,
        threads=device.threads(),
        target=device.target.name,
        params="{}",
        time_us=1,
        baseline_us=2,
        spread=0,
        residual=0,
        kind="native",
        binary=None,
        **blank,
    )


def scratch_rows(device: Device) -> list[Row]:
    row, variants = scratch_row(device), OP.legal(shape_of("1x4"), device.target)[:16]
    binaries = [build(recipe_for(variant, device.target)) for variant in variants]
    shapes = [shape_of(f"1x{n}") for n in range(4, 1004)]
    return [
        replace(
            row,
            shape=shape.key,
            serves=Serves(OP.costs.served_ranges(shape, shape)),
            variant=variants[at % 16].id,
            binary=binaries[at % 16],
        )
        for at, shape in enumerate(shapes)
    ]


def main() -> None:
    device = Device()
    with tempfile.TemporaryDirectory() as store:
        Releases(Path(store)).publish(scratch_rows(device))
        dispatch, recorded = load_dispatch(store), load_dispatch(store)
        printed = [subprocess.check_output([sys.executable, "-c", LOAD, store], cwd=ROOT).split() for _ in range(5)]
    a, untuned = input_for(shape_of("1x4"), device)[0], input_for(shape_of("1x3"), device)[0]
    recorded.record()
    lookup, theirs, ours, counted, theirs_3, fallback = medians_us(
        device,
        lambda: dispatch.select("cholesky", device="cpu", batch=1, n=4),
        lambda: torch.linalg.cholesky_ex(a),
        lambda: dispatch.cholesky_ex(a),
        lambda: recorded.cholesky_ex(a),
        lambda: torch.linalg.cholesky_ex(untuned),
        lambda: dispatch.cholesky_ex(untuned),
    )
    with dispatch.patch_torch():
        patched, passed_on = medians_us(
            device, lambda: torch.linalg.cholesky_ex(a), lambda: torch.linalg.cholesky_ex(untuned)
        )
    importing, loading = (statistics.median(map(float, column)) for column in zip(*printed, strict=True))
    print(f"{device.name}, threads={device.threads()}, torch {torch.__version__}")
    print(f"cached select: {lookup:.2f} µs")
    print(f"4×4 on our kernel: {ours:.1f} µs, torch {theirs:.1f} µs ({ours - theirs:+.1f})")
    print(f"recording adds {counted - ours:.1f} µs")
    print(f"3×3 with no row: {fallback:.1f} µs, torch {theirs_3:.1f} µs ({fallback - theirs_3:+.1f})")
    print(f"under patch_torch, not interleaved: 4×4 {patched:.1f} µs, 3×3 {passed_on:.1f} µs")
    print(f"import tuner and load_dispatch of 1,000 rows: {loading:.2f} s, after {importing:.2f} s for import torch")


if __name__ == "__main__":
    main()
