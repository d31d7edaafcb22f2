"""`tuner search --shape 8x2048` from an empty cache: its time and memory, and its winner beside torch.

Exits 1 if it takes over 4 minutes or 4 GB, or if the winner is not ours and 1.3 times torch.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil
import torch

from benchmarks.common import ROOT, TUNER, input_for, medians_us, shape_of
from tuner import load_dispatch
from tuner.variants.load.devices import open_device

SHAPE = "8x2048"


def resident_bytes(root: psutil.Process) -> int:
    """Shared pages count once for each process, so this errs high."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "TUNER_STORE": f"{folder}/store", "TUNER_CACHE": f"{folder}/cache"}
        start, peak = time.monotonic(), 0
        with subprocess.Popen([*TUNER, "search", "--shape", SHAPE], cwd=ROOT, env=environment) as search:
            while search.poll() is None:
                peak = max(peak, resident_bytes(psutil.Process(search.pid)))
                time.sleep(0.2)
        seconds = time.monotonic() - start
        if search.returncode:
            return search.returncode
        dispatch = load_dispatch(f"{folder}/store")
    device, shape = open_device("auto"), shape_of(SHAPE)
    a = input_for(shape, device)
    choice = dispatch.select("cholesky", device=device.torch_device, dtype=a.dtype, **shape)
    ours, theirs = medians_us(device, lambda: dispatch.cholesky_ex(a), lambda: torch.linalg.cholesky_ex(a))
    print(f"\n{device.name}, threads={device.threads()}, torch {torch.__version__}")
    print(f"search: {seconds:.0f} s, {peak / 1e9:.2f} GB at most, {choice.variant}")
    print(f"cholesky_ex: {ours / 1e3:.1f} ms, torch {theirs / 1e3:.1f} ms, {theirs / ours:.2f}×")
    return int(seconds > 240 or peak > 4e9 or "/library/" in choice.variant or theirs < 1.3 * ours)


if __name__ == "__main__":
    sys.exit(main())
