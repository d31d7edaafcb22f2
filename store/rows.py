"""A table's rows as a program uses them. Nothing here imports pyarrow, which only `table.py` needs for the file.

Users' pickles name `Row` and `Contents`, so they must not move.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tuner.store.errors import TableError
from tuner.values import Accuracy, FrozenDict, Sizes

LARGEST_TABLE = 1 << 30  # bytes
STORAGE_ORDERS = "storage_order"  # a key of a row's `serves`: the orders in which it beat torch, unless all
# Another, for an op with several orders: the row's speed-up in each, as a percentage of the one in its own figures.
ORDER_GAINS = "gain by order"


class Serves(FrozenDict[tuple[int, ...]]):
    """The least and the greatest size on each axis, and under other names the conditions that a row was checked for."""

    @classmethod
    def parse(cls, text: str) -> "Serves":
        return cls({name: tuple(each) if type(each) is list else each for name, each in json.loads(text).items()})

    def covers(self, shape: Mapping[str, int]) -> bool:
        return all(axis in self and 1 <= self[axis][0] <= size <= self[axis][1] for axis, size in shape.items())


def as_stored(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A record's fields as the store's files hold them, with its shape and its range as text."""
    return {name: value.text if isinstance(value, FrozenDict) else value for name, value in fields.items()}


def parsed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `as_stored` for a row."""
    return {**stored, "shape": Sizes.parse(stored["shape"]), "serves": Serves.parse(stored["serves"])}


class Key(NamedTuple):
    """What a row is looked up by. A table has at most one row for each key."""

    op: str
    shape: Sizes
    dtype: str
    accuracy: Accuracy
    device: str
    device_name: str
    threads: int

    @classmethod
    def of(cls, holder: object) -> "Key":
        """The key of a row or a setting, which have its fields among their own."""
        return cls._make(getattr(holder, name) for name in cls._fields)

    @classmethod
    def parse(cls, stored: Iterable[Any]) -> "Key":
        """A row of a later kind may have a shape that cannot be read. Its text then stands as its only axis."""
        op, shape, *rest = stored
        try:
            return cls(op, Sizes.parse(shape), *rest)
        except ValueError:
            return cls(op, Sizes({ascii(shape): 1}), *rest)

    def stored(self) -> list[Any]:
        return [self.op, self.shape.text, *self[2:]]

    def document(self) -> dict[str, Any]:
        return self._asdict()


@dataclass(frozen=True)
class Row:
    """The winning variant for one key, with its measurements and its binary."""

    op: str
    shape: Sizes
    dtype: str
    accuracy: Accuracy
    device: str
    device_name: str
    threads: int
    target: str
    serves: Serves = field(hash=False)  # a later version may add values of any type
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
        return {**document, "params": json.loads(self.params), "binary_sha256": self.binary_sha256}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle is a stored file too."""
        return as_stored(vars(self))

    def __setstate__(self, stored: dict[str, Any]) -> None:
        vars(self).update(parsed(stored))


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
