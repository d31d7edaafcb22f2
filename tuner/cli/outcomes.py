"""What the commands that tune say at their end, and their exit status."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.cli.output import plain
from tuner.store.files import TABLE_NAME

if TYPE_CHECKING:
    from tuner.search.request import Report
    from tuner.workers.progress import Unfinished

UNDECIDED = 4  # the exit status if nothing failed, but the machine was too busy to time something


def print_undecided(undecided: Sequence["Unfinished"]) -> None:
    for each in undecided:
        print(plain(f"Undecided: {each}."))
    if undecided:
        print("Run the command again when the machine is quieter. Tuning a program, or a night, also tries again.")


def print_release(report: "Report", store: Path) -> None:
    if report.release is not None:
        print(plain(f"Published release {report.release}: {store / TABLE_NAME}"))
    elif report.results:
        shapes = "the decided shapes" if report.errors or report.undecided else "these shapes"
        print(f"Nothing was published: no new kernel beat what serves {shapes} now.")
    elif report.errors:
        print("Nothing was published, because the tuning failed.")
    elif report.undecided:
        print("Nothing was published, because nothing was decided.")
    else:
        print("Nothing was published, because no shape was begun.")


def exit_status(report: "Report") -> int:
    """Also prints the errors."""
    for error in report.errors:
        print(plain(f"tuner: could not tune {error}"), file=sys.stderr)
    return 1 if report.errors else UNDECIDED if report.undecided else 0
