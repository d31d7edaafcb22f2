"""The TOML file of `tuner nightly` and `tuner serve`. See docs/daemon.md."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.formatting import seconds_of
from tuner.search.shapes import MOST_SHAPES, TOO_MANY
from tuner.store.csv_files import read_text
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import DEFAULT_OP
from tuner.variants.ops.registry import get_op, named_op
from tuner.variants.spec.family import ACCURACIES, Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

DEFAULT_NAME = "tuner.toml"  # in the store
_PATHS = ("op", "shape_files", "workloads", "report")  # keys
_BACKSLASHES = "write a path with / or in 'single quotes'"
_FORM = (
    'Write key = value, with text in quotes and lists in brackets, as in shapes = ["8x2048"]. '
    f"Use straight quotes, {_BACKSLASHES}, and start a title or comment with #"
)


@dataclass(frozen=True)
class Config:
    op: Op = get_op(DEFAULT_OP)  # noqa: RUF009 - an op has no state
    shapes: tuple[str, ...] = ()
    shape_files: tuple[Path, ...] = ()
    suites: tuple[str, ...] = ()
    workloads: tuple[Path, ...] = ()  # patterns
    devices: tuple[str, ...] = ("auto",)
    threads: int | None = None
    accuracy: Accuracy = "strict"
    ray_address: str | None = None
    budget: float = 3600.0
    report: Path | None = None
    keep_releases: int = 30
    keep_builds_days: int = 30
    schedule: str = "0 2 * * *"
    timezone: str = "UTC"


def config_path(named: Path | None, store: Path) -> Path | None:
    return named.absolute() if named else store / DEFAULT_NAME if (store / DEFAULT_NAME).exists() else None


def read_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    try:
        found = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}, {_with_its_line(error, text)}. {_FORM}") from None
    settings: dict[str, Any] = {}
    for spelt in sorted(found, key=lambda key: _key(key) != "op"):  # shapes and suites are the op's
        try:
            readers = _readers(settings.get("op", Config.op), path.absolute().parent)
            if isinstance(found[spelt], dict):
                raise InputError(f"there are no sections: take out [{spelt}] and keep its keys")
            read = choose("key", _key(spelt), readers)
            if _key(spelt) in settings:
                raise InputError(f"{_key(spelt)} is set twice")
            if _key(spelt) in _PATHS and _has_escapes(found[spelt], text):
                raise InputError(f'in "double quotes" a backslash starts an escape, such as \\t or \\n: {_BACKSLASHES}')
            settings[_key(spelt)] = read(found[spelt])
        except InputError as error:
            at = re.search(rf"""^[ \t\["']*{re.escape(spelt)}["' \t]*[=\].]""", text, re.MULTILINE)
            line = f", line {text.count(chr(10), 0, at.start()) + 1}" if at else ""
            raise InputError(f"{path}{line}: {spelt}: {error}") from None
    return Config(**settings)


def _readers(op: Op, folder: Path) -> dict[str, Callable[[object], object]]:
    def path(value: object) -> Path:
        return folder / Path(_text(value)).expanduser()

    def among(what: str, names: Any) -> Callable[[object], object]:
        return lambda value: choose(what, _text(value).lower(), {name: name for name in names})

    def each(read: Callable[[object], object], separators: str = "") -> Callable[[object], object]:
        def read_all(value: object) -> tuple[object, ...]:
            items = value if isinstance(value, list) else re.split(f"[\n{separators}]", _text(value))
            return tuple(dict.fromkeys(read(item) for item in items if not isinstance(item, str) or item.strip()))

        return read_all

    listed: set[Shape] = set()

    def shapes(value: object) -> str:
        text, texts = "x".join(map(str, value)) if isinstance(value, list) else _text(value), []
        for shape in Shape.parse_each(op.axes, text):
            listed.add(shape)
            if len(listed) > MOST_SHAPES:
                raise InputError(TOO_MANY)
            texts.append(str(shape))
        return " ".join(texts)

    return {
        "op": lambda value: named_op(_text(value), folder=folder),
        "shapes": lambda value: each(shapes, ";" if "=" in str(value) else ",;")(value),  # commas may part named sizes
        "shape_files": each(path),
        "suites": each(among("suite", op.suites), ",;"),
        "workloads": each(path),
        "devices": lambda value: each(among("device", ("auto", "cpu", "cuda")), ",;")(value) or Config.devices,
        "threads": _count(1024),
        "accuracy": among("accuracy", ACCURACIES),
        "ray_address": lambda value: _text(value) or None,
        "budget": lambda value: seconds_of(str(value)),
        "report": path,
        "keep_releases": _count(10**6),
        "keep_builds_days": _count(10**6),
        "schedule": lambda value: "" if value is False else _text(value),
        "timezone": _text,
    }


def _key(spelt: str) -> str:
    return spelt.strip().lower().replace("-", "_").replace("time_zone", "timezone")


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise InputError(f"{value!r} is not text in quotes")
    return value.strip()


def _count(most: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", str(value).strip()) or not 1 <= int(str(value)) <= most:
            raise InputError(f"{value!r} is not a whole number from 1 to {most:,}")
        return int(str(value))

    return read


def _has_escapes(value: object, source: str) -> bool:
    r"""Whether a path holds a control code that the file spells with a backslash, as "C:\temp" holds a tab.

    A line break after the name of a list is no such slip: it parts two files.
    """
    if isinstance(value, list):
        return any(_has_escapes(item, source) for item in value)
    pieces = re.findall(r"(?<!\.csv|\.tsv|\.txt)[\b\t\n\f\r][^\n]*", str(value))
    spellings = [json.dumps(piece, ensure_ascii=False)[1:-1] for piece in pieces if piece != "\n"]
    return any(spelling in source for spelling in spellings)


def _with_its_line(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Before Python 3.14, tomllib gives the line only in its message, and none for the end of the file."""
    lines, (cause, _, place) = text.rstrip("\n").split("\n"), str(error).rpartition(" (at ")
    at = re.match(r"line (\d+)", place)
    number = min(int(at[1]), len(lines)) if at else len(lines)
    return f"line {number}: {cause} in {lines[number - 1].strip()[:60]!r}"
