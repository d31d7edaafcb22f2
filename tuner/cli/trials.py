"""`tuner trials`."""

import json
import re
from pathlib import Path

from tuner.cli.options import SHOWN_TRIALS, Options
from tuner.cli.output import outside_store, print_tables, say, warn
from tuner.cli.reading import DEVICE_TYPES, op_name, shape_keys
from tuner.formatting import count, device_text, first_line, shape_text, time_text, variant_text
from tuner.store.files import store_folder
from tuner.store.trials import Filter, Trial, TrialLog
from tuner.variants.errors import InputError

_PIECE = 100  # the trials that are printed at a time as JSON
# Parquet under one of these names would fail in the program that opens it.
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".txt", ".md", ".html", ".xml", ".yaml", ".jsonl", ".ndjson", ".gz", ".zip")


def trials(options: Options) -> None:
    log, device = TrialLog(store_folder(options.store)), (options.device or "").lower()
    kind = device if device in DEVICE_TYPES else None
    equal = {name: getattr(options, name) for name in ("dtype", "threads", "accuracy", "outcome")}
    equal |= {"op": op_name(options), "device": kind}
    only = Filter(equal, shape_keys(options), "" if kind else device, options.variant or "", failed=options.failed)
    if options.export is not None:
        if not log.count(only):
            raise InputError(f"no trial in {store_folder(options.store)} matches, so there is nothing to export")
        is_url = re.match(r"sqlite:|[A-Za-z][A-Za-z0-9+]*://", options.export, re.IGNORECASE)
        written = _export_studies(log, only, options) if is_url else _export_space(log, only, options)
        if not options.json:
            say(f"Wrote {written} to {options.export}")
    if options.json:
        _print_documents(log.documents(only, options.last))
    elif options.export is None:
        _print(log.find(only, last=options.last or SHOWN_TRIALS), log.count(only))


def _export_space(log: TrialLog, only: Filter, options: Options) -> str:
    from tuner.store.spaces import SUFFIXES, write_space

    path = Path(options.export)
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS or not path.name:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}")
    rows = write_space(outside_store(path, options.store), log.find(only, last=options.last))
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

    if (number := min(log.count(only), options.last or 10**9)) > MOST_EXPORTED:
        advice = "choose some with --op, --shape or --last"
        raise InputError(f"{number:,} trials are over the limit of {MOST_EXPORTED:,}: {advice}")
    studies = write_studies(outside_store(Path(found[1]), options.store), log.find(only, last=options.last))
    return f"{count(number, 'trial')} in {studies:,} {'study' if studies == 1 else 'studies'}"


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


def _print(found: list[Trial], total: int) -> None:
    rows = []
    for trial in found:
        setting, finding = trial.setting, trial.finding
        shape, device = shape_text(setting.shape, setting.op), device_text(setting.device_name, setting.threads)
        title = f"{setting.op} in {setting.dtype} at {shape}, {setting.accuracy}, on {device}"
        error = None if finding.error is None else f"{finding.error:.2f}"
        outcome = "ok" if finding.ok else f"{finding.outcome}: {first_line(finding.message)}"
        rows.append((title, trial.id, variant_text(trial.variant), time_text(finding.time_us), error, outcome))
    print_tables((">id", "variant", ">time", ">error/limit", "outcome"), rows)
    shown = f", the latest {len(found):,} shown" if len(found) < total else ""
    print(f"{count(total, 'trial')}{shown}.")
