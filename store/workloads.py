"""A recorded workload: the calls that a program made, and the CSV file that holds them. See docs/runtime.md."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path

from tuner.store.csv_files import csv_text
from tuner.store.files import write_atomically

FORMAT_VERSION = 1
MOST_UPLOADED = 2000  # uses in one upload to the daemon


@dataclass(frozen=True)
class Use:
    """All the calls that a program made to one op at one shape, on one device, and that were served in one way."""

    op: str
    dtype: str
    device: str
    shape: str  # as people type it, such as 8x2048
    match: str  # how the calls were served: exact, nearest or fallback
    calls: int
    time_us: float  # the total of all the calls


def write_workload(path: Path, uses: Sequence[Use]) -> None:
    """Times are written as whole microseconds, which a spreadsheet reads alike in every language."""
    headings = [*(each.name for each in fields(Use)), "format_version"]
    rows = ([*astuple(replace(use, time_us=round(use.time_us))), FORMAT_VERSION] for use in uses)
    write_atomically(path, csv_text(headings, rows).encode())
