"""What the benchmarks share."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from tuner.measure.timing import TimedCall, clock_for, interleave
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op, named_op
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

ROOT = Path(__file__).parent.parent
TUNER = (sys.executable, "-m", "tuner")
OP = get_op("cholesky")


def op_of(text: str) -> Op:
    """Takes a name or a file of this checkout, and perhaps a dtype, as in `cholesky:float64`."""
    name, _, dtype = text.partition(":")
    return named_op(name, dtype or None, ROOT)


def shape_of(text: str) -> Shape:
    return Shape.parse(OP.axes, text)


def input_for(shape: Shape, device: Device) -> torch.Tensor:
    return OP.gate.timing_case(shape, "relaxed", device.torch_device).inputs[0]


def medians_us(device: Device, *calls: TimedCall) -> list[float]:
    """From interleaved rounds, on the clock that the search uses."""
    return [statistics.median(samples) for samples in interleave(clock_for(device), calls)]


def search(store: Path, shapes: Sequence[str], *options: str) -> Any:
    command = [*TUNER, "search", "--json", "--store", str(store), "--shape", *shapes, *options]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


class Watched(NamedTuple):
    output: bytes
    seconds: float
    peak_bytes: int  # resident in all of its processes; shared pages count once for each, so this errs high


def run_watched(command: Sequence[str]) -> Watched:
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        while process.returncode is None:
            peak = max(peak, _resident_bytes(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Watched(output, time.monotonic() - start, peak)


def _resident_bytes(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total
