"""The steps that use the product as the README does: through its commands, and through `load_dispatch`."""

import csv
import json
import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import OP, TUNER, medians_us, shape_of
from benchmarks.host.reports import report, report_fault, report_kernels
from benchmarks.host.tuning import report_trial
from tuner import load_dispatch
from tuner.store.files import store_folder
from tuner.store.trials import TrialLog
from tuner.variants import faults
from tuner.variants.load.devices import open_device
from tuner.variants.load.launches import PREFIX
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape
from tuner.workers.ray.session import environment

TRAINING = (sys.executable, str(Path(__file__).with_name("training.py")))
TRITON_TRAINING = (sys.executable, str(Path(__file__).with_name("triton_training.py")))
ROW_FIELDS = ("op", "shape", "variant", "time_us", "baseline_us", "device_name", "toolchain")


def search(shape: str, *options: str) -> None:
    _tune_with("search", "--json", "--shape", shape, *options)


def serve(device_name: str, shape_text: str) -> None:
    """Times `torch.linalg.cholesky`, which waits for `info`, beside the two ways in which a program gets ours."""
    dispatch, device, shape = load_dispatch(), open_device(device_name), shape_of(shape_text)
    case = OP.gate.timing_case(shape, "strict", device.torch_device)
    (a,) = case.inputs
    with dispatch.record() as workload:
        factors = [dispatch.cholesky(a)]
        with dispatch.patch_torch():
            factors.append(torch.linalg.cholesky(a))
    for factor in factors:
        if fault := case.judge((factor, torch.zeros(len(a), dtype=torch.int32))).fault:
            report_fault(fault)
    choice = dispatch.select("cholesky", device=device.torch_device, dtype=a.dtype, **shape)
    if choice.variant != OP.baseline_variant.id:
        report_kernels(sum(use.calls for use in workload.uses if use.match == "exact"))
    torch_us, time_us = medians_us(device, partial(torch.linalg.cholesky, a), partial(dispatch.cholesky, a))
    with dispatch.patch_torch():
        direct_us, patched_us = medians_us(device, partial(dispatch.cholesky, a), partial(torch.linalg.cholesky, a))
    report(
        results={
            "speedup": round(torch_us / time_us, 2),
            "time_us": round(time_us, 1),
            "torch_us": round(torch_us, 1),
            "patched_over_direct": round(patched_us / direct_us, 3),
            "variant": choice.variant,
        }
    )


def tune(budget: str) -> None:
    document = _tune_with("tune", "--json", "--budget", budget, "--", *TRAINING)
    report(results={"estimated_speedup": document["estimated_speedup"], "recorded": document["recorded"]})


def run() -> None:
    """The training script must end with the same loss under `tuner run`, recorded or not, as on torch alone."""
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "workload.csv")
        prefixes = ((), (*TUNER, "run", "--"), (*TUNER, "run", "--record", str(recording), "--"))
        alone, served, recorded = (_json_from(*prefix, *TRAINING) for prefix in prefixes)
        uses = list(csv.DictReader(recording.read_text().splitlines()))
    dispatch = load_dispatch()
    for use in uses:
        op = get_op(use["op"], use["dtype"])
        shape = Shape.parse(op.axes, use["shape"])
        choice = dispatch.select(op.name, device=use["device"], dtype=op.precision.dtype, **shape)
        if use["match"] != "fallback" and choice.variant != op.baseline_variant.id:
            report_kernels(int(use["calls"]))
    for outcome in (served, recorded):
        if not math.isclose(outcome["loss"], alone["loss"], rel_tol=1e-4):
            report_fault(f"the loss is {outcome['loss']}, and on torch alone it is {alone['loss']}")
    seconds = {"alone_s": alone["seconds"], "served_s": served["seconds"], "recorded_s": recorded["seconds"]}
    report(results={"speedup": round(alone["seconds"] / served["seconds"], 2), **seconds})


def beside_triton(budget: str) -> None:
    """Triton's own tuner, and then `tuner tune` and `tuner run`. Each tuner starts with an empty cache of builds."""
    with tempfile.TemporaryDirectory() as cache, environment({"TRITON_CACHE_DIR": cache}):
        alone = _json_from(*TRITON_TRAINING)
    with tempfile.TemporaryDirectory() as cache, environment({"TRITON_CACHE_DIR": cache}):
        start = time.perf_counter()
        rows = _json_from(*TUNER, "tune", "--json", "--budget", budget, "--", *TRITON_TRAINING)["results"]
        tune_s, served = time.perf_counter() - start, _json_from(*TUNER, "run", "--", *TRITON_TRAINING)
    trials = [trial for trial in TrialLog(store_folder(None)).find() if trial.setting.op.startswith(PREFIX)]
    for trial in trials:
        if not faults.does_not_compile(trial.finding.message):  # some of the configs are meant not to fit
            report_trial(trial)
    if served["timed"]:
        report_fault(f"Triton timed {served['timed']} configs in the served run")
    if not math.isclose(served["loss"], alone["loss"], rel_tol=1e-2):
        report_fault(f"the loss is {served['loss']}, and with Triton's own tuner it is {alone['loss']}")
    speedup = round(alone["later_step_s"] / served["later_step_s"], 3)
    ours = {"tune_s": round(tune_s, 1), "trials": len(trials), "winners": [row["variant"] for row in rows]}
    report(results={"speedup": speedup, **ours, "triton": alone, "served": served})


def _tune_with(*arguments: str) -> Any:
    """Runs a command that tunes. Its progress goes to the log, and its trials are reported even if it fails."""
    try:
        document = _json_from(*TUNER, *arguments)
    finally:
        for trial in TrialLog(store_folder(None)).find():
            report_trial(trial)
    for row in document["results"]:
        report(results={name: row[name] for name in ROW_FIELDS})
    return document


def _json_from(*command: str) -> Any:
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
