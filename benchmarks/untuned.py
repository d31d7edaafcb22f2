"""Shapes between the rows of `cholesky9`: the nearest row beside torch, and beside tuning each shape itself."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import OP, input_for, medians_us, search, shape_of
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.variants.load.devices import open_device

BETWEEN = (
    *("1x23", "2000x33", "1500x47", "7x50", "1x70", "500x90"),
    *("100x181", "1x300", "30x365", "9x725", "3x1449", "1x2900"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", default="12", help="for each shape")
    parser.add_argument("--stores", type=Path, help="keep the two stores here, and reuse them")
    options = parser.parse_args()
    device = open_device("auto")
    with tempfile.TemporaryDirectory() as scratch:
        suite, own = (Path(options.stores or scratch).absolute() / name for name in ("suite", "own"))
        for store, shapes in ((suite, OP.suites["cholesky9"]), (own, BETWEEN)):
            if not (store / "dispatch.parquet").exists():
                search(store, shapes, "--trials", options.trials)
        nearest, tuned = load_dispatch(suite), load_dispatch(own)

    rows = []
    for shape in map(shape_of, (*OP.suites["cholesky9"], *BETWEEN)):
        a = input_for(shape, device)
        faces = (torch.linalg, nearest, tuned) if str(shape) in BETWEEN else (torch.linalg, nearest)
        theirs, ours, *best = medians_us(device, *(partial(face.cholesky_ex, a) for face in faces))
        match = nearest.select("cholesky", device=device.torch_device, dtype=a.dtype, **shape).match
        rows.append(
            (shape, match, time_text(ours), f"{theirs / ours:.2f}×", f"{ours / best[0] - 1:+.0%}" if best else "")
        )
    print(f"{device.name}, threads={device.threads()}, torch {torch.__version__}")
    print_table((">shape", "match", ">time", ">over torch", ">against its own row"), rows)


if __name__ == "__main__":
    main()
