"""Everything that needs this machine's device, in four parts. Each stands alone and ends within --minutes.

cholesky  the README's main job, and then Cholesky's speed at each shape of `cholesky15`
ops       `tuner tune` and `tuner run` on a training script, and then every other op
triton    `tuner tune` on a Triton kernel, beside Triton's own tuner. It has not yet run on a GPU
checks    launches of the starting points, bare and under compute-sanitizer, and the tests that need the device

With --device cpu it is the same code, on less work, and the part triton runs only if it is named.
"""

import argparse
import contextlib
import faulthandler
import importlib.metadata
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.host.parts import PARTS
from benchmarks.host.steps import ROOT, run_part

PACKAGES = ("torch", "triton", "ray", "optuna")


def output_of(*command: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    return None


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.host", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all, one after another")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--out", type=Path, default=ROOT / "figures", help="each part writes a folder in it")
    parser.add_argument("--minutes", type=float, default=8, help="for each part; default: 8")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="run only the steps with such a text in their name")
    parser.add_argument("--commit", help="for a copy that has no .git")
    options = parser.parse_args()
    if not 0.25 <= options.minutes <= 24 * 60:
        parser.error("--minutes must be from 0.25 to 1440")
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}: choose from {', '.join(PARTS)}")
    plans = {
        part: steps
        for part in options.parts or [each for each in PARTS if each != "triton" or options.device == "cuda"]
        if (steps := [x for x in PARTS[part](options.device) if any(text in x.name for text in options.only or [""])])
    }
    if not plans:
        parser.error("no step has such a name")
    for name in list(os.environ):  # as `tuner` does, because these could tie every worker to one core
        if name.startswith(("OMP_", "GOMP_", "KMP_")) and name != "OMP_NUM_THREADS":
            del os.environ[name]
    if options.device == "cpu":
        os.environ |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    if not any((ROOT / "variants/load/native").glob("*.so")):  # the package is not installed
        subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "--inplace"], cwd=ROOT, check=False)
    facts = {
        "commit": options.commit or output_of("git", "describe", "--always", "--dirty"),
        "date": datetime.now(UTC).date().isoformat(),
        "command": " ".join([parser.prog, *sys.argv[1:]]),
        "gpus": output_of("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"),
        "cpus": len(os.sched_getaffinity(0)),
        **{name: next((x.version for x in importlib.metadata.distributions(name=name)), None) for name in PACKAGES},
    }
    passed = []
    for part, steps in plans.items():
        # This is a last resort: even looking at a process can hang, if it is stuck in the NVIDIA driver.
        faulthandler.dump_traceback_later(60 * options.minutes + 1, exit=True)
        passed.append(run_part(steps, 60 * options.minutes, options.out.absolute() / part, facts))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
