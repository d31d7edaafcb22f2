"""Runs a command as a child, and returns the calls that its processes made. Nothing here uses torch."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.program.journal import make_room_for_fault, noted_fault, read_journals
from tuner.program.process_tree import POLL_S, ProcessTree
from tuner.program.processes import start
from tuner.program.settings import Settings
from tuner.runtime.tally import CallKind
from tuner.store.files import TABLE_NAME
from tuner.store.workloads import Use
from tuner.variants.errors import InputError, MachineError

GRACE_S = 10.0  # for an interrupted program to end by itself
TERMINATION_S = 3.0  # between SIGTERM and SIGKILL
_LOOK_S = 1.0  # between two looks for new processes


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

    @property
    def share_in_ops(self) -> float:
        time_us = sum(use.time_us for use in self.uses) + self.dropped_us
        return min(time_us / 1e6 / self.seconds, 1) if self.seconds else 0


def record_command(command: Sequence[str], store: Path, *, output_to_stderr: bool) -> Recording:
    """Runs the command with the store's table in use, and leaves none of its processes running.

    Ctrl-C interrupts the command, and the calls until then are returned. SIGTERM ends the
    command, and then goes to this process's own handler. Raises InputError if the command cannot be started, and
    MachineError if a process could not record its calls.
    """
    if not command:
        raise InputError("there is no command to run")
    with _held_signals() as signals, tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        settings = Settings(str(store.absolute() / TABLE_NAME), optional="yes", journals=folder)
        make_room_for_fault(Path(folder))
        status = _run(command, settings, output_to_stderr, signals)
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
    return Recording(
        uses=sorted(uses, key=lambda use: -use.time_us),
        # Calls in several threads may overlap, and so add up to more than the wall time.
        seconds=max(sum(journal.seconds for journal in callers or journals), sum(use.time_us for use in uses) / 1e6),
        status=status,
        interrupted=signal.SIGINT in signals,
        processes=len(journals),
        dropped_us=sum(journal.dropped_us for journal in journals),
    )


def _run(command: Sequence[str], settings: Settings, output_to_stderr: bool, signals: list[int]) -> int:
    """Returns the exit status. The child shares our group, and so can use the terminal."""
    environment, output = settings.command_environment(), 2 if output_to_stderr else None

    def launch(program: str, arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
        # Only the files that the user's shell passed on are inheritable.
        return subprocess.Popen(arguments, executable=program, env=environment, stdout=output, close_fds=False)

    # A signal does not say whether the whole group got it. If it did, this idle shell dies of it.
    with subprocess.Popen(["/bin/sh", "-c", "read line"], stdin=subprocess.PIPE) as witness:
        child = start(command, launch)
        tree = ProcessTree(child, settings.journals)
        try:
            _wait(child, tree, signals)
            if signals[:1] == [signal.SIGINT]:
                _interrupt(child, tree, witness, signals)
            so_far = len(signals)
            if so_far < 2:
                tree.send(signal.SIGTERM)
                tree.wait(TERMINATION_S, lambda: len(signals) > so_far)
        finally:
            tree.kill()
        return child.wait()


def _wait(child: "subprocess.Popen[bytes]", tree: ProcessTree, signals: list[int]) -> None:
    """Waits for the child's end or a signal."""
    looked = time.monotonic()
    while child.poll() is None and not signals:
        if time.monotonic() - looked > _LOOK_S:
            tree.look()
            looked = time.monotonic()
        time.sleep(POLL_S)


def _interrupt(
    child: "subprocess.Popen[bytes]",
    tree: ProcessTree,
    witness: "subprocess.Popen[bytes]",
    signals: list[int],
) -> None:
    """Gives each process one SIGINT, since a second would break off its clean-up, and waits for the command to end."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        witness.wait(0.5)
    tree.send(signal.SIGINT, except_group=None if witness.poll() is None else os.getpgrp())
    tree.wait(GRACE_S, lambda: len(signals) > 1 or child.poll() is not None)


@contextlib.contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Lists each SIGINT and SIGTERM that arrives, so that none breaks off the clean-up. SIGTERM is then sent again."""
    signals: list[int] = []
    with contextlib.ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) != signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, lambda got, _: signals.append(got)))
        yield signals
    if signal.SIGTERM in signals:
        signal.raise_signal(signal.SIGTERM)
