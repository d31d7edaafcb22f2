"""The rows under a heading, for every kind of CSV file that is read: lists of shapes, workloads and recorded spaces."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from tuner.store.csv_files import cells
from tuner.store.headings import Heading
from tuner.store.numerals import Numerals
from tuner.store.summary_rows import Summaries

MOST_LINES_ABOVE = 1000  # lines of titles and notes above the heading or the first shape
_SAMPLED_ROWS = 2000  # the first rows of a sheet show how it writes numbers
_NO_UNIT = re.compile(r"[-\u2013:\[\]()]*")

Remark = Callable[[str], object]  # shows the user a message that is not an error
Lines = Iterable[tuple[int, str]]  # each with its number in the file
Rows = Iterator[tuple[int, dict[str, str]]]  # each with its line's number, and its cells by the name of their column


class Remarks:
    """What a reader has to say about one file. Without a `remark` to say it with, an ambiguous number is refused."""

    def __init__(self, path: Path, remark: Remark | None) -> None:
        self._path, self._remark, self._has_had_ambiguity = path, remark, False

    def ambiguity(self, number: int, text: str) -> None:
        if self._remark is None:
            raise ValueError(text)
        if not self._has_had_ambiguity:
            self._remark(f"{self._path}, line {number}: {text}. The likelier reading is used.")
        self._has_had_ambiguity = True

    def summary(self, number: int, line: str) -> None:
        if self._remark:
            self._remark(f"{self._path}, line {number}: {line.strip()[:60]!r} sums up other rows, so it is skipped")


def read_sheet(
    lines: Lines,
    heading: Heading,
    sizes: Sequence[str],
    time: str,
    remarks: Remarks,
    *,
    words: Sequence[str] = (),
    counts: Sequence[str] = (),
) -> tuple[Rows, Numerals]:
    """Returns the rows, which are read as they are asked for, and the reader of their numbers.

    `sizes` and `time` are the columns that a Total row would add up, and `counts` are other columns of whole numbers.
    In the columns of `words`, any word may be a value.
    """
    rows = _rows(lines, heading, sizes, time, remarks, words)
    sample = list(itertools.islice(rows, _SAMPLED_ROWS))
    numbers = (*sizes, *counts, time)
    columns = {name: [row.get(name, "") for _, row in sample] for name in numbers}
    return itertools.chain(sample, rows), Numerals(columns, heading.separator, time)


def _rows(
    lines: Lines, heading: Heading, sizes: Sequence[str], time: str, remarks: Remarks, words: Sequence[str]
) -> Rows:
    width, summaries = len(heading.cells), Summaries()
    units = ("ms",) if time.endswith("_ms") else ("us", "µs", "μs")
    label_places = sorted(set(range(width)) - {heading.places.get(name) for name in words})
    for (number, line), (following, _) in itertools.pairwise(itertools.chain(lines, [(0, "")])):
        values = cells(line, heading.separator)
        if heading.is_repeated_by(values):
            continue  # the heading comes again where two files were joined
        if all(_NO_UNIT.fullmatch(cell) or cell.strip("()[]") in units for cell in values):
            continue  # it gives the units, or is the rule under a Markdown heading
        if any(values[width:]):
            raise ValueError(f"line {number}: it has {len(values)} cells under {width} headings")
        values += [""] * (width - len(values))
        row = {name: values[place] for name, place in heading.places.items()}
        labels = [values[place] for place in label_places]
        texts, figures = [row.get(name, "") for name in words], [row[name] for name in sizes]
        if summaries.is_summary(labels, texts, figures, row.get(time, ""), is_last=not following):
            remarks.summary(number, line)
        else:
            yield number, row
