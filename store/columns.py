"""Reads a record's fields from stored values, as its annotations say.

SQLite checks neither types nor text, so a damaged value comes back like any other. pydantic is not used, because
`tuner run` imports the records and must start quickly.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints


class Column(NamedTuple):
    """What a column must hold. A value is damaged too if either function raises, as it may for a wrong type."""

    what: str
    is_valid: Callable[[Any], object]  # it is given the parsed value
    parse: Callable[[Any], Any] = lambda stored: stored


def one_of(words: Collection[str], parse: Callable[[Any], str] = str) -> Column:
    return Column(f"one of {', '.join(words)}", words.__contains__, parse)


def in_json(what: str, is_valid: Callable[[Any], object], parse: Callable[[Any], Any] = json.loads) -> Column:
    return Column(f"{what} in JSON", is_valid, parse)


def json_tuple(text: str) -> tuple[Any, ...]:
    return tuple(list.copy(json.loads(text)))  # which refuses anything but a list


@functools.lru_cache(4096)
def is_shape(key: str) -> bool:
    try:
        sizes = json.loads(key)
        return all(axis.isprintable() and type(size) is int and 0 < size < 2**31 for axis, size in sizes.items())
    except (ValueError, AttributeError, RecursionError):
        return False


Timestamp = Annotated[str, Column("a time", lambda text: datetime.fromisoformat(text).tzinfo)]
StoredShape = Annotated[str, Column("a shape", is_shape)]
_BY_TYPE = {
    str: Column("UTF-8 text", lambda value: isinstance(value, str)),
    int: Column("a whole number", lambda value: isinstance(value, int) and value >= 0),
    float: Column("a number", lambda value: isinstance(value, int | float)),
}


def read_fields(record: type, row: Any) -> tuple[dict[str, Any], str]:
    """Returns the fields that could be read, and a message about the first that could not, if there is one."""
    values, fault = {}, ""
    for name, (what, is_valid, parse), is_optional in _columns_of(record):
        stored = row[name]
        try:
            if stored is None and is_optional:
                values[name] = None
            elif not isinstance(stored, bytes) and is_valid(value := parse(stored)):
                values[name] = value
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            pass
        if name not in values:
            fault = fault or f"its column {name} holds {stored!a:.60}, which is not {what}"
    return values, fault


@functools.cache
def _columns_of(record: type) -> list[tuple[str, Column, bool]]:
    """Each field's name, its column, and whether it may be null. A field that is a record itself has no column."""
    found = []
    for name, hint in get_type_hints(record, include_extras=True).items():
        is_optional = type(None) in get_args(hint)
        kind = get_args(hint)[0] if is_optional else hint
        if get_origin(kind) is Annotated:
            found.append((name, kind.__metadata__[0], is_optional))
        elif not dataclasses.is_dataclass(kind):
            found.append((name, one_of(list(kind), kind) if issubclass(kind, StrEnum) else _BY_TYPE[kind], is_optional))
    return found
