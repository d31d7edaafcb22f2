"""`tuner show`, and how other commands show rows too."""

from collections.abc import Container, Iterable

from tuner.cli.options import Options
from tuner.cli.output import print_json, print_tables, say, warn
from tuner.cli.reading import key_filter
from tuner.formatting import count, device_text, shape_text, time_text, variant_text
from tuner.store.advice import command_for
from tuner.store.errors import StoreError
from tuner.store.files import store_folder
from tuner.store.releases import Releases
from tuner.store.safe_text import one_line
from tuner.store.table import Key, Row, read_table
from tuner.store.undecided import NOISY_ROW, UndecidedLog
from tuner.variants.load import launches


def show(options: Options) -> None:
    releases = Releases(store_folder(options.store))
    table = read_table(options.table) if options.table else releases.current()
    path, passes, log = options.table or releases.current_path, key_filter(options), UndecidedLog(releases.store)
    rows = [row for row in table.rows if passes(row.key)]
    rows.sort(key=lambda row: list(reversed(row.shape.values())))  # by n before batch
    try:  # the store's log says something about another table only if that has the same rows
        logged = dict.fromkeys(log.noisy_rows(table.rows), NOISY_ROW) if options.table else log.shapes(table.rows)
    except StoreError as error:
        warn(f"undecided shapes are not marked: {error}")
        logged = {}
    undecided = {key: why for key, why in logged.items() if passes(key)}
    if options.json:
        waiting = [{**key.document(), "why": why} for key, why in undecided.items()]
        print_json(release=table.release, rows=[row.document() for row in rows], undecided=waiting)
        return
    if not table.rows:
        print(f"Nothing is published at {path}. Try: {command_for(releases.store, 'search', '--shape', '8x2048')}")
    elif not rows:
        print(f"No row matches. Release {table.release} has {count(len(table.rows), 'row')}: {path}")
    else:
        print_rows(rows, undecided)
        print(f"Release {table.release}, {count(len(rows), 'row')}: {path}")
    for key, why in undecided.items():
        say(f"Undecided, and to be tuned again: {key.op} in {key.dtype} at {place_text(key)}: {why}.")


def print_rows(rows: Iterable[Row], undecided: Container[Key] = ()) -> None:
    """Prints one table for each op, dtype, accuracy and device. The rows of `undecided` keys are marked."""
    lines: dict[str, list[tuple[str, ...]]] = {"torch": [], "reference": []}  # by what the baseline is
    for row in rows:
        title = f"{row.op}, {row.dtype}, {row.accuracy}, on {device_text(row.device_name, row.threads)}"
        winner = one_line(variant_text(row.variant)) + (" (undecided)" if row.key in undecided else "")
        times = time_cells(row.time_us, row.baseline_us)
        line = title, shape_text(row.shape, row.op), winner, *times, f"{row.residual:.2g}"
        lines["reference" if row.kind == launches.KIND else "torch"].append(line)
    for baseline, own in lines.items():
        print_tables((">shape", "winner", ">time", f">{baseline}", ">speed-up", ">residual"), own)


def time_cells(time_us: float | None, baseline_us: float | None) -> tuple[str, str, str]:
    """Both times, and the speed-up."""
    speedup = f"{baseline_us / time_us:.2f}×" if time_us and baseline_us else ""
    return time_text(time_us), time_text(baseline_us), speedup


def place_text(key: Key) -> str:
    return f"{shape_text(key.shape, key.op)} on {device_text(key.device_name, key.threads)}"
