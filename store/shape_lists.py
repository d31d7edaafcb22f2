"""Reads a list of shapes, whether a person wrote it or a program recorded it. See docs/search.md."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.store.csv_files import cells, read_lines
from tuner.store.errors import FileError
from tuner.store.headings import Heading, heading_of, is_title
from tuner.store.numerals import whole_text
from tuner.store.sheets import MOST_LINES_ABOVE, Lines, Remarks, read_sheet
from tuner.store.sheets import Remark as Remark
from tuner.store.summary_rows import is_total
from tuner.store.workloads import FORMAT_VERSION

_DTYPE = re.compile(r"(b?float|u?int|complex)[0-9]\w*|bool|half|float|double")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")  # as 1,234 is
_SPAN = re.compile(r"[0-9]{1,18}\.\.[0-9]{1,18}")  # in a range of shapes, this stands for a size


@dataclass(frozen=True)
class Listed:
    """One line of a list. Its shape is still text, because the store knows no op."""

    line: int
    shape: str
    op: str = ""
    dtype: str = ""
    time_us: float = 0.0
    device: str = ""
    match: str = ""  # in a workload, how the calls were served


def iterate_shapes(
    path: Path, axes: Sequence[str], optional: Sequence[str] = (), remark: Remark | None = None
) -> Iterator[Listed]:
    """Reads a sheet that has a `shape` column or a column for each axis, or else a plain list of shapes.

    Lines are read as they are asked for, so a caller can stop at its limit. A `time_us` such as 1.234 may be
    ambiguous. `remark` is called for the first of those, and without `remark` such a value is refused.
    """
    try:
        listed = _find_shapes(read_lines(path), axes, optional, Remarks(path, remark))
        if not (first := next(listed, None)):
            raise FileError(f"{path}: it lists no shape")
        yield first
        yield from listed
    except ValueError as error:
        raise FileError(f"{path}, {error}") from None


def _find_shapes(
    lines: Iterator[tuple[int, str]], axes: Sequence[str], optional: Sequence[str], remarks: Remarks
) -> Iterator[Listed]:
    """Anything may stand above a heading. Where there is no heading, only titles may stand above the shapes."""
    above: list[tuple[int, str]] = []
    lengths = range(len(axes), len(axes) + len(optional) + 1)
    for number, line in itertools.islice(lines, MOST_LINES_ABOVE):
        is_named = _has_named_sizes(line, axes)
        try:
            heading = None if is_named else heading_of(line, axes, optional)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        if heading:
            first = list(itertools.islice(lines, 1))
            rows = itertools.chain(first, lines)
            if first and heading.is_title_of(first[0][1], axes):
                return _read_plain_list(rows, lengths, remarks)
            return _read_sheet(rows, heading, [axis for axis in (*axes, *optional) if axis in heading.places], remarks)
        if is_named or _starts_with_a_size(line):
            for earlier, text in above:
                if not is_title(text, line, [*axes, *optional]):
                    raise _not_understood(earlier, text, axes)
            return _read_plain_list(itertools.chain([(number, line)], lines), lengths, remarks)
        if re.search(r"[0-9]\s*[xX×]\s*[0-9]|^[0-9]+ by [0-9]+$", line):
            raise _not_understood(*next((each for each in above if _has_cells(each[1])), (number, line)), axes)
        above.append((number, line))
    if above:
        raise _not_understood(*next((each for each in above if _has_cells(each[1])), above[0]), axes)
    return iter(())


def _not_understood(number: int, line: str, axes: Sequence[str]) -> ValueError:
    example = "x".join(str(8 << place) for place in range(len(axes)))
    return ValueError(
        f"line {number}: {line.strip()[:60]!r} is neither a shape nor a heading: write {' x '.join(axes)} alone on each"
        f" line, as in {example}, or head the columns {','.join(axes)} or shape. Start a comment with #"
    )


def _read_sheet(lines: Lines, heading: Heading, axes: Sequence[str], remarks: Remarks) -> Iterator[Listed]:
    by_axis = "shape" in axes or "shape" not in heading.places
    rows, numerals = read_sheet(lines, heading, axes if by_axis else ["shape"], "time_us", remarks, words=["op"])
    is_own_name = heading.has_own_name("dtype")  # a column such as d_type may hold something else
    for number, row in rows:
        try:
            version = row.get("format_version") or "1"
            if whole_text(version) != str(FORMAT_VERSION):
                raise ValueError(f"its format version is {version[:60]}, and this package reads {FORMAT_VERSION}")
            spent, dtype = row.get("time_us") or "0", row.get("dtype", "").lower().removeprefix("torch.")
            yield Listed(
                number,
                "x".join(numerals.size(axis, row[axis]) for axis in axes) if by_axis else row["shape"],
                row.get("op", "").lower(),
                dtype if is_own_name or _DTYPE.fullmatch(dtype) else "",
                numerals.time(spent, functools.partial(remarks.ambiguity, number)),
                row.get("device", "").lower(),
                row.get("match", "").lower(),
            )
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def _read_plain_list(lines: Lines, lengths: range, remarks: Remarks) -> Iterator[Listed]:
    for number, line in lines:
        if is_total(re.split(r"[0-9]", line, maxsplit=1)[0]):
            remarks.summary(number, line)
            continue
        for text in _shapes_on_line(line, lengths):
            yield Listed(number, text)


def _shapes_on_line(line: str, lengths: range) -> list[str]:
    """A line with no heading holds the sizes of one shape, or whole shapes. `lengths` is how many sizes a shape has."""
    if "=" in line:  # sizes with their names, which belong together whatever separates them
        return [re.sub(r"""[;|"'()\[\]]""", " ", line)]
    if '"' in line or "\t" in line:  # then a comma may be inside a size
        written = filter(None, cells(line, "\t" if "\t" in line else ","))
        sizes = [cell.replace(",", "") if _GROUPED.fullmatch(cell) else cell for cell in written]
        if len(sizes) in lengths and all(map(str.isdecimal, sizes)):
            return ["x".join(sizes)]
    parts = [stripped for part in re.split(r"[,;\t|]", line) if (stripped := part.strip(" \"'()[]\xa0"))]
    if len(parts) == 1 and re.fullmatch(r"[0-9\s]+", _SPAN.sub("0", parts[0])):
        parts = parts[0].split()
    if len(parts) in lengths and all(whole_text(part).isdecimal() or _SPAN.fullmatch(part) for part in parts):
        return ["x".join(map(whole_text, parts))]
    return parts


def _has_cells(line: str) -> bool:
    return bool(re.search(r"\w.{0,2}[,;\t|].{0,2}\w", line))


def _starts_with_a_size(line: str) -> bool:
    """A title may start with a number too, but then a word or a date follows."""
    return bool(re.match(r"""[\s,;|"'(\[]*-?[0-9]""", line)) and not re.match(
        r"\W*[0-9]+(\s+[^\W\d]{2}|[-/.][0-9]+[-/.])", line
    )


def _has_named_sizes(line: str, axes: Sequence[str]) -> bool:
    """Whether the line is like `n=64 batch=8`. A title may name a size too, but it has other words as well."""
    names_an_axis = "=" in line and re.search(rf"(?i)\b({'|'.join(axes)})\s*=", line)
    return bool(names_an_axis) and not re.search(r"(?<![=\w])[^\W\d]\w*+(?!\s*=)", line)
