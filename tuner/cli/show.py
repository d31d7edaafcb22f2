"""`tuner show`."""

import json
from pathlib import Path

from tuner.cli.filters import add_filters, key_filter
from tuner.cli.options import Commands, Options, command
from tuner.cli.output import print_json
from tuner.cli.rows import print_rows
from tuner.formatting import count
from tuner.store.files import store_folder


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
    rows.sort(key=lambda row: list(reversed(json.loads(row.shape).values())))  # by n before batch
    if options.json:
        print_json({"release": table.release, "rows": [row.document() for row in rows]})
    elif not table.rows:
        print(f"Nothing is published at {path}. Try: tuner search --shape 8x2048")
    elif not rows:
        print(f"No row matches. Release {table.release} has {count(len(table.rows), 'row')}: {path}")
    else:
        print_rows(rows)
        print(f"Release {table.release}, {count(len(rows), 'row')}: {path}")
