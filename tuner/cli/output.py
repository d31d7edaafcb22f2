"""Tables and JSON on standard output. Nothing here reads markup, so any text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from tuner.store.safe_text import plain as plain


def console(*, errors: bool = False) -> Console:
    """A console that wraps lines only on a terminal."""
    on_terminal = (sys.stderr if errors else sys.stdout).isatty()
    return Console(stderr=errors, markup=False, emoji=False, highlight=False, width=None if on_terminal else 1000)


def warn(text: str) -> None:
    print(plain(f"tuner: warning: {text}"), file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with > marks a column of figures, which is aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        figures = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if figures else "left", overflow="fold", no_wrap=figures)
    for row in rows:
        table.add_row(*("" if cell is None else plain(cell) for cell in row))
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
