"""`tuner tune`, which records a command, tunes where its time goes, and publishes."""

from pathlib import Path

from tuner.cli.options import Options
from tuner.cli.output import log, print_json, print_table, remark, say
from tuner.cli.progress import Lines, shown_progress
from tuner.cli.run import command_of, op_files_of
from tuner.cli.search import exit_status, print_undecided, release_text, require_able_to_tune
from tuner.cli.show import print_rows
from tuner.formatting import count, device_text, status_text, time_text
from tuner.program.processes import find_program
from tuner.program.recording import Recorded, Recording, record_command
from tuner.search.launches import Launches, kept_launches
from tuner.search.request import Report, Settings
from tuner.store.advice import command_for
from tuner.store.files import store_folder
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.build.toolchain import find_cxx, find_ninja
from tuner.variants.load.launches import PREFIX
from tuner.variants.ops.registry import named_ops
from tuner.variants.spec.op import Op
from tuner.workers.errors import WorkError
from tuner.workers.ray.session import session

LEAST_SHARE = 0.02  # of the program's time that must be in our ops
MOST_SHOWN, MOST_OTHERS = 12, 6  # of the recorded shapes, and of torch's other operators


def tune(options: Options) -> int:
    words, store = command_of(options), store_folder(options.store)
    find_program(words[0])
    _require_ready(store, options.ray_address)
    op_files = op_files_of(options)
    own_ops = [op for text in options.op for op in named_ops(text)]  # in each of their dtypes
    settings = Settings(store, total_s=options.budget, ray_address=options.ray_address, max_devices=options.max_devices)
    with kept_launches(settings, options.scratch, Lines()) as launches:
        remark("recording the command; press Ctrl-C to tune what it has done so far")
        with launches.answering():
            recording = record_command(
                words, store, op_files=op_files, output_to_stderr=options.json, launches=str(launches.folder)
            )
        return _tune(recording, own_ops, launches, settings, options)


def _tune(recording: Recording, own_ops: list[Op], launches: Launches, settings: Settings, options: Options) -> int:
    if recording.status and not recording.interrupted:
        raise WorkError(f"the command failed with {status_text(recording.status)}, so nothing is tuned")
    if recording.processes and not options.json:
        _print_recording(recording)

    report, estimate, launched = Report(), None, launches.ops()
    if not recording.processes:
        remark(
            "nothing is tuned, because no process of the command imported torch with the table in use. A Python is "
            "left out if it lacks this package, is started with -I or -E, or has had its $PYTHONPATH replaced"
        )
    elif recording.share_in_ops < LEAST_SHARE and not launched:
        tell = log if options.json else say
        tell(f"Under {LEAST_SHARE:.0%} of the time is in ops that can be tuned, so nothing is tuned.")
    else:
        from tuner.search.whole_program import tune_program  # only now, because its imports set variables

        with shown_progress() as progress:
            report, estimate = tune_program(recording, own_ops, settings, progress, launched)
    if options.json:
        fields = ("op", "dtype", "device", "threads", "shape", "match", "calls", "time_us")
        uses = [{name: getattr(use, name) for name in fields} for use in recording.uses]
        recorded = {"seconds": recording.seconds, "share_in_ops": recording.share_in_ops, "uses": uses}
        recorded |= {"start_up_s": recording.start_up_s, "others": [each._asdict() for each in recording.others]}
        whole, after = estimate or (None, None)
        print_json(**report.document(), recorded=recorded, estimated_speedup=whole, speedup_after_start_up=after)
    elif estimate:
        _print_report(report, recording, *estimate, settings.store)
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


def _is_triton(use: Recorded) -> bool:
    return use.op.startswith(PREFIX)


def _print_recording(recording: Recording) -> None:
    total_us, share, rows = recording.seconds * 1e6, recording.share_in_ops, []
    print(f"\nThe command ran for {time_text(total_us)} after its imports, {share:.1%} of it in our ops.")
    for use in recording.uses[:MOST_SHOWN]:
        figures = f"{use.time_us / total_us:.1%}", time_text(use.time_us), f"{use.calls:,}"
        device = device_text(use.device, use.threads if use.device == "cpu" else 0)
        served_by = f"{use.match} row" if use.match != "fallback" else "no row" if _is_triton(use) else "torch"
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


def _print_report(report: Report, recording: Recording, whole: float, after_start_up: float, store: Path) -> None:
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
    if not all(are_triton := list(map(_is_triton, recording.uses))):
        print(
            f"Estimate: with the table, the command will be {whole:.2f}× as fast as on torch alone"
            f"{', not counting Triton' if any(are_triton) else ''}. "
            f"The part after start-up and imports will be {after_start_up:.2f}× as fast."
        )
    say(f"To measure the gain, run {command_for(store, 'compare', '--', 'COMMAND')}")
    say(f"To use the table, run {command_for(store, 'run', '--', 'COMMAND')}")
