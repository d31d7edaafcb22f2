"""`load_dispatch`."""

import os
import re
import warnings
from pathlib import Path

from tuner.runtime.dispatch import Dispatch, opened
from tuner.runtime.source import Source
from tuner.store.files import TABLE_NAME, store_folder
from tuner.variants.errors import InputError, choose
from tuner.variants.spec.family import ACCURACIES

DISPATCH_ROUTE = "/v1/dispatch"
FOLLOW_S = 60.0
_warned: set[Path | str] = set()


def load_dispatch(
    source: str | os.PathLike[str] | None = None,
    *,
    accuracy: str = "strict",
    token: str | None = None,
    sha256: str | None = None,
    refresh: float | None = None,
) -> Dispatch:
    """Loads a dispatch table. It holds code: load only what you would be willing to run.

    `source` is a table's path or URL, or a store's folder. By default it is the store's current
    release, and if there is none, every call goes to torch. `accuracy="relaxed"` lets rows tuned to
    that gate serve too. `token` is sent to a URL as a bearer token. `sha256` pins the file's hash.
    `refresh` is the seconds between looks for a new release, in a background thread. By default a
    daemon is followed every 60 s, and nothing else is.

    Raises TableError if the table is missing, damaged, of a newer format or not the pinned one.
    """
    level = choose("accuracy", accuracy, {level: level for level in ACCURACIES})
    pin = None if sha256 is None else sha256.strip().lower().removeprefix("sha256:")
    if pin is not None and not re.fullmatch(r"[0-9a-f]{64}", pin):
        raise InputError(f"sha256 must be 64 hexadecimal digits, not {sha256!r}")
    if refresh is not None and not (refresh == 0 or 0.1 <= refresh <= 1e6):
        raise InputError(f"refresh must be 0, or from 0.1 to a million seconds, not {refresh!r}")
    where: Path | str
    if isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", source):
        where = source.rstrip("/") + DISPATCH_ROUTE if re.fullmatch(r"[^/]+//[^/?#]+/?", source) else source
        if where.endswith(DISPATCH_ROUTE):  # only a daemon is shown the daemon's token unasked
            token = token or os.environ.get("TUNER_TOKEN")
            refresh = FOLLOW_S if refresh is None and pin is None else refresh
    else:
        where = store_folder() / TABLE_NAME if source is None else Path(source).expanduser().absolute()
        where = where / TABLE_NAME if source is not None and where.is_dir() else where
    origin = Source(
        where,
        level,
        optional=source is None and pin is None,
        sha256=pin,
        token=token and token.strip(),
        refresh_s=refresh or 0,
    )
    loaded = origin.read()
    if loaded is None and where not in _warned:
        _warned.add(where)
        warnings.warn(f"nothing is published at {where}, so every call goes to torch: run tuner search", stacklevel=2)
    return opened(origin, loaded)
