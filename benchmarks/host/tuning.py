"""The step that tunes one shape, and times its winner afresh beside torch, as `tuner search` and `tuner bench` do."""

import contextlib
import functools

from benchmarks.common import op_of
from benchmarks.host.reports import report, report_fault, report_kernels
from tuner.cli.progress import Lines
from tuner.formatting import first_line
from tuner.inspection.bench import bench_on
from tuner.inspection.contenders import Comparison, Contender
from tuner.search.request import Request
from tuner.search.run import device_type_of, search_on
from tuner.store.files import store_folder
from tuner.store.trials import Trial
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target
from tuner.workers.pool import Pool
from tuner.workers.ray.opening import ray_pool

HANG_S = 10
FURTHER_TRIALS = 4  # on a GPU, after the starting points; a CPU gets two trials in all
_open_pools = contextlib.ExitStack()  # never closed: the runner is ended together with its Ray


class Reporting(Lines):
    def tried(self, trial: Trial) -> None:
        super().tried(trial)
        report_trial(trial)

    def warn(self, text: str) -> None:
        """A failure of the gate comes this way."""
        super().warn(text)
        report(warnings=text)


def report_trial(trial: Trial) -> None:
    if not (finding := trial.finding).ok:
        report_fault(f"{trial.variant} at {trial.setting.shape.text}: {finding.outcome}: {first_line(finding.message)}")
    elif trial.build_s is not None:  # the baseline has no build
        report_kernels()


@functools.cache
def shared_pool(device: str) -> Pool:
    return _open_pools.enter_context(ray_pool(device_type_of(device, None), None, progress=Reporting()))


def tune(device: str, op_text: str, shape_text: str) -> None:
    op, pool, store = op_of(op_text), shared_pool(device), store_folder(None)
    shape, device_kind = Shape.parse(op.axes, shape_text), pool.device_kinds()[0]
    starts = op.starting_variants(shape, get_target(device_kind.fingerprint.target))
    trials = 2 if device == "cpu" else len(starts) + FURTHER_TRIALS
    request = Request(store, op, (shape,), device_type_of(device, None), trials=trials, hang_s=HANG_S)
    found = search_on(pool, request, pool.progress)
    if not found.results:
        report_fault("; ".join(map(str, (*found.errors, *found.undecided))))
        return
    (result,) = found.results
    contenders = [Contender("baseline", op.baseline_variant.id, None)]
    if result.row.variant != op.baseline_variant.id:
        contenders.append(Contender("published", result.row.variant, result.row.binary))
    benchmark = pool.complete(bench_on(pool, device_kind, Comparison(op, shape, request.accuracy, contenders, "")))
    for contender, finding in benchmark.failures:
        report_fault(f"the winner, {contender.variant}, failed its check: {finding.message}")
    theirs, ours = benchmark.timings[0], benchmark.timings[-1]  # if torch has won, its times stand for both
    report_kernels(len(benchmark.timings) - 1)
    times_us = {
        "time_us": ours.time_us,
        "torch_us": theirs.time_us,
        "device_time_us": ours.device_time_us,
        "torch_device_time_us": theirs.device_time_us,
        "limit_us": benchmark.least_time_us,
    }
    report(
        results={
            "speedup": round(ours.speedup, 2),
            **{name: time_us and round(time_us, 1) for name, time_us in times_us.items()},
            "variant": ours.variant,
            "trials": result.trials_run + result.trials_reused,
            "device": device_kind.fingerprint.name,
            "toolchain": device_kind.toolchain,
        }
    )
