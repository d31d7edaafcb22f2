"""The time in the saved workloads that the last night read. The pages show it, and know nothing of those files."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tuner.store import columns
from tuner.store.files import write_atomically
from tuner.store.uploads import Total

FILE_NAME = "night-workloads.json"
_TOTALS = TypeAdapter(list[Total])


def write_saved_totals(store: Path, totals: Sequence[Total]) -> None:
    write_atomically(store / FILE_NAME, _TOTALS.dump_json(list(totals)))


def read_saved_totals(store: Path) -> list[Total]:
    """A missing or damaged file has none. The next night writes it again."""
    try:
        totals = _TOTALS.validate_json((store / FILE_NAME).read_bytes())
    except (OSError, ValidationError):
        return []
    return [each for each in totals if columns.is_shape(each.shape) and 0 <= each.time_us <= 1e18]
