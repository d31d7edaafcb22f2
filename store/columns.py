"""Reads a record's fields from stored values, as its annotations say.

SQLite checks neither types nor text, so a damaged value comes back like any other. pydantic is not used, because
`tuner run` imports the records and must start quickly.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from tuner.values import ACCURACIES, Accuracy, Sizes


class Column(NamedTuple):
    """What a column must hold. A value is damaged too if either function raises, as it may for a wrong type."""

    what: str
    is_valid: Callable[[Any], object]
    convert: Callable[[Any], Any] = lambda valid: valid
    is_json: bool = False  # if so, the functions are given the parsed value


def one_of(words: Collection[str], convert: Callable[[Any], str] = str) -> Column:
    return Column(f"one of {', '.join(words)}", words.__contains__, convert)


Timestamp = Annotated[str, Column("a time", lambda text: datetime.fromisoformat(text).tzinfo)]
_BY_TYPE: dict[object, Column] = {
    str: Column("UTF-8 text", lambda value: isinstance(value, str)),
    int: Column("a whole number", lambda value: isinstance(value, int) and value >= 0),
    float: Column("a number", lambda value: isinstance(value, int | float)),
    Sizes: Column("a shape", bool, Sizes.parse),
    Accuracy: one_of(ACCURACIES),
}


def read_fields(record: type, row: Any) -> tuple[dict[str, Any], str]:
    """Returns the fields that could be read, and a message about the first that could not, if there is one."""
    values, fault = dict[str, Any](), ""
    for name, (what, is_valid, convert, is_json), is_optional in _columns_of(record):
        stored = row[name]
        try:
            if stored is None and is_optional:
                values[name] = None
            elif not isinstance(stored, bytes) and is_valid(value := json.loads(stored) if is_json else stored):
                values[name] = convert(value)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            pass
        if name not in values:
            fault = fault or f"its column {name} holds {stored!a:.60}, which is not {what}{' in JSON' * is_json}"
    return values, fault


@functools.cache
def _columns_of(record: type) -> list[tuple[str, Column, bool]]:
    """Each field's name, its column, and whether it may be null.

    A field that is a record itself has no column, and a type that is not in `_BY_TYPE` must be an enumeration.
    """
    found = []
    for name, hint in get_type_hints(record, include_extras=True).items():
        is_optional = type(None) in get_args(hint)
        kind = get_args(hint)[0] if is_optional else hint
        if get_origin(kind) is Annotated:
            found.append((name, kind.__metadata__[0], is_optional))
        elif not dataclasses.is_dataclass(kind):
            found.append((name, _BY_TYPE.get(kind) or one_of(list(kind), kind), is_optional))
    return found
