"""Keeps the decoded rows of a run's table, so that its processes and later runs need not import pyarrow.

That import is most of what a run would add to a program's start, in time and in memory. The table itself is still read
and hashed every time, and these rows are used only if they came from the same bytes.
"""

import contextlib
import hashlib
import pickle
from pathlib import Path

from tuner.runtime import source as sources
from tuner.runtime.source import Loaded, Source
from tuner.runtime.source.copies import copy_path, keep, trusted
from tuner.store import rows
from tuner.store.errors import StoreError

_SEAL_BYTES = hashlib.sha256().digest_size
# The code that defines and checks the rows. What other code has decoded is not used.
_DECODER = (Path(sources.__file__), Path(rows.__file__), Path(rows.__file__).with_name("table.py"))


def read_and_keep(source: Source) -> tuple[Loaded | None, str]:
    """Returns the table, and the file for `recall`. A cache that cannot be used only costs time."""
    try:
        path = str(copy_path(str(source.where), ".rows"))
    except (OSError, StoreError):
        return source.read(), ""
    decoded = recall(path)
    loaded = source.read(decoded=decoded)
    if loaded is not None and loaded is not decoded:
        with contextlib.suppress(OSError, StoreError):
            content = pickle.dumps(loaded)
            keep(Path(path), _seal(content) + content)
    return loaded, path


def recall(path: str) -> Loaded | None:
    with contextlib.suppress(OSError, StoreError):
        sealed = memoryview(trusted(Path(path)).read_bytes() if path else b"")
        if sealed[:_SEAL_BYTES] == _seal(sealed[_SEAL_BYTES:]):
            loaded: Loaded = pickle.loads(sealed[_SEAL_BYTES:])
            return loaded
    return None


def _seal(content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(content)
    for file in _DECODER:
        digest.update(file.read_bytes())
    return digest.digest()
