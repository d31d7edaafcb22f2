"""`load_dispatch`, which turns its arguments into a table's source and opens it."""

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
DAEMON_REFRESH_S = 60.0
_warned: set[Path | str] = set()  # the empty sources that have had their one warning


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
    release, and if there is none, every call goes to torch. `accuracy="relaxed"` also allows kernels that
    passed only the relaxed accuracy check. `token` is sent to a URL as a bearer token. `sha256` is the hash
    that the file must have. `refresh` is the number of seconds between checks for a new release, which run
    in a background thread. By default a daemon is checked every 60 s, and any other source is read once.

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
        has_no_path = re.fullmatch(r"[^/]+//[^/?#]+/?", source)
        where = source.rstrip("/") + DISPATCH_ROUTE if has_no_path else source
        if where.endswith(DISPATCH_ROUTE):  # $TUNER_TOKEN is a daemon's secret, so no other server is sent it
            token = token or os.environ.get("TUNER_TOKEN")
            if refresh is None and pin is None:
                refresh = DAEMON_REFRESH_S
    elif source is None:
        where = store_folder() / TABLE_NAME
    else:
        where = Path(source).expanduser().absolute()
        if where.is_dir():
            where /= TABLE_NAME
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
