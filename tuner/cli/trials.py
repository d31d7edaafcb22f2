"""`tuner trials`."""

import json
import re
from pathlib import Path

from tuner.cli.filters import DEVICE_TYPES, add_filters, op_name, shape_keys
from tuner.cli.options import Commands, Options, command, outside_store, whole
from tuner.cli.output import plain, print_table, warn
from tuner.formatting import count, device_text, first_line, shape_text, time_text
from tuner.store.files import store_folder
from tuner.store.safe_text import one_line
from tuner.store.trials import Filter, Outcome, Trial, TrialLog
from tuner.variants.errors import InputError
from tuner.variants.spec.family import ACCURACIES

SHOWN = 200  # the trials that a table shows, unless --last says otherwise
_PIECE = 100  # the trials that are printed at a time as JSON
# Parquet under one of these names would fail in the program that opens it.
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".txt", ".md", ".html", ".xml", ".yaml", ".jsonl", ".ndjson", ".gz", ".zip")


def add_to(commands: Commands) -> None:
    examples = (
        "tuner trials --failed",
        "tuner trials --shape 8x2048 --dtype float32 --export space.parquet",
        "tuner trials --export sqlite:///studies.db",
    )
    parser = command(commands, "trials", run, "list trials, with the cause of each failure", examples, store=True)
    add_filters(parser)
    parser.add_argument("--threads", type=whole(1, 1024), metavar="N", help="only trials with this many CPU threads")
    parser.add_argument("--accuracy", choices=ACCURACIES, help="only this accuracy")
    parser.add_argument("--variant", metavar="TEXT", help="only ids that contain this, such as packed or tile=64")
    parser.add_argument("--outcome", choices=[str(outcome) for outcome in Outcome], help="only this outcome")
    parser.add_argument("--failed", action="store_true", help="only outcomes other than ok")
    parser.add_argument(
        "--last", type=whole(1, 10**9), metavar="N", help=f"the latest N; a table shows {SHOWN} by default"
    )
    parser.add_argument(
        "--export",
        metavar="FILE",
        help="write a space for tuner replay (.parquet, .csv, .tsv or .json), or Optuna studies (sqlite:///FILE)",
    )


def run(options: Options) -> None:
    log, device = TrialLog(store_folder(options.store)), (options.device or "").lower()
    kind = device if device in DEVICE_TYPES else None
    only = Filter(
        {
            "op": op_name(options),
            "dtype": options.dtype,
            "threads": options.threads,
            "accuracy": options.accuracy,
            "outcome": options.outcome,
            "device": kind,
        },
        shapes=shape_keys(options),
        name_has="" if kind else device,
        variant_has=options.variant or "",
        failed=options.failed,
    )
    if options.export is not None:
        if not log.count(only):
            raise InputError(f"no trial in {store_folder(options.store)} matches, so there is nothing to export")
        is_url = re.match(r"sqlite:|[A-Za-z][A-Za-z0-9+]*://", options.export, re.IGNORECASE)
        written = _export_studies(log, only, options) if is_url else _export_space(log, only, options)
        if not options.json:
            print(plain(f"Wrote {written} to {options.export}"))
    if options.json:
        _print_documents(log.documents(only, options.last))
    elif options.export is None:
        _print(log.find(only, last=options.last or SHOWN), log.count(only))


def _export_space(log: TrialLog, only: Filter, options: Options) -> str:
    from tuner.store.spaces import SUFFIXES, write_space

    path = Path(options.export)
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS or not path.name:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}")
    rows = write_space(outside_store(path, options), log.find(only, last=options.last))
    if suffix and suffix not in SUFFIXES:
        advice = f"; for Optuna studies, export to sqlite:///{path}" if suffix in (".db", ".sqlite", ".sqlite3") else ""
        warn(f"{path} holds Parquet, as its name ends in none of {', '.join(SUFFIXES)}{advice}")
    return count(rows, "row")


def _export_studies(log: TrialLog, only: Filter, options: Options) -> str:
    found = re.fullmatch(r"sqlite:///([^?]+)", options.export)
    if not found or found[1] == ":memory:":
        raise InputError(
            "Optuna studies go to sqlite:///FILE, with a fourth slash if the path is absolute, and no options"
        )
    from tuner.search.sampling.optuna_export import MOST_EXPORTED, write_studies

    if (trials := min(log.count(only), options.last or 10**9)) > MOST_EXPORTED:
        raise InputError(
            f"{trials:,} trials are over the limit of {MOST_EXPORTED:,}: choose some with --op, --shape or --last"
        )
    studies = write_studies(outside_store(Path(found[1]), options), log.find(only, last=options.last))
    return f"{count(trials, 'trial')} in {studies:,} {'study' if studies == 1 else 'studies'}"


def _print_documents(documents: list[str]) -> None:
    """Prints in pieces. As one text they may be 100 MB, which printing would copy several times."""
    print('{"trials": [', end="")
    for at in range(0, len(documents), _PIECE):
        if at > 0:
            print(",")
        print(_escaped(",\n".join(documents[at : at + _PIECE])), end="")
    print("]}")


def _escaped(text: str) -> str:
    """SQLite's JSON escapes only ASCII's control codes, but a terminal obeys some other characters too."""
    if text.isascii() and "\x7f" not in text:
        return text
    return re.sub(r"[^\x00-\x7e]", lambda found: json.dumps(found[0])[1:-1], text)


def _print(trials: list[Trial], total: int) -> None:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        setting = trial.setting
        device = device_text(setting.device_name, setting.threads)
        shape = shape_text(setting.shape, setting.op)
        title = f"{setting.op} in {setting.dtype} at {shape}, {setting.accuracy}, on {device}"
        groups.setdefault(title, []).append(trial)
    for title, group in groups.items():
        print(one_line(title))
        print_table(
            (">id", "variant", ">time", ">error/limit", "outcome"),
            (
                (
                    trial.id,
                    trial.variant.partition("/")[2],
                    time_text(trial.finding.time_us),
                    None if trial.finding.error is None else f"{trial.finding.error:.2f}",
                    "ok" if trial.finding.ok else f"{trial.finding.outcome}: {first_line(trial.finding.message)}",
                )
                for trial in group
            ),
        )
        print()
    shown = f", the latest {len(trials):,} shown" if len(trials) < total else ""
    print(f"{count(total, 'trial')}{shown}.")
