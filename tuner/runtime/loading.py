"""`load_dispatch`, which turns its arguments into a table's source and opens it."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from tuner.runtime.dispatch import Dispatch, make_dispatch
from tuner.runtime.source import Loaded, Source, source_of
from tuner.runtime.source.op_files import read_op_files
from tuner.variants.spec.private_torch import UNSUPPORTED


class Run(NamedTuple):
    """The `tuner run` that this process is part of."""

    source: Source
    read: Callable[[Source], Loaded | None]  # the run does not count this time as the program's
    dispatch: Dispatch  # the one behind torch's functions, which follows its source only while it is kept


_run: Run | None = None
_warned: set[str] = set()


def use_run(run: Run | None) -> None:
    global _run
    _run = run


def load_dispatch(
    source: str | os.PathLike[str] | None = None,
    *,
    accuracy: str = "strict",
    token: str | None = None,
    sha256: str | None = None,
    refresh: float | None = None,
    ops: Iterable[str | os.PathLike[str]] = (),
) -> Dispatch:
    """Loads a dispatch table. It holds code: load only what you would be willing to run.

    `source` is a table's path or URL, or a store's folder. By default it is the store's current
    release, and if there is none, every call goes to torch. `accuracy="relaxed"` also allows kernels that
    passed only the relaxed accuracy check. `token` is sent to a URL as a bearer token. `sha256` is the hash
    that the file must have. `refresh` is the number of seconds between checks for a new release, which run
    in a background thread. By default a daemon is checked every 60 s, and any other source is read once.
    `ops` are op files, whose ops can then be called even if the table has no row for them.

    Under `tuner run`, the default source is the run's table, and the run's op files are added to `ops`.

    Raises TableError if the table is missing, damaged, of a newer format or not the pinned one.
    """
    run = _run
    is_runs = source is None and run is not None
    origin = source_of(run.source.where if run and is_runs else source, accuracy, token, sha256, refresh)
    if run and is_runs:
        origin = replace(origin, optional=run.source.optional and sha256 is None)
    given = read_op_files([ops] if isinstance(ops, str | os.PathLike) else ops)
    origin = replace(origin, ops=(*(run.source.ops if run else ()), *given))
    loaded = run.read(origin) if run else origin.read()
    # `tuner run` gives its own warnings.
    if UNSUPPORTED and not run:
        _warn_once(f"every call goes to torch: {UNSUPPORTED}")
    if loaded is None and not is_runs:
        _warn_once(origin.why_empty("search", "--shape", "8x2048"))
    dispatch = make_dispatch(origin, loaded)
    for op in given:
        dispatch._router.ops.named(op.name)  # raises for a mistake in its file
    return dispatch


def _warn_once(text: str) -> None:
    if text not in _warned:
        _warned.add(text)
        warnings.warn(text, stacklevel=3)
