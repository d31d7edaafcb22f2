"""The time that a command of `tuner tune` spends in the operators of torch's that none of our ops stands behind.

Each process leaves one file among the journals when it exits. One that is killed leaves none.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_SUFFIX = ".operators"
_OBSERVING_S = 2.5e-7  # about what it costs to observe one call of an operator


class OtherOperator(NamedTuple):
    operator: str  # such as aten::conv2d
    calls: int
    time_us: float  # on the host, with the operators that it calls, but for ours


def start(ours: Iterable[str]) -> None:
    """`ours` are the operators that a recording counts, as a `Hook` names them."""
    from tuner.variants.load import native  # the reading side does not import torch

    if not native.WHY_ABSENT:
        qualified = (name if "::" in name else f"aten::{name}" for name in ours)
        native.routes.time_operators(" ".join(name.partition(".")[0] for name in qualified))
        os.register_at_fork(after_in_child=native.routes.take_operator_times)


def save(folder: Path) -> None:
    from tuner.variants.load import native

    if not native.WHY_ABSENT:
        times, observed = native.routes.take_operator_times()
        rows = [(name.decode(errors="replace"), calls, time_ns / 1e3) for name, calls, time_ns in times]
        draft = folder / f"{os.urandom(8).hex()}.part"
        draft.write_text(json.dumps([rows, observed]))
        draft.rename(draft.with_suffix(_SUFFIX))


def read(folder: Path) -> tuple[list[OtherOperator], float]:
    """The operators of all the processes, the costliest first, and the seconds that observing them has cost."""
    by_name, observed = defaultdict(list), 0
    for path in folder.glob(f"*{_SUFFIX}"):
        rows, calls = json.loads(path.read_bytes())
        observed += calls
        for name, *figures in rows:
            by_name[name].append(figures)
    totals = (OtherOperator(name, *map(sum, zip(*each, strict=True))) for name, each in by_name.items())
    return sorted(totals, key=lambda each: -each.time_us), observed * _OBSERVING_S
