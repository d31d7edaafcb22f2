"""How a step, or any process that it starts, adds to the figures file. What it has said stays even if it then dies."""

import json
import os
import sys
from pathlib import Path

REPORTS = "TUNER_STEP_REPORTS"  # names the file that reports are appended to


def report(**fields: object) -> None:
    """Each field is one more entry of the running step's list of that name."""
    with Path(os.environ[REPORTS]).open("a") as file:
        file.write(f"\n{json.dumps(fields)}\n")  # the first line break ends any line that a killed process has torn


def report_fault(text: str) -> None:
    """The step goes on, but has not passed."""
    print(f"FAULT: {text}", file=sys.stderr, flush=True)
    report(faults=text)


def report_kernels(count: int = 1) -> None:
    """Says that kernels of ours have run. A step that never says so has not passed."""
    report(kernels=count)
