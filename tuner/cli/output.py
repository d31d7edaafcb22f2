"""Tables and JSON on standard output. Nothing here reads markup, so any text stays text."""

import contextlib
import json
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tuner.store.safe_text import plain as plain
from tuner.variants.errors import OpFileWarning

if TYPE_CHECKING:
    from rich.console import Console


def console(*, errors: bool = False) -> "Console":
    """A console that wraps lines only on a terminal."""
    from rich.console import Console  # rich is slow to import, and `tuner run` needs none of it

    on_terminal = (sys.stderr if errors else sys.stdout).isatty()
    return Console(stderr=errors, markup=False, emoji=False, highlight=False, width=None if on_terminal else 1000)


def warn(text: str) -> None:
    print(plain(f"tuner: warning: {text}"), file=sys.stderr)


@contextlib.contextmanager
def op_file_warnings_in_one_line() -> Iterator[None]:
    """Python's own form would point at our source, and not at the user's file."""
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if category is OpFileWarning:
                warn(str(message))
            else:
                show_others(message, category, *place)

        warnings.showwarning = show  # type: ignore[assignment]
        yield


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with > marks a column of figures, which is aligned to the right."""
    from rich import box
    from rich.table import Table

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
