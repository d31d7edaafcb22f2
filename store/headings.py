"""What a line above the shapes of a list is: the heading of a sheet, a title, or a mistake."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.store.csv_files import cells

SEPARATORS = ("\t", ";", ",", "|", " ")
_LONGEST_HEADING = 100_000  # characters; a longer line is a whole list
_OTHER_COLUMNS = ("shape", "op", "dtype", "device", "time_us", "format_version")
# In lower case, with only their letters and digits.
_SYNONYMS = {
    "batch": "b bs bsz batches batchcount batchdim nbatch numbatches matrices nummatrices systems numsystems",
    "batch_size": "batch b bs bsz",
    "n": "size matrixsize matrixorder matrixdim matrixdimension order dim dimension systemsize length",
    "rhs": "nrhs numrhs righthandsides",
    "time_us": "timeμs totaltimeus totaltimeμs",
}
_BRACKETS = r"[(\[].{0,40}?[)\]]"
_YEAR = "20[1-3][0-9]"
_LOOKALIKES = str.maketrans("OoIl", "0011")


@dataclass(frozen=True)
class Heading:
    separator: str
    cells: list[str]  # as written
    places: dict[str, int]  # of the columns that are understood, from 0

    def is_title_of(self, row: str, axes: Sequence[str]) -> bool:
        """Whether it only gives the axes in their order, as "batch size, matrix size" does above 8x2048."""
        is_in_order = self.places == {axis: place for place, axis in enumerate(axes)}
        return is_in_order and bool(re.fullmatch(r"\s*[0-9]+(\s*[xX×]\s*[0-9]+)+\s*", row))

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        return len(row) == len(self.cells) and all(
            _name(cell) == _name(own) for cell, own in zip(row, self.cells, strict=True)
        )


def heading_of(line: str, required: Sequence[str], optional: Sequence[str]) -> Heading | None:
    """None unless the line names a `shape` column, or one for each required axis."""
    if len(line) > _LONGEST_HEADING:
        return None
    for separator in SEPARATORS:
        written = _words(line) if separator == " " else cells(line, separator)
        found = _places(written, [*required, *optional])
        if len(written) == 1:
            is_heading = {_name(written[0])} in ({"shape"}, set(required))
        elif separator == " ":
            # With only spaces between its words, a title could pass for a heading, so more is asked of it.
            names = set(map(_name, written))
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
    """Such as `O8 64`, `x64` or `eight,64`. A year at the end, as in "Shapes, 2026", belongs to a title."""
    if len(parts) > 1:
        sizes = parts[:-1] if re.fullmatch(_YEAR, parts[-1]) else parts
        return any(map(str.isdecimal, sizes)) or all(re.search(r"\d", part) for part in parts)
    (text,) = parts
    only_sizes = re.fullmatch(r"[\d\WxX]+", text.translate(_LOOKALIKES))
    return bool(only_sizes and re.search(r"\d", text)) and not _is_date_or_rule(text)


def _is_date_or_rule(line: str) -> bool:
    return bool(re.search(r"\d[-/.]\d+[-/.]\d|([-=*])\1", line))


def _filled_cells(line: str) -> list[str]:
    """By the separator that gives the most, spaces aside."""
    splits = (cells(line[:_LONGEST_HEADING], separator) for separator in SEPARATORS if separator != " ")
    return [cell for cell in max(splits, key=len) if cell] or [line]


def _words(line: str) -> list[str]:
    """A name of two words, such as "batch size", counts as one."""
    return re.sub(r"(?i)\b(batch|matrix|system) (size|count|order|dim|dimension)\b", r"\1_\2", line).split()


def _places(written: Sequence[str], axes: Sequence[str]) -> dict[str, list[int]]:
    """The cells that name each column, axes first. A synonym counts only where no cell has the column's own name."""
    columns = [*axes, *_OTHER_COLUMNS]
    names = [_name(cell) for cell in written]
    if "batch_size" not in axes:
        names = ["batch" if name == "batch_size" else name for name in names]
    free = {place: _spellings(cell) for place, cell in enumerate(written) if names[place] not in columns}
    found = {}
    for column in columns:
        synonyms = {_squeezed(column), *_SYNONYMS.get(column, "").split()}
        if column in axes:
            synonyms.add(_squeezed(column) + "size")
        places = [place for place, name in enumerate(names) if name == column]
        if not places and not (column in axes and "shape" in names):
            places = [place for place, spellings in free.items() if spellings & synonyms]
            free = {place: spellings for place, spellings in free.items() if place not in places}
        if places:
            found[column] = places
    return found


def _name(cell: str) -> str:
    name = "_".join(cell.strip("\ufeff :").lower().replace("-", " ").split())
    return "shape" if name == "shapes" else name


def _spellings(cell: str) -> set[str]:
    """With and without what is in brackets: "time (us)" needs it, and "batch size (B)" does not."""
    return {_squeezed(cell), _squeezed(re.sub(_BRACKETS, "", cell))}


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower())
