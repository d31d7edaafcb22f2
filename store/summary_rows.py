"""Recognises the rows in which a sheet adds up or averages the rows above them."""

import math
import re
from collections.abc import Sequence

from tuner.store.numerals import number_of

_TOTAL = re.compile(r"(?i)\W*(grand|sub)?[ -]?totals?\W*(\(.*\)\W*)?")
# A layer or an op may have one of these names too, so its figures must also be those of a summary.
_MAY_SUMMARISE = re.compile(
    r"(?i)\b((sub)?tota(l|ls|le|al|ux)|sum|summe|summa|suma|somme|somma|soma|gesamt\w*|ergebnis|result|overall|all"
    r"|average|avg|mean|mittelwert|moyenne|итого|всего|合计|总计|合計|합계|Σ)\b"
)


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label[:100]))


class Summaries:
    """It is shown each row of one sheet in turn."""

    def __init__(self) -> None:
        self._whole, self._group = _Sums(), _Sums()  # the group is the rows since the last summary

    def is_summary(
        self, labels: Sequence[str], words: Sequence[str], sizes: Sequence[str], time: str, *, is_last: bool
    ) -> bool:
        """`labels` are the cells that could name the row. `words` are cells in which even "total" may be a value."""
        figures, labels = [*sizes, time], [label for label in labels if len(label) <= 60 and not label.isdecimal()]
        is_named = any(map(is_total, words)) or any(_MAY_SUMMARISE.search(label) for label in labels)
        sums_up = (sums.gives(figures, is_named=is_named, is_last=is_last) for sums in (self._whole, self._group))
        if any(map(is_total, labels)) or any(sums_up):
            self._group = _Sums()
            return True
        self._whole.rows.append(figures)
        self._group.rows.append(figures)
        return False


class _Sums:
    """Cells are read as numbers only once a row is in doubt, and then with each decimal mark."""

    def __init__(self) -> None:
        self.rows: list[Sequence[str]] = []
        self._added = 0
        self._totals: dict[tuple[int, str], float] = {}

    def gives(self, figures: Sequence[str], *, is_named: bool, is_last: bool) -> bool:
        """A real row can equal a sum by chance, so the less its name says, the more of its figures must agree."""
        sizes = figures[:-1]
        has_no_size = bool(sizes) and not any(re.search("[0-9]", size) for size in sizes)
        if not (is_last or has_no_size or (is_named and sizes)):
            return False
        *sizes_agree, time_agrees = self._agree(figures, or_mean=is_named)
        if is_named:
            return (has_no_size or all(sizes_agree)) if sizes else time_agrees
        return time_agrees and (has_no_size or (len(sizes) > 1 and all(sizes_agree)))

    def _agree(self, figures: Sequence[str], *, or_mean: bool) -> list[bool]:
        """For each figure, whether it is the sum of its column, to the precision that a sheet would show."""
        for row in self.rows[self._added :]:
            for place, cell in enumerate(row):
                for mark in ".,":
                    self._totals[place, mark] = self._totals.get((place, mark), 0) + (number_of(cell, mark) or 0)
        self._added = len(self.rows)
        agree = [False] * len(figures)
        for (place, mark), total in self._totals.items():
            if len(self.rows) > 1 and (number := number_of(figures[place], mark)):
                tolerance = 2e-3 if place == len(figures) - 1 else 0  # a sum of sizes is exact
                agree[place] |= math.isclose(number, total, rel_tol=tolerance)
                agree[place] |= or_mean and math.isclose(number, total / len(self.rows), rel_tol=2e-3)
        return agree
