"""Reads a text file in whichever encoding an editor or a spreadsheet saved it."""

import logging
from pathlib import Path

from tuner.store.errors import FileError

LARGEST_TEXT = 4 << 20  # bytes
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # tried in this order if there is no byte-order mark


def read_text(path: Path, largest: int = LARGEST_TEXT) -> str:
    from bs4.dammit import UnicodeDammit  # imported late, because a program that only serves a table reads no text

    try:
        with path.open("rb") as file:
            content = file.read(largest + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if len(content) > largest:
        raise FileError(f"{path}: it is larger than the limit of {largest >> 20} MiB")
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it would log a warning for an empty file
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise FileError(f"{path}: it is not text: save it as CSV or plain text, in UTF-8")
    return text
