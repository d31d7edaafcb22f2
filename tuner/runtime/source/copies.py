"""The folder in which copies of tables are kept. A table holds code, so only this user may write to it."""

import hashlib
import os
from pathlib import Path

from tuner.store.errors import TableError
from tuner.store.files import write_atomically
from tuner.variants.build import cache_folder


def copy_path(source: str, suffix: str) -> Path:
    return trusted(cache_folder() / "tables" / f"{hashlib.sha256(os.fsencode(source)).hexdigest()[:40]}{suffix}")


def trusted(path: Path) -> Path:
    folder = path.parent
    if folder.exists() and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o022):
        raise TableError(f"{folder}: others can write to it, so no table is kept in it or taken from it")
    return path


def keep(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_atomically(path, content)
