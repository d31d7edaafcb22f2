"""Rows with made-up times, for benchmarks that need a table and no search."""

from dataclasses import replace
from typing import Any

from benchmarks.common import OP, shape_of
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.values import Sizes
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device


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
