"""`tuner tune`, which records a command, tunes where its time goes, and publishes."""

from pathlib import Path

from tuner.cli.options import Options
from tuner.cli.output import log, print_json, print_table, remark, say
from tuner.cli.progress import shown_progress
from tuner.cli.run import command_of
from tuner.cli.search import exit_status, print_undecided, release_text, require_able_to_tune
from tuner.cli.show import print_rows
from tuner.formatting import count, device_text, status_text, time_text
from tuner.program.processes import find_program
from tuner.program.recording import Recording, record_command
from tuner.search.request import Report, Settings
from tuner.store.advice import command_for
from tuner.store.files import store_folder
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.build.toolchain import find_cxx, find_ninja
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import is_file_name
from tuner.variants.ops.registry import named_ops
from tuner.workers.errors import WorkError
from tuner.workers.ray.session import session

LEAST_SHARE = 0.02  # of the program's time that must be in our ops
MOST_SHOWN, MOST_OTHERS = 12, 6  # of the recorded shapes, and of torch's other operators


def tune(options: Options) -> int:
    words, store = command_of(options), store_folder(options.store)
    find_program(words[0])
    _require_ready(store, options.ray_address)
    if names := [text for text in options.op if not is_file_name(text.strip())]:
        why = "built-in ops are tuned without it"
        raise InputError(f"--op takes the file of an op of your own, not {names[0]!r}: {why}")
    own_ops = [op for text in options.op for op in named_ops(text)]  # in each of their dtypes
    remark("recording the command; press Ctrl-C to tune what it has done so far")
    recording = record_command(words, store, output_to_stderr=options.json)
    if recording.status and not recording.interrupted:
        raise WorkError(f"the command failed with {status_text(recording.status)}, so nothing is tuned")
    if recording.processes and not options.json:
        _print_recording(recording)

    report, estimate = Report(), None
    if not recording.processes:
        remark(
            "nothing is tuned, because no process of the command imported torch with the table in use. A Python is "
            "left out if it lacks this package, is started with -I or -E, or has had its $PYTHONPATH replaced"
        )
    elif recording.share_in_ops < LEAST_SHARE:
        tell = log if options.json else say
        tell(f"Under {LEAST_SHARE:.0%} of the time is in ops that can be tuned, so nothing is tuned.")
    else:
        from tuner.search.whole_program import tune_program  # only now, because its imports set variables

        address, max_devices = options.ray_address, options.max_devices
        settings = Settings(store, total_s=options.budget, ray_address=address, max_devices=max_devices)
        with shown_progress() as progress:
            report, estimate = tune_program(recording, own_ops, settings, progress)
    if options.json:
        fields = ("op", "dtype", "device", "threads", "shape", "match", "calls", "time_us")
        uses = [{name: getattr(use, name) for name in fields} for use in recording.uses]
        recorded = {"seconds": recording.seconds, "share_in_ops": recording.share_in_ops, "uses": uses}
        recorded |= {"start_up_s": recording.start_up_s, "others": [each._asdict() for each in recording.others]}
        whole, after = estimate or (None, None)
        print_json(**report.document(), recorded=recorded, estimated_speedup=whole, speedup_after_start_up=after)
    elif estimate:
        _print_report(report, *estimate, store)
    return exit_status(report)


def _require_ready(store: Path, ray_address: str | None) -> None:
    """The command may run for long, so whatever would stop the tuning is found out first."""
    require_able_to_tune()
    if ray_address is None:
        find_cxx()
        find_ninja()
    else:
        with session(0, ray_address):
            pass
    Releases(store).current()
    TrialLog(store).create()


def _print_recording(recording: Recording) -> None:
    total_us, share, rows = recording.seconds * 1e6, recording.share_in_ops, []
    print(f"\nThe command ran for {time_text(total_us)} after its imports, {share:.1%} of it in our ops.")
    for use in recording.uses[:MOST_SHOWN]:
        figures = f"{use.time_us / total_us:.1%}", time_text(use.time_us), f"{use.calls:,}"
        device = device_text(use.device, use.threads if use.device == "cpu" else 0)
        served_by = "torch" if use.match == "fallback" else f"{use.match} row"
        rows.append((*figures, use.op, use.dtype, use.shape, device, served_by))
    if rows:
        print_table((">share", ">time", ">calls", "op", "dtype", ">shape", "device", "served by"), rows)
    if rest := recording.uses[MOST_SHOWN:]:
        print(f"{sum(use.time_us for use in rest) / total_us:.1%} went to {count(len(rest), 'other shape')}.")
    _print_others(recording)
    print(flush=True)


def _print_others(recording: Recording) -> None:
    if not recording.others:
        return
    total_us = max(recording.seconds * 1e6, 1)
    share = min(sum(each.time_us for each in recording.others) / total_us, 1 - recording.share_in_ops)
    print(f"\n{share:.1%} went to operators that we cannot tune. The costliest are:")
    rows = [
        (f"{min(time_us / total_us, 1):.1%}", time_text(time_us), f"{calls:,}", name)
        for name, calls, time_us in recording.others[:MOST_OTHERS]
    ]
    print_table((">share", ">time", ">calls", "operator"), rows)
    print(f"{1 - share - recording.share_in_ops:.1%} was outside torch's operators, as in Python or in waits.")
    if any(not use.device.startswith("cpu") for use in recording.uses):
        print("These are the host's times. On a GPU, the operator that waits for a result pays for those before it.")


def _print_report(report: Report, whole: float, after_start_up: float, store: Path) -> None:
    print_rows([result.row for result in report.results])
    for why in dict.fromkeys(each.why for each in report.skipped):
        shapes = [f"{each.op} at {each.shape}" for each in report.skipped if each.why == why]
        more = f", and {len(shapes) - MOST_SHOWN:,} more" if shapes[MOST_SHOWN:] else ""
        say(f"Not tuned, because {why}: {'; '.join(shapes[:MOST_SHOWN])}{more}.")
    print_undecided(report.undecided)
    say(release_text(report, store))
    if not (report.results or report.errors or report.undecided):
        for text in report.remarks:
            say(f"{text[0].upper()}{text[1:]}.")
    if report.errors and not report.results:
        return
    print(
        f"Estimate: with the table, the command will be {whole:.2f}× as fast as on torch "
        f"alone. The part after start-up and imports will be {after_start_up:.2f}× as fast."
    )
    say(f"To measure that, run {command_for(store, 'compare', '--', 'COMMAND')}")
    say(f"To use the table, run {command_for(store, 'run', '--', 'COMMAND')}")
