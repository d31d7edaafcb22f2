"""Reads the TOML file of `tuner nightly` and `tuner serve`, and names the line of any mistake in it."""

import json
import re
import tomllib
from pathlib import Path

from pydantic import ValidationError

from tuner.service.config import Config
from tuner.store.csv_files import read_text
from tuner.variants.errors import InputError, choose

DEFAULT_NAME = "tuner.toml"  # in the store
_KEYS_WITH_PATHS = ("op", "ops", "shape_files", "workloads", "report")
_PATH_ADVICE = "write a path with / or in 'single quotes'"
_SYNTAX_ADVICE = (
    'Write key = value, with text in quotes and lists in brackets, as in shapes = ["8x2048"]. '
    f"Use straight quotes, {_PATH_ADVICE}, and start a title or comment with #"
)
# Our wording for pydantic's kinds of error. The fields are the value and the constraint that it broke.
_MESSAGES = {
    "string_type": "{input!r} is not text in quotes",
    "string_pattern_mismatch": "{input!r} holds a null character",
    "int_parsing": "{input!r} is not a whole number",
    "greater_than_equal": "{input} is not a whole number of at least {ge:,}",
    "less_than_equal": "{input} is more than the limit of {le:,}",
    "value_error": "{error}",
}


def config_path(named: Path | None, store: Path) -> Path | None:
    """The file that the user named, or else the store's own file if it has one."""
    if named:
        return named.absolute()
    default = store / DEFAULT_NAME
    return default if default.exists() else None


def read_config(path: Path | None) -> Config:
    """Without a path, every setting has its default."""
    if path is None:
        return Config()
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}, {_describe_syntax_error(error, text)}. {_SYNTAX_ADVICE}") from None

    def mistake(written_key: str, cause: str) -> InputError:
        number = _line_of(written_key, text)
        where = f"{path}, line {number}" if number else str(path)
        # A quoted key may hold a line break, and the message must stay on one line.
        shown_key = written_key if written_key.isprintable() else repr(written_key)
        return InputError(f"{where}: {shown_key}: {cause}")

    written_keys: dict[str, str] = {}  # how the file spells each key
    for written, value in document.items():
        key = written.strip().lower().replace("-", "_").replace("time_zone", "timezone")
        try:
            if isinstance(value, dict):
                raise InputError(f"there are no sections: take out [{written}] and keep its keys")
            choose("key", key, Config.model_fields)
            if key in written_keys:
                raise InputError(f"{key} is set twice")
            if key in _KEYS_WITH_PATHS and _has_accidental_escape(value, text):
                raise InputError(f'in "double quotes" a backslash starts an escape, such as \\t or \\n: {_PATH_ADVICE}')
        except InputError as error:
            raise mistake(written, str(error)) from None
        written_keys[key] = written
    settings = {key: document[written] for key, written in written_keys.items()}
    if "op" in settings and settings.get("ops"):
        raise mistake(
            written_keys["ops"], "a night with op tunes only that op: take op out, or move its value into ops"
        )
    try:
        return Config.model_validate(settings, context=path.absolute().parent)
    except ValidationError as failure:
        first = failure.errors()[0]
    template = _MESSAGES.get(first["type"], "{input!r} is not allowed: {msg}")
    # A key that is not in the file is `op`, whose default has no kernels for the dtype.
    written = written_keys.get(str(first["loc"][0])) or written_keys["dtype"]
    raise mistake(written, template.format(input=first["input"], msg=first["msg"], **first.get("ctx", {})))


def _line_of(written_key: str, text: str) -> int | None:
    """tomllib does not say where a key was, so the text is searched for it."""
    found = re.search(rf"""^[ \t\["']*{re.escape(written_key)}["' \t]*[=\].]""", text, re.MULTILINE)
    return text.count("\n", 0, found.start()) + 1 if found else None


def _has_accidental_escape(value: object, text: str) -> bool:
    r"""Whether a path holds a control code that the file spells with a backslash, as "C:\temp" holds a tab.

    A line break after a name such as `a.csv` is no accident, because it separates two files.
    """
    if isinstance(value, list):
        return any(_has_accidental_escape(item, text) for item in value)
    pieces = re.findall(r"(?<!\.csv|\.tsv|\.txt)[\b\t\n\f\r][^\n]*", str(value))
    spellings = [json.dumps(piece, ensure_ascii=False)[1:-1] for piece in pieces if piece != "\n"]
    return any(spelling in text for spelling in spellings)


def _describe_syntax_error(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Before Python 3.14, tomllib gives the line only in its message, and gives none for the end of the file."""
    lines = text.rstrip("\n").split("\n")
    cause, _, place = str(error).rpartition(" (at ")
    found = re.match(r"line (\d+)", place)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    return f"line {number}: {cause} in {lines[number - 1].strip()[:60]!r}"
