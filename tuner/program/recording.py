"""Runs a command as a child, and returns the calls that its processes made. Nothing here uses torch."""

import signal
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.program import other_operators
from tuner.program.journal import make_room_for_fault, noted_fault, read_journals
from tuner.program.process_tree import held_signals, run_to_end
from tuner.program.settings import Settings
from tuner.runtime.tally import CallKind
from tuner.store.files import TABLE_NAME
from tuner.store.workloads import Use
from tuner.variants.errors import InputError, MachineError


@dataclass(frozen=True)
class Recorded:
    """All the calls to one op at one shape, on one device and thread count, that were served in one way."""

    op: str
    dtype: str
    device: str  # such as cpu or cuda:0
    shape: str  # as people type it, such as 8x2048
    threads: int  # torch's thread count at the calls
    match: str  # exact, nearest or fallback
    calls: int
    time_us: float  # the total of all the calls
    is_built_in: bool


@dataclass(frozen=True)
class Recording:
    uses: list[Recorded]  # merged over the processes, the costliest first
    # The wall time of the processes that called our ops, or else of those that imported torch. It leaves out Python's
    # start, the loading of tables, and each import during which none of our ops was called.
    seconds: float
    status: int  # the command's exit status, negative for a signal
    interrupted: bool  # by Ctrl-C
    processes: int  # those that imported torch and used the table, and their forked children that called an op
    dropped_us: float = 0.0  # the time at shapes that were dropped for costlier ones
    others: Sequence[other_operators.OtherOperator] = ()
    start_up_s: float = 0.0  # the rest of the command's wall time: Python's start, imports, the table and the exit

    @property
    def share_in_ops(self) -> float:
        time_us = sum(use.time_us for use in self.uses) + self.dropped_us
        return min(time_us / 1e6 / self.seconds, 1) if self.seconds else 0


def record_command(
    command: Sequence[str], store: Path, *, op_files: str = "", output_to_stderr: bool, launches: str = ""
) -> Recording:
    """Runs the command with the store's table in use, and leaves none of its processes running.

    Ctrl-C interrupts the command, and the calls until then are returned. SIGTERM ends the
    command, and then goes to this process's own handler. Raises InputError if the command cannot be started, and
    MachineError if a process could not record its calls. `launches` is as in `Settings`.
    """
    if not command:
        raise InputError("there is no command to run")
    with held_signals() as signals, tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        settings = Settings(
            str(store.absolute() / TABLE_NAME), optional="yes", op_files=op_files, journals=folder, launches=launches
        )
        make_room_for_fault(Path(folder))
        ended = run_to_end(command, settings.command_environment(), signals, stdout=2 if output_to_stderr else None)
        others, observing_s = other_operators.read(Path(folder))
        journals, fault = read_journals(Path(folder)), noted_fault(Path(folder))
    if fault:
        raise MachineError(
            f"the command's calls could not be recorded in {Path(folder).parent}, so nothing is tuned: {fault}. "
            "$TMPDIR can name another folder"
        )
    callers = [journal for journal in journals if any(entry.use.calls for entry in journal.entries)]
    by_kind: dict[CallKind, list[Use]] = defaultdict(list)
    for kind, use, _ in (entry for journal in callers for entry in journal.entries if entry.use.calls):
        by_kind[kind].append(use)
    uses = [
        Recorded(**kind._asdict(), calls=sum(each.calls for each in same), time_us=sum(each.time_us for each in same))
        for kind, same in by_kind.items()
    ]
    seconds = sum(journal.seconds for journal in callers or journals)
    return Recording(
        uses=sorted(uses, key=lambda use: -use.time_us),
        # Calls in several threads may overlap, and so add up to more than the wall time.
        seconds=max(seconds - observing_s, sum(each.time_us for each in uses) / 1e6),
        status=ended.status,
        interrupted=signal.SIGINT in signals,
        processes=len(journals),
        dropped_us=sum(journal.dropped_us for journal in journals),
        others=others,
        start_up_s=max(ended.seconds - seconds, 0),
    )
