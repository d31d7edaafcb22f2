"""Decides whether a line above the shapes in a list is a row of column headings, a title, or a mistake."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.store.csv_files import cells

SEPARATORS = ("\t", ";", ",", "|", " ")
_LONGEST_HEADING = 100_000  # characters; a longer line can only be a list of shapes
_OTHER_COLUMNS = ("shape", "op", "dtype", "device", "match", "time_us", "format_version")
# Other names that people give to each column, in lower case and with only their letters and digits.
_SYNONYMS = {
    "batch": "b bs bsz batches batchcount batchdim nbatch numbatches matrices nummatrices systems numsystems",
    "batch_size": "batch b bs bsz",
    "n": "size matrixsize matrixorder matrixdim matrixdimension order dim dimension systemsize length",
    "rhs": "nrhs numrhs righthandsides",
    "time_us": "timeμs totaltimeus totaltimeμs",
}
_BRACKETS = r"[(\[].{0,40}?[)\]]"
_YEAR = "20[1-3][0-9]"
_LOOKALIKES = str.maketrans("OoIl", "0011")  # letters that are mistyped for digits


@dataclass(frozen=True)
class Heading:
    separator: str
    cells: list[str]  # as written
    places: dict[str, int]  # the position of each column that is understood, counted from 0

    def is_title_of(self, row: str, axes: Sequence[str]) -> bool:
        """Whether it only gives the axes in their order, as "batch size, matrix size" does above 8x2048."""
        is_in_order = self.places == {axis: place for place, axis in enumerate(axes)}
        return is_in_order and bool(re.fullmatch(r"\s*[0-9]+(\s*[xX×]\s*[0-9]+)+\s*", row))

    def has_own_name(self, column: str) -> bool:
        return column in self.places and _column_name(self.cells[self.places[column]]) == column

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        return len(row) == len(self.cells) and all(
            _column_name(cell) == _column_name(own) for cell, own in zip(row, self.cells, strict=True)
        )


def heading_of(line: str, required: Sequence[str], optional: Sequence[str]) -> Heading | None:
    """Returns None unless the line names a `shape` column, or a column for each required axis."""
    if len(line) > _LONGEST_HEADING:
        return None
    for separator in SEPARATORS:
        written = _words(line) if separator == " " else cells(line, separator)
        found = _places(written, [*required, *optional])
        if len(written) == 1:
            is_heading = _column_name(written[0]) == "shape" or set(required) == {_column_name(written[0])}
        elif separator == " ":
            # With only spaces between its words, a title could pass for a heading, so the test is stricter.
            names = set(map(_column_name, written))
            all_understood = sum(map(len, found.values())) == len(written) and set(required) <= set(found)
            is_heading = all_understood or set(required) <= names or {"shape", "time_us"} <= names
        else:
            is_heading = "shape" in found or set(required) <= set(found)
        if is_heading:
            if twice := [name for name in ("shape", *required, *optional) if len(found.get(name, ())) > 1]:
                raise ValueError(f"two columns are named {twice[0]}")
            return Heading(separator, written, {name: places[-1] for name, places in found.items()})
    return None


def is_title(line: str, first_row: str, axes: Sequence[str]) -> bool:
    """Whether a line that is no heading can be skipped without losing a shape, or the order of the columns."""
    parts, row_width = _filled_cells(line), len(_filled_cells(first_row))
    has_bare_sizes = not re.search("[xX×✕*=]", first_row)
    words = _words(re.sub(r"[^\w\s]", " ", line))
    named = {axis: places[0] for axis, places in _places(words, axes).items() if axis in axes}
    if _is_mistyped_shape(parts):
        return False
    if list(named.values()) != sorted(named.values()):
        return False  # it gives the axes in another order, as "N x batch" does
    if len(_filled_cells(re.sub(_BRACKETS, "", line))) > 1:  # "Shapes (batch, n)" is one cell
        return not has_bare_sizes and len(parts) != row_width
    if has_bare_sizes and row_width == 1 and len(words) == len(first_row.split()) > 1:
        # Its words stand over the columns, so it may be their heading, or a row with a slip in it.
        has_size = any(word.isdecimal() and not re.fullmatch(_YEAR, word) for word in words)
        return not has_size and all(axes.index(axis) == place for axis, place in named.items())
    return True


def _is_mistyped_shape(parts: Sequence[str]) -> bool:
    """Recognises slips such as `O8 64`, `x64` or `eight,64`. A year at the end, as in "Shapes, 2026", is no slip."""
    if len(parts) > 1:
        sizes = parts[:-1] if re.fullmatch(_YEAR, parts[-1]) else parts
        return any(map(str.isdecimal, sizes)) or all(re.search(r"\d", part) for part in parts)
    (text,) = parts
    only_sizes = re.fullmatch(r"[\d\WxX]+", text.translate(_LOOKALIKES))
    is_date_or_underline = re.search(r"\d[-/.]\d+[-/.]\d|([-=*])\1", text)
    return bool(only_sizes and re.search(r"\d", text)) and not is_date_or_underline


def _filled_cells(line: str) -> list[str]:
    """The cells that are not empty, using whichever separator gives the most cells. A space is not tried."""
    splits = (cells(line[:_LONGEST_HEADING], separator) for separator in SEPARATORS if separator != " ")
    return [cell for cell in max(splits, key=len) if cell] or [line]


def _words(line: str) -> list[str]:
    """Splits a line at spaces, but keeps a name such as "batch size" together."""
    return re.sub(r"(?i)\b(batch|matrix|system) (size|count|order|dim|dimension)\b", r"\1_\2", line).split()


def _places(written: Sequence[str], axes: Sequence[str]) -> dict[str, list[int]]:
    """The positions of the cells that name each column. A synonym counts only if no cell has the column's own name."""
    columns = [*axes, *_OTHER_COLUMNS]
    names = [_column_name(cell) for cell in written]
    if "batch_size" not in axes:
        names = ["batch" if name == "batch_size" else name for name in names]
    unclaimed = {place: _spellings(cell) for place, cell in enumerate(written) if names[place] not in columns}
    found = {}
    for column in columns:
        synonyms = {_letters_and_digits(column), *_SYNONYMS.get(column, "").split()}
        if column in axes:
            synonyms.add(_letters_and_digits(column) + "size")
        places = [place for place, name in enumerate(names) if name == column]
        if not places and not (column in axes and "shape" in names):
            places = [place for place, spellings in unclaimed.items() if spellings & synonyms]
            places = [place for place in places if column in axes or not _is_in_a_series(names[place], names)]
            unclaimed = {place: spellings for place, spellings in unclaimed.items() if place not in places}
        if places:
            found[column] = places
    return found


def _is_in_a_series(name: str, names: Sequence[str]) -> bool:
    """Whether its first letter is a label, as that of the matrix D is in `a_type, b_type, c_type, d_type`."""
    return name[1:2] == "_" and any(other != name and other[1:] == name[1:] for other in names)


def _column_name(cell: str) -> str:
    name = "_".join(cell.strip("\ufeff :").lower().replace("-", " ").split())
    return "shape" if name == "shapes" else name


def _spellings(cell: str) -> set[str]:
    """The cell with and without its part in brackets, which "time (us)" needs and "batch size (B)" does not."""
    return {_letters_and_digits(cell), _letters_and_digits(re.sub(_BRACKETS, "", cell))}


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower())
