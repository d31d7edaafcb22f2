"""`tuner show`."""

import json
from pathlib import Path

from tuner.cli.options import Commands, Options, command
from tuner.cli.output import print_json
from tuner.cli.rows import print_rows
from tuner.formatting import count
from tuner.store.files import store_folder


def add_to(commands: Commands) -> None:
    parser = command(commands, "show", run, "list the published winners", store=True)
    parser.add_argument("table", nargs="?", type=Path, metavar="FILE", help="a table; default: the store's")


def run(options: Options) -> None:
    from tuner.store.releases import Releases
    from tuner.store.table import read_table

    releases = Releases(store_folder(options.store))
    table = read_table(options.table) if options.table else releases.current()
    path = options.table or releases.current_path
    rows = sorted(table.rows, key=lambda row: list(json.loads(row.shape).values())[::-1])
    if options.json:
        print_json({"release": table.release, "rows": [row.document() for row in rows]})
    elif not rows:
        print(f"Nothing is published at {path}. Try: tuner search --shape 8x2048")
    else:
        print_rows(rows)
        print(f"Release {table.release}, {count(len(rows), 'row')}: {path}")
