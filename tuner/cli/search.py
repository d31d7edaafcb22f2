"""`tuner search` and `tuner nightly`, and what every command that tunes says at its end."""

import os
from collections.abc import Sequence
from pathlib import Path

from tuner.cli.options import Options
from tuner.cli.output import UNDECIDED, print_json, remark, say
from tuner.cli.progress import shown_progress
from tuner.cli.reading import op_of, shapes_to_tune
from tuner.cli.show import print_rows
from tuner.formatting import count
from tuner.search.defaults import budget_for
from tuner.search.request import Report, Request
from tuner.store.advice import command_for
from tuner.store.files import TABLE_NAME, store_folder
from tuner.variants.errors import InputError
from tuner.variants.spec import private_torch
from tuner.workers.packages import require_tuning_packages
from tuner.workers.progress import Unfinished

NIGHT_STATUS = {"improved": 0, "failed": 1, "unchanged": 3, "undecided": UNDECIDED}


def search(options: Options) -> int:
    require_able_to_tune()
    from tuner.search import run

    op, store = op_of(options), store_folder(options.store)
    shapes = shapes_to_tune(options, op)
    cores = os.cpu_count() or 1  # not the limits: a program under a quota may well start a thread for each core
    if options.ray_address is None and (options.threads or 0) > 4 * cores:
        raise InputError(f"--threads {options.threads} is over four times this machine's {cores} cores")
    as_typed = ("threads", "accuracy", "trials", "sampler", "seed", "ray_address", "max_devices")
    settings = {name: getattr(options, name) for name in as_typed}
    settings |= {"budget_s": budget_for(options.trials, options.budget), "publish": not options.no_publish}
    request = Request(store, op, shapes, run.device_type_of(options.device, options.ray_address), **settings)
    with shown_progress() as progress:
        report = run.search(request, progress)

    if options.json:
        print_json(report.document())
        return exit_status(report)
    if results := report.results:
        print_rows([each.row for each in results])
        ran, reused = sum(each.trials_run for each in results), sum(each.trials_reused for each in results)
        failed = sum(each.trials_failed for each in results)
        failures = f", {failed:,} failed: see {command_for(store, 'trials', '--failed')}" if failed else "."
        print(f"{count(ran, 'trial')} run, {reused:,} reused{failures}")
    print_undecided(report.undecided)
    say(release_text(report, store) if request.publish else "Nothing was published, as asked.")
    return exit_status(report)


def nightly(options: Options) -> int:
    require_able_to_tune()
    from tuner.service.config_file import config_path, read_config
    from tuner.service.nightly import run_night

    store = store_folder(options.store)
    config = read_config(config_path(options.config, store))
    with shown_progress() as progress:
        night = run_night(config, store, progress)
    skipped = (f"skipped {each.op} at {each.shape}: {each.why}" for each in night.skipped)
    for line in (*night.remarks, *skipped, *night.errors):
        remark(line)
    if options.json:
        print_json(night.document())
    else:
        print_rows([result.row for result in night.results])
        print_undecided(night.undecided)
        release = "no new release" if night.release is None else f"published release {night.release}"
        print(f"{night.status.capitalize()}: {release}.")
        if night.report:
            say(f"Report: {night.report}")
    return NIGHT_STATUS[night.status]


def require_able_to_tune() -> None:
    """Call this before importing the search. A worker would refuse too, but only after a recording and Ray's start."""
    private_torch.require_all()
    require_tuning_packages()


def print_undecided(undecided: Sequence[Unfinished]) -> None:
    for each in undecided:
        say(f"Undecided: {each}.")
    if undecided:
        print("Run the command again when the machine is quieter. A night also tries its own ops again.")


def release_text(report: Report, store: Path) -> str:
    if report.release is not None:
        return f"Published release {report.release}: {store / TABLE_NAME}"
    if report.results:
        shapes = "the decided shapes" if report.errors or report.undecided else "these shapes"
        return f"Nothing was published: no new kernel beat what serves {shapes} now."
    why = "the tuning failed" if report.errors else "nothing was decided" if report.undecided else "no shape was begun"
    return f"Nothing was published, because {why}."


def exit_status(report: Report) -> int:
    """Also prints the errors."""
    for error in report.errors:
        remark(f"could not tune {error}")
    return 1 if report.errors else UNDECIDED if report.undecided else 0
