"""What commands print, and where they may write. Nothing here reads markup, so any text stays text."""

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.store.files import TABLE_NAME, store_folder
from tuner.store.safe_text import one_line, plain
from tuner.variants.errors import InputError, OpFileWarning

if TYPE_CHECKING:
    from rich.console import Console

UNDECIDED = 4  # the exit status if nothing failed, but the machine was too busy to time something
# How the names of a store's own files start. SQLite keeps journals beside each database.
_STORE_FILES = (TABLE_NAME, "trials.sqlite", "finals.sqlite", "jobs.sqlite", "workloads.sqlite")
_DAEMON_FILES = (
    *("tuner.toml", "token", "read-token", "program-token"),
    *("night.json", "night-workloads.json", "daemon.url", "daemon.lock", "running.lock"),
)


def say(text: str) -> None:
    print(plain(text))


def log(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def remark(text: str) -> None:
    log(f"tuner: {text}")


def warn(text: str) -> None:
    remark(f"warning: {text}")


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


def print_json(document: object = None, /, **fields: object) -> None:
    print(json.dumps(document or fields, indent=2, allow_nan=False))


def console(*, errors: bool = False) -> "Console":
    """A console that wraps lines only on a terminal."""
    from rich.console import Console  # rich is slow to import, and `tuner run` needs none of it

    on_terminal = (sys.stderr if errors else sys.stdout).isatty()
    return Console(stderr=errors, markup=False, emoji=False, highlight=False, width=None if on_terminal else 1000)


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


def print_tables(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row begins with a title. There is one table for each title."""
    tables: dict[object, list[list[object]]] = {}
    for title, *cells in rows:
        tables.setdefault(title, []).append(cells)
    for title, table in tables.items():
        print(one_line(title))
        print_table(headings, table)
        print()


def is_store(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (*_STORE_FILES, *_DAEMON_FILES, "releases"))


def outside_store(path: Path, named_store: str | None) -> Path:
    """Returns the path of an export, unless writing there would replace one of the store's own files."""
    store, resolved = store_folder(named_store).resolve(), path.resolve()
    is_own_name = resolved.name.startswith(_STORE_FILES) or resolved.name in _DAEMON_FILES
    if resolved.parent == store / "releases" or (resolved.parent == store and is_own_name):
        raise InputError(f"{path} belongs to the store: export to another file")
    return path
