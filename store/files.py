"""Finds the store's folder, and replaces files in it safely."""

import contextlib
import os
from pathlib import Path

from tuner.store.errors import StoreError

TABLE_NAME = "dispatch.parquet"


def store_folder(named: str | os.PathLike[str] | None = None) -> Path:
    named = named or os.environ.get("TUNER_STORE")
    if named:
        return Path(named).expanduser().absolute()
    import platformdirs  # only now, so that loading a table stays quick

    return platformdirs.user_data_path("variant-tuner")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise StoreError(f"cannot make the folder {folder}: {cause}") from None


def version_of(path: Path) -> tuple[int, int, int] | None:
    """The file's size, inode and time of modification, one of which changes whenever it does. None if it is missing."""
    try:
        file = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return file.st_size, file.st_ino, file.st_mtime_ns


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see either the old file or the new one, even if the writer is killed or the power fails."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        move_durably(temporary, path)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def move_durably(source: Path, path: Path) -> None:
    """Renames a file within its folder, and waits until the new name is on the disk."""
    source.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
