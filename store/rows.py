"""A table's rows as a program uses them. Nothing here imports pyarrow, which only `table.py` needs for the file.

Users' pickles name `Row` and `Contents`, so they must not move.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tuner.store.columns import StoredShape
from tuner.store.errors import TableError

LARGEST_TABLE = 1 << 30  # bytes


class Key(NamedTuple):
    """What a row is looked up by. A table has at most one row for each key."""

    op: str
    shape: StoredShape
    dtype: str
    accuracy: str
    device: str
    device_name: str
    threads: int

    @classmethod
    def of(cls, holder: object) -> "Key":
        """The key of a row or a setting, which have its fields among their own."""
        return cls._make(getattr(holder, name) for name in cls._fields)

    def document(self) -> dict[str, Any]:
        return {**self._asdict(), "shape": json.loads(self.shape)}


@dataclass(frozen=True)
class Row:
    """The winning variant for one key, with its measurements and its binary."""

    op: str
    shape: str
    dtype: str
    accuracy: str
    device: str
    device_name: str
    threads: int
    target: str
    serves: str  # JSON: the least and greatest size on each axis
    variant: str
    params: str  # JSON
    time_us: float
    baseline_us: float
    spread: float  # the interquartile range of the winner's samples, over their median
    residual: float
    driver: str
    toolchain: str
    source_hash: str
    tuned_at: str
    kind: str
    binary: bytes | None = field(repr=False)

    @property
    def key(self) -> Key:
        return Key.of(self)

    @property
    def binary_sha256(self) -> str | None:
        return None if self.binary is None else hashlib.sha256(self.binary).hexdigest()

    def document(self) -> dict[str, Any]:
        """The row as a JSON object, with the binary's hash in place of the binary."""
        document = {name: value for name, value in vars(self).items() if name != "binary"}
        nested = {name: json.loads(document[name]) for name in ("shape", "serves", "params")}
        return {**document, **nested, "binary_sha256": self.binary_sha256}


@dataclass(frozen=True)
class Contents:
    rows: tuple[Row, ...] = ()  # only the rows of the kinds that this package knows
    release: int | None = None


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise TableError(f"{path}: {'it is not a file' if path.exists() else 'there is no such file'}")
        with path.open("rb") as file:
            if file.seek(0, 2) > LARGEST_TABLE:
                raise TableError(f"{path}: it is larger than the limit of {LARGEST_TABLE >> 20} MiB")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from None
