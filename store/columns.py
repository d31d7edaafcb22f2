"""Readers for stored values. SQLite checks neither types nor text, so a damaged value comes back like any other.

Each reader returns the value to use, or raises ValueError with what the value should have been.
"""

import functools
import json
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Any

Reader = Callable[[Any], Any]


def read_columns(row: Any, readers: Mapping[str, Reader]) -> tuple[dict[str, Any], str]:
    """Returns the values that could be read, and a message about the first that could not, if there is one."""
    values, fault = {}, ""
    for name, reader in readers.items():
        try:
            values[name] = reader(row[name])
        except ValueError as error:
            fault = fault or f"its column {name} holds {row[name]!a:.60}, which is not {error}"
    return values, fault


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("UTF-8 text")
    return value


def whole_number(value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError("a whole number")
    return value


def number(value: object) -> float:
    if not isinstance(value, int | float):
        raise ValueError("a number")
    return value


def timestamp(value: object) -> str:
    stored = text(value)
    try:
        if datetime.fromisoformat(stored).tzinfo:
            return stored
    except ValueError:
        pass
    raise ValueError("a time")


def shape(value: object) -> str:
    if not is_shape(stored := text(value)):
        raise ValueError("a shape")
    return stored


@functools.lru_cache(4096)
def is_shape(key: str) -> bool:
    try:
        sizes = json.loads(key)
        return all(axis.isprintable() and type(size) is int and 0 < size < 2**31 for axis, size in sizes.items())
    except (ValueError, AttributeError, RecursionError):
        return False


def optional(reader: Reader) -> Reader:
    return lambda value: None if value is None else reader(value)


def one_of(words: Collection[str]) -> Reader:
    known = {str(word): word for word in words}

    def read(value: Any) -> str:
        if value not in known:
            raise ValueError(f"one of {', '.join(known)}")
        return known[value]

    return read


def json_document(what: str, is_valid: Callable[[Any], object]) -> Reader:
    """`is_valid` is given the parsed JSON. If it raises, as it may for a wrong type, the value counts as invalid."""

    def read(value: object) -> Any:
        stored = text(value)
        try:
            if is_valid(found := json.loads(stored)):
                return found
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            pass
        raise ValueError(f"{what} in JSON")

    return read
