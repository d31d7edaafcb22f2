"""CSV and plain text, written safely and read as people and spreadsheets save them."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tuner.store.errors import FileError

LARGEST_TEXT = 4 << 20  # bytes
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # in this order, where no byte-order mark names one
# Escape sequences, control codes but the line feed, Unicode's line breaks and changes of direction, and surrogates.
_CONTROLS = r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
# Not inside quotes, not in the middle of a cell, and not a spreadsheet's error such as #REF! or #N/A.
_COMMENT = r'((?<!\w)"[^"]*"?)|(?:^|(?<= ))#(?![A-Z/0]+[!?]|N/A).*|^```.*'
# Where a row ends depends neither on its padding nor on which separator, or comment, follows a cell.
_AS_PLAIN_CSV = str.maketrans(";\t|#", ",,,,", " ")


def plain(text: object) -> str:
    """Without the control codes that a compiler's message or a table from elsewhere may hold."""
    return re.sub(_CONTROLS, " ", str(text))


def one_line(text: object) -> str:
    """For a name from a file, which must neither drive the terminal nor pass for a line of our own."""
    return plain(text).replace("\n", " ")


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    for row in (headings, *rows):
        writer.writerow([_text_cell(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue()


def _text_cell(text: str) -> str:
    """One line. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit  # a program that serves a table imports this module, and reads no text

    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_TEXT + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if len(content) > LARGEST_TEXT:
        raise FileError(f"{path}: it is larger than the limit of {LARGEST_TEXT >> 20} MiB")
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it takes an empty file for a failure, and says so
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise FileError(f"{path}: it is not text: save it as CSV or plain text, in UTF-8")
    return text


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold something, without comments. Lines that share a quoted cell are joined."""
    numbered = enumerate(read_text(path).splitlines(), 1)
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
    except csv.Error:  # a cell past the module's limit
        return [line]
