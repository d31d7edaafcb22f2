"""Everything that needs this machine's device, in one run: tests, sanitizer, a short search, and a figures file.

It is sized for 9 minutes on an H100 with 16 cores. A step that fails or runs out of time is recorded,
and the rest still run. With --device cpu it is the same script, on smaller shapes.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import ROOT, TUNER, beside_torch, input_for, shape_of
from tuner.search.covering import covering_sample
from tuner.variants import list_variants, load_variant
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, open_device
from tuner.variants.spec.family import why_illegal

SHAPES = {"cuda": ("4096x32", "64x256", "8x2048", "1x8192"), "cpu": ("64x256",)}
BUDGET = {"cuda": "15s", "cpu": "4s"}
SHARES = {"tests": 0.35, "sanitizer": 0.1, "search": 0.4}  # of the time limit; the sanitizer's is for each tool
SANITIZED = {"cuda": 7, "cpu": 2}  # variants: one of each family
SANITIZERS = ("memcheck", "racecheck")


class Run:
    def __init__(self, out: Path, seconds: float, figures: dict[str, Any]) -> None:
        self.out, self.seconds, self.figures = out, seconds, figures

    def step(self, name: str, share: str, command: list[str]) -> bool:
        print(f"== {name}", flush=True)
        start = time.monotonic()
        with subprocess.Popen(command, cwd=ROOT) as process:
            try:
                state = "passed" if process.wait(self.seconds * SHARES[share]) == 0 else "failed"
            except subprocess.TimeoutExpired:
                state = "out of time"
                process.send_signal(signal.SIGINT)  # lets a search stop Ray, and pytest name the test
                try:
                    process.wait(10)
                except subprocess.TimeoutExpired:
                    process.kill()
        self.record(name, state, seconds=round(time.monotonic() - start))
        return state == "passed"

    def record(self, name: str, state: str, **more: object) -> None:
        """The file is whole after every step, in case the machine is taken away."""
        self.figures["steps"][name] = {"state": state, **more}
        self.out.parent.mkdir(parents=True, exist_ok=True)
        self.out.write_text(json.dumps(self.figures, indent=2) + "\n")


def launch_a_sample(device: Device) -> None:
    """What the sanitizer watches: ragged and aligned sizes, on variants that cover the parameters."""
    found = list_variants("cholesky", batch=2, n=45, target=device.target.name)
    for variant in covering_sample(
        [each for each in found if each.family != "library"], SANITIZED[device.kind], seed=0
    ):
        for shape in map(shape_of, ("2x45", "2x203", "1x264")):
            if why_illegal(variant, shape, device.target):
                continue
            a = input_for(shape, Device())
            factor, _ = load_variant(variant, device=device.kind)(a.to(device.torch_device))
            torch.testing.assert_close(factor.cpu(), torch.linalg.cholesky(a), atol=0.05, rtol=0)


def commit() -> str:
    try:
        described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    except OSError:
        return "unknown"
    return described.stdout.strip() or "unknown"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--out", type=Path, help="default: figures/DEVICE.json")
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--commit", help="for a copy that has no .git")
    parser.add_argument("--launch-a-sample", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        device = open_device(options.device)
    except InputError as error:
        parser.error(str(error))
    if options.launch_a_sample:
        launch_a_sample(device)
        return 0

    figures = {
        "device": asdict(device.fingerprint()),
        "torch": torch.__version__,
        "commit": options.commit or commit(),
        "date": datetime.now(UTC).date().isoformat(),
        "command": " ".join(["python -m benchmarks.host", *sys.argv[1:]]),
        "steps": {},
    }
    run = Run(options.out or ROOT / "figures" / f"{device.kind}.json", 60 * options.minutes, figures)
    marks = "gpu" if device.kind == "cuda" else "device and not gpu"
    folders = ["tests/variants", "tests/runtime"]  # the others import what only the daemon needs
    pytest = [sys.executable, "-m", "pytest", "-q", "--maxprocesses=8"]  # most of their time goes to compiling
    run.step("tests", "tests", [*pytest, "-m", f"({marks}) and not full", *folders])

    sample = [sys.executable, "-m", "benchmarks.host", "--device", device.kind, "--launch-a-sample"]
    if device.kind == "cuda" and (sanitizer := find_cuda_tool("compute-sanitizer")):
        # torch's allocator would hide an overrun inside one of its own blocks.
        watch = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", sanitizer, "--error-exitcode=1"]
        for tool in SANITIZERS:
            run.step(tool, "sanitizer", [*watch, f"--tool={tool}", *sample])
    else:
        run.step("sample, with no compute-sanitizer", "sanitizer", sample)

    with tempfile.TemporaryDirectory() as store:
        limits = ["--device", device.kind, "--budget", BUDGET[device.kind], "--store", store]
        if run.step("search", "search", [*TUNER, "search", *limits, "--shape", *SHAPES[device.kind]]):
            figures["results"] = beside_torch(Path(store), device, map(shape_of, SHAPES[device.kind]))
            run.record("benchmark", "passed")
    states = {name: step["state"] for name, step in run.figures["steps"].items()}
    print(f"{states}\nFigures: {os.path.relpath(run.out)}")
    return int(set(states.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
