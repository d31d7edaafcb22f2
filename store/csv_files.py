"""Writes CSV that is safe to open in a spreadsheet, and reads text and CSV as people and spreadsheets save it."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tuner.store.errors import FileError
from tuner.store.safe_text import one_line

LARGEST_TEXT = 4 << 20  # bytes
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # tried in this order if there is no byte-order mark
# Matches a comment or a Markdown fence. A # starts no comment inside quotes (group 1, which is kept), in the middle
# of a cell, or in a spreadsheet's error such as #REF! or #N/A.
_COMMENT = r'((?<!\w)"[^"]*"?)|(?:^|(?<= ))#(?![A-Z/0]+[!?]|N/A).*|^```.*'
# To find where a row ends, spaces are dropped, and every separator and the start of a comment count as a comma.
_AS_PLAIN_CSV = str.maketrans(";\t|#", ",,,,", " ")


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    for row in (headings, *rows):
        writer.writerow([_text_cell(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue()


def _text_cell(text: str) -> str:
    """Puts the text on one line. If a spreadsheet would run it as a formula, it gets an apostrophe in front."""
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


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


def read_lines(path: Path, largest: int = LARGEST_TEXT) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number and without comments. Lines of one quoted cell are joined."""
    numbered = enumerate(read_text(path, largest).splitlines(), 1)
    for number, line in numbered:
        if "#" in line or "`" in line:
            line = re.sub(_COMMENT, r"\1", line)
        if '"' in line:
            try:
                line = _whole_row(line, (following for _, following in numbered))
            except csv.Error:
                raise FileError(f"{path}, line {number}: a quote is never closed at the end of a cell") from None
        if line.strip(' \t,;|"\xa0\x1a'):
            yield number, line


def _whole_row(first: str, following: Iterator[str]) -> str:
    """Takes from `following` as many lines as the csv module needs to finish the row."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in itertools.chain([first], following):
            taken.append(line)
            yield line.translate(_AS_PLAIN_CSV)
        raise csv.Error("the file ends inside a cell")

    next(csv.reader(lines()))
    if len(taken) > 1:  # read it strictly, or a stray quote would swallow the rows up to the next quote
        next(csv.reader((line.translate(_AS_PLAIN_CSV) for line in taken), strict=True))
    return " ".join(taken)


def cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a cell is longer than the csv module allows
        return [line]
