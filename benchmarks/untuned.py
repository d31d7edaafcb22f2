"""Shapes between the rows of `cholesky9`: the nearest row beside torch, and beside a row of the shape's own.

Each row holds the fastest of its shape's starting points.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import OP, input_for, shape_of
from benchmarks.quick_rows import median_times, quick_row
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.variants.load.devices import Device

BETWEEN = (
    *("1x23", "2000x33", "1500x47", "7x50", "1x70", "500x90"),
    *("100x181", "1x300", "30x365", "9x725", "3x1449", "1x2900"),
)


def row_with_range(text: str, device: Device) -> Row:
    shape = shape_of(text)
    row = quick_row(OP, shape, OP.gate.timing_case(shape, "relaxed", device.torch_device), device)
    return replace(row, serves=Serves(OP.costs.served_ranges(*OP.costs.range_ends(shape))))


def main() -> None:
    device, lines = Device(), []
    with tempfile.TemporaryDirectory() as suite, tempfile.TemporaryDirectory() as own:
        for store, texts in ((suite, OP.suites["cholesky9"]), (own, BETWEEN)):
            Releases(Path(store)).publish([row_with_range(text, device) for text in texts])
        nearest, tuned = load_dispatch(suite), load_dispatch(own)
    for shape in map(shape_of, BETWEEN):
        a = input_for(shape, device)
        calls = [partial(face.cholesky_ex, a) for face in (torch.linalg, nearest, tuned)]
        theirs, ours, best = median_times(calls, seconds=2, rounds=5)
        match = nearest.select("cholesky", device="cpu", dtype=a.dtype, **shape).match
        lines.append((shape, match, time_text(ours), f"{theirs / ours:.2f}×", f"{ours / best - 1:+.0%}"))
    print(f"{device.name}, threads={device.threads()}, torch {torch.__version__}")
    print_table((">shape", "match", ">time", ">over torch", ">against its own row"), lines)


if __name__ == "__main__":
    main()
