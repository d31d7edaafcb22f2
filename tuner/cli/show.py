"""`tuner show`."""

from pathlib import Path
from typing import TYPE_CHECKING

from tuner.cli.filters import add_filters, key_filter
from tuner.cli.options import Commands, Options, command
from tuner.cli.output import plain, print_json, warn
from tuner.cli.rows import print_rows
from tuner.formatting import count, device_text, shape_text
from tuner.store.advice import command_for
from tuner.store.errors import StoreError
from tuner.store.files import store_folder
from tuner.store.rows import Key

if TYPE_CHECKING:
    from tuner.store.table import Table


def add_to(commands: Commands) -> None:
    examples = ("tuner show", "tuner show --op cholesky_solve --dtype float64")
    parser = command(commands, "show", run, "list the published winners", examples, store=True)
    parser.add_argument("table", nargs="?", type=Path, metavar="FILE", help="a table's file; default: the store's")
    add_filters(parser)


def run(options: Options) -> None:
    from tuner.store.releases import Releases
    from tuner.store.table import read_table

    releases = Releases(store_folder(options.store))
    table = read_table(options.table) if options.table else releases.current()
    path = options.table or releases.current_path
    passes = key_filter(options)
    rows = [row for row in table.rows if passes(row.key)]
    rows.sort(key=lambda row: list(reversed(row.shape.values())))  # by n before batch
    undecided = {key: why for key, why in _undecided(options, table).items() if passes(key)}
    if options.json:
        waiting = [{**key.document(), "why": why} for key, why in undecided.items()]
        print_json({"release": table.release, "rows": [row.document() for row in rows], "undecided": waiting})
        return
    if not table.rows:
        print(f"Nothing is published at {path}. Try: {command_for(releases.store, 'search', '--shape', '8x2048')}")
    elif not rows:
        print(f"No row matches. Release {table.release} has {count(len(table.rows), 'row')}: {path}")
    else:
        print_rows(rows, undecided)
        print(f"Release {table.release}, {count(len(rows), 'row')}: {path}")
    for key, why in undecided.items():
        where = f"{shape_text(key.shape, key.op)} on {device_text(key.device_name, key.threads)}"
        print(plain(f"Undecided, and to be tuned again: {key.op} in {key.dtype} at {where}: {why}."))


def _undecided(options: Options, table: "Table") -> dict[Key, str]:
    """The store's log says something about another table only if that has the same rows."""
    from tuner.store.undecided import NOISY_ROW, UndecidedLog

    log = UndecidedLog(store_folder(options.store))
    try:
        return dict.fromkeys(log.noisy_rows(table.rows), NOISY_ROW) if options.table else log.shapes(table.rows)
    except StoreError as error:
        warn(f"undecided shapes are not marked: {error}")
        return {}
