"""Reads sizes and times from spreadsheets, in which a comma or a point may group digits or start the decimals."""

import re
from collections.abc import Callable, Mapping, Sequence

_AMBIGUOUS = r"[1-9][0-9]{0,2}([.,])[0-9]{3}"  # 1,234 is a little over one, or over a thousand
_OTHER_MARK = {".": ",", ",": "."}


def number_of(cell: str, decimal_mark: str) -> float | None:
    """Returns None if the cell is no number with that decimal mark. Digits may be grouped in threes, or as in India."""
    group = f"[{_OTHER_MARK[decimal_mark]} '’_\xa0\u2009\u202f]"
    whole = f"[0-9]{{0,20}}|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}}){{0,5}}{group}[0-9]{{3}}"
    found = re.fullmatch(rf"\+?({whole})(?:[{decimal_mark}]([0-9]*))?([eE][+-]?[0-9]{{1,2}})?", cell)
    if not found or not (found[1] or found[2]):
        return None
    if found[3] and re.search("[^0-9]", found[1]):  # digits before an exponent are never grouped
        return None
    return float(f"{re.sub('[^0-9]', '', found[1])}.{found[2] or 0}{found[3] or ''}")


def whole_text(cell: str) -> str:
    """The digits of the one whole number that the cell can mean. Any other cell is returned as it is."""
    if cell.isdecimal():
        return cell
    wholes = {number for mark in ".," if (number := number_of(cell, mark)) is not None and number.is_integer()}
    return str(int(wholes.pop())) if len(wholes) == 1 else cell


class Numerals:
    """Reads the numbers of one sheet. A cell that can be read either way is settled by the cells that cannot."""

    def __init__(self, columns: Mapping[str, Sequence[str]], separator: str, time: str) -> None:
        """`columns` holds cells from each column of sizes, and from the column of times, whose name is `time`."""
        self._separator, self._time = separator, time
        shown = {name: _marks_shown(cells, whole=name != time) for name, cells in columns.items()}
        anywhere = set[str]().union(*shown.values())
        self._marks = {name: marks or anywhere for name, marks in shown.items()}
        # A format with three fixed decimals would have given them to every cell of its column.
        self._has_bare_digits = {name: any(map(str.isdecimal, cells)) for name, cells in columns.items()}

    def size(self, axis: str, cell: str) -> str:
        """Returns the size's digits. A cell that is no whole number is returned as it is, and is refused later."""
        text = whole_text(cell)
        if text.isdecimal() or not (found := re.fullmatch(_AMBIGUOUS, text)):
            return text
        mark, marks = found[1], self._marks[axis]
        small, thousands = text.partition(mark)[0], text.replace(mark, "")
        if len(marks) == 1:
            return small if mark in marks else thousands
        if not marks and (self._has_bare_digits[axis] or mark == self._separator):
            return thousands
        raise ValueError(f"{axis} is {cell!r}, which may mean {small} or {thousands}: write one of those")

    def time(self, cell: str, on_ambiguity: Callable[[str], object]) -> float:
        """If the cell is ambiguous and no other cell settles it, `on_ambiguity` is called with a message."""
        if cell.isdecimal() and len(cell) <= 20:
            return float(cell)
        if found := re.fullmatch(_AMBIGUOUS, cell):
            return self._ambiguous_time(cell, found[1], on_ambiguity)
        for mark in ".,":
            if (number := number_of(cell or "0", mark)) is not None:
                return number
        raise ValueError(f"{self._time} is {cell[:60]!r}, not a number")

    def _ambiguous_time(self, cell: str, mark: str, on_ambiguity: Callable[[str], object]) -> float:
        marks, decimal, grouped = self._marks[self._time], cell.replace(mark, "."), cell.replace(mark, "")
        if len(marks) == 1:
            return float(decimal if mark in marks else grouped)
        has_bare_digits, usual_mark = self._has_bare_digits[self._time], "," if self._separator == ";" else "."
        if not marks and mark == self._separator:
            return float(grouped)
        if not marks and self._separator == "," and not has_bare_digits:
            return float(decimal)
        is_decimal = mark == usual_mark and (self._separator == "," or not has_bare_digits)
        likelier, other = (decimal, grouped) if is_decimal else (grouped, decimal)
        on_ambiguity(
            f"{self._time} is {cell!r}, which may mean {likelier} or, less likely, {other}: write {grouped} or {cell}0"
        )
        return float(likelier)


def _marks_shown(cells: Sequence[str], *, whole: bool) -> set[str]:
    """The decimal marks of those cells that can be read with one mark only."""
    shown = set()
    for cell in set(cells):
        numbers = {mark: number_of(cell, mark) for mark in ".,"}
        fitting = [mark for mark, each in numbers.items() if each is not None and (each.is_integer() or not whole)]
        if len(fitting) == 1:
            shown.add(fitting[0])
    return shown
