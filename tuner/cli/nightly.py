"""`tuner nightly` and `tuner report`."""

import sys
from pathlib import Path

from tuner.cli.options import Commands, Options, add_config, command, outside_store
from tuner.cli.outcomes import UNDECIDED, print_undecided
from tuner.cli.output import plain, print_json, warn
from tuner.cli.rows import print_rows
from tuner.store.files import store_folder

STATUS = {"improved": 0, "failed": 1, "unchanged": 3, "undecided": UNDECIDED}


def add_to(commands: Commands) -> None:
    examples = ("tuner nightly --config tuner.toml",)
    parser = command(commands, "nightly", nightly, "tune once within a budget, for cron or CI", examples, store=True)
    parser.description = (
        f"{parser.description}\nExit status: 0 if the table improved, 3 if not, 1 on a failure, 2 on bad input,\n"
        "and 4 if the machine was too busy to decide a shape."
    )
    add_config(parser)

    parser = command(
        commands, "report", report, "write the pages as one HTML file", ["tuner report tuning.html"], store=True
    )
    parser.add_argument(
        "file", type=Path, nargs="?", default=Path("report.html"), metavar="FILE", help="default: report.html"
    )


def nightly(options: Options) -> int:
    from tuner.cli.progress import shown_progress
    from tuner.service.config_file import config_path, read_config
    from tuner.service.nightly import run_night

    store = store_folder(options.store)
    config = read_config(config_path(options.config, store))
    with shown_progress() as progress:
        night = run_night(config, store, progress)
    skipped = (f"skipped {each.op} at {each.shape}: {each.why}" for each in night.skipped)
    for line in (*night.remarks, *skipped, *night.errors):
        print(plain(f"tuner: {line}"), file=sys.stderr)
    if options.json:
        print_json(night.document())
    else:
        print_rows([result.row for result in night.results])
        print_undecided(night.undecided)
        outcome = "no new release" if night.release is None else f"published release {night.release}"
        print(f"{night.status.capitalize()}: {outcome}.")
        if night.report:
            print(plain(f"Report: {night.report}"))
    return STATUS[night.status]


def report(options: Options) -> None:
    from tuner.service.pages import write_report

    write_report(store_folder(options.store), outside_store(options.file, options))
    if options.file.suffix.lower() not in ("", ".html", ".htm"):
        warn(f"{options.file} holds HTML, whatever its name says")
    if options.json:
        print_json({"file": str(options.file.absolute())})
    else:
        print(f"Wrote {options.file.absolute()}")
