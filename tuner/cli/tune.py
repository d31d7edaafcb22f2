"""`tuner tune`, which records a command, tunes where its time goes, and publishes."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.options import Commands, Options, add_cluster, command, duration
from tuner.cli.outcomes import exit_status, print_release, print_undecided
from tuner.cli.output import plain, print_json, print_table
from tuner.cli.rows import print_rows
from tuner.cli.run import add_command, command_of
from tuner.formatting import count, device_text, time_text
from tuner.search.defaults import DEFAULT_TOTAL_S
from tuner.store.advice import command_for
from tuner.store.files import store_folder
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import is_file_name
from tuner.workers.errors import WorkError
from tuner.workers.packages import require_tuning_packages

if TYPE_CHECKING:
    from tuner.program.recording import Recording
    from tuner.search.request import Report
    from tuner.variants.spec.op import Op

LEAST_SHARE = 0.02  # of the program's time that must be in our ops
MOST_SHOWN = 12  # of the recorded shapes


def add_to(commands: Commands) -> None:
    examples = ("tuner tune -- python train.py", "tuner tune --budget 20m -- python train.py --epochs 1")
    summary = "record a command, tune where its time goes, and publish the winners"
    parser = command(commands, "tune", run, summary, examples, store=True)
    parser.description = f"{parser.description}\nCtrl-C ends a long command, and what it has done so far is tuned."
    parser.add_argument(
        "--budget",
        type=duration,
        default=DEFAULT_TOTAL_S,
        metavar="5m",
        help=f"the most time for all of the tuning, after the command has ended; default: {DEFAULT_TOTAL_S / 60:.0f}m",
    )
    parser.add_argument(
        "--op", action="append", default=[], metavar="FILE.py", help="also tune this op of your own; repeat it for more"
    )
    add_cluster(parser)
    add_command(parser)


def run(options: Options) -> int:
    from tuner.program.processes import find_program
    from tuner.program.recording import record_command

    words, store = command_of(options), store_folder(options.store)
    find_program(words[0])
    _require_ready(store, options.ray_address)
    own_ops = [op for text in options.op for op in _own_ops(text)]
    print("tuner: recording the command; press Ctrl-C to tune what it has done so far", file=sys.stderr, flush=True)
    recording = record_command(words, store, output_to_stderr=options.json)
    _require_usable(recording)
    if recording.processes and not options.json:
        _print_recording(recording)

    from tuner.search.request import Report, Settings  # only now, because it imports torch

    report, speedup = Report(), None
    if not recording.processes:
        print(
            "tuner: nothing is tuned, because no process of the command imported torch with the table in use. A Python "
            "is left out if it lacks this package, is started with -I or -E, or has had its $PYTHONPATH replaced",
            file=sys.stderr,
        )
    elif recording.share_in_ops < LEAST_SHARE:
        print(
            f"Under {LEAST_SHARE:.0%} of the time is in ops that can be tuned, so nothing is tuned.",
            file=sys.stderr if options.json else sys.stdout,
        )
    else:
        from tuner.cli.progress import shown_progress
        from tuner.search.whole_program import tune_program

        address, max_devices = options.ray_address, options.max_devices
        settings = Settings(store, total_s=options.budget, ray_address=address, max_devices=max_devices)
        with shown_progress() as progress:
            report, speedup = tune_program(recording, own_ops, settings, progress)
    if options.json:
        print_json(report.document() | {"recorded": _document(recording), "estimated_speedup": speedup})
    elif speedup:
        _print_outcome(report, speedup, store)
    return exit_status(report)


def _require_ready(store: Path, ray_address: str | None) -> None:
    """The command may run for long, so whatever would stop the tuning is found out first."""
    from tuner.store.releases import Releases
    from tuner.store.trials import TrialLog
    from tuner.variants.build.toolchain import find_cxx, find_ninja
    from tuner.workers.ray.session import session

    require_tuning_packages()
    if ray_address is None:
        find_cxx()
        find_ninja()
    else:
        with session(0, ray_address):
            pass
    Releases(store).current()
    TrialLog(store).create()


def _own_ops(text: str) -> tuple["Op", ...]:
    """The op of a file, in each of its dtypes."""
    from tuner.variants.ops.registry import named_ops

    if not is_file_name(text.strip()):
        raise InputError(f"--op takes the file of an op of your own, not {text!r}: built-in ops are tuned without it")
    return named_ops(text)


def _require_usable(recording: "Recording") -> None:
    if recording.status and not recording.interrupted:
        how = f"signal {-recording.status}" if recording.status < 0 else f"exit status {recording.status}"
        raise WorkError(f"the command failed with {how}, so nothing is tuned")


def _print_recording(recording: "Recording") -> None:
    total_us, uses = recording.seconds * 1e6, recording.uses
    print(
        f"\nThe command ran for {time_text(total_us)} after its imports, {recording.share_in_ops:.1%} of it in our ops."
    )
    if uses:
        lines = [
            (
                f"{use.time_us / total_us:.1%}",
                time_text(use.time_us),
                f"{use.calls:,}",
                use.op,
                use.dtype,
                use.shape,
                device_text(use.device, use.threads if use.device == "cpu" else 0),
                "torch" if use.match == "fallback" else f"{use.match} row",
            )
            for use in uses[:MOST_SHOWN]
        ]
        print_table((">share", ">time", ">calls", "op", "dtype", ">shape", "device", "served by"), lines)
    if rest := uses[MOST_SHOWN:]:
        print(f"{sum(use.time_us for use in rest) / total_us:.1%} went to {count(len(rest), 'other shape')}.")
    print(flush=True)


def _print_outcome(report: "Report", speedup: float, store: Path) -> None:
    print_rows([result.row for result in report.results])
    for why in dict.fromkeys(each.why for each in report.skipped):
        shapes = [f"{each.op} at {each.shape}" for each in report.skipped if each.why == why]
        more = f", and {len(shapes) - MOST_SHOWN:,} more" if shapes[MOST_SHOWN:] else ""
        print(plain(f"Not tuned, because {why}: {'; '.join(shapes[:MOST_SHOWN])}{more}."))
    print_undecided(report.undecided)
    print_release(report, store)
    if not (report.results or report.errors or report.undecided):
        for remark in report.remarks:
            print(plain(f"{remark[0].upper()}{remark[1:]}."))
    if report.errors and not report.results:
        return
    print(
        f"Estimate: with the table, the command will be {speedup:.2f}× as fast as on torch alone, "
        "not counting start-up and imports."
    )
    print(plain(f"To use the table, run {command_for(store, 'run', '--', 'COMMAND')}"))


def _document(recording: "Recording") -> dict[str, Any]:
    fields = ("op", "dtype", "device", "threads", "shape", "match", "calls", "time_us")
    return {
        "seconds": recording.seconds,
        "share_in_ops": recording.share_in_ops,
        "uses": [{name: getattr(use, name) for name in fields} for use in recording.uses],
    }
