"""Runs a user's command, passes signals on to it, and ends every process that it has started."""

import contextlib
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import psutil

from tuner.program.processes import start

GRACE_S = 10.0  # for an interrupted program to end by itself
TERMINATION_S = 3.0  # between SIGTERM and SIGKILL
_KILLED_WITHIN_S = 5.0
_POLL_S = 0.005
_MARK = "_TUNER_COMMAND"


class Ended(NamedTuple):
    status: int  # negative for a signal
    seconds: float  # until the command's own process ended


def run_to_end(command: Sequence[str], environment: Mapping[str, str], signals: list[int], **streams: Any) -> Ended:
    """`signals` grows as they arrive, and `streams` are `Popen`'s. The child shares our group, and so the terminal."""
    mark = os.urandom(16).hex()
    environment = {**environment, _MARK: mark}

    def launch(program: str, arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
        # Only the files that the user's shell passed on are inheritable.
        return subprocess.Popen(arguments, executable=program, env=environment, close_fds=False, **streams)

    # A signal does not say whether the whole group got it. If it did, this idle shell dies of it.
    with subprocess.Popen(["/bin/sh", "-c", "read line"], stdin=subprocess.PIPE) as witness:
        began = time.monotonic()
        tree = _Tree(child := start(command, launch), mark)
        try:
            tree.wait(lambda: signals or child.poll() is not None, look_every_s=1)
            seconds = time.monotonic() - began
            if signals[:1] == [signal.SIGINT]:  # each process gets one, since a second would break off its clean-up
                with contextlib.suppress(subprocess.TimeoutExpired):
                    witness.wait(0.5)
                tree.send(signal.SIGINT, except_group=None if witness.poll() is None else os.getpgrp())
                tree.wait(lambda: len(signals) > 1 or child.poll() is not None, GRACE_S)
            if (so_far := len(signals)) < 2:
                tree.send(signal.SIGTERM)
                tree.wait(lambda: len(signals) > so_far or not tree.alive, TERMINATION_S)
        finally:
            tree.wait(lambda: not tree.send(signal.SIGKILL), _KILLED_WITHIN_S)  # repeated, since they may still fork
        return Ended(child.wait(), seconds)


@contextlib.contextmanager
def held_signals() -> Iterator[list[int]]:
    """Lists each SIGINT and SIGTERM that arrives, so that none breaks off the clean-up. SIGTERM is then sent again."""
    signals: list[int] = []
    with contextlib.ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) != signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, lambda got, _: signals.append(got)))
        yield signals
    if signal.SIGTERM in signals:
        signal.raise_signal(signal.SIGTERM)


class _Tree:
    """A child and all that it starts. An orphan is known from an earlier look, or by a value in its environment."""

    def __init__(self, child: "subprocess.Popen[bytes]", mark: str) -> None:
        self._child, self._mark, root = child, mark, psutil.Process(child.pid)
        self.alive, self._born = {root}, root.create_time()  # as of the last look

    def _look(self) -> set[psutil.Process]:
        self._child.poll()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_new = process not in self.alive and process.create_time() >= self._born
                if is_new and (self.alive & set(process.parents()) or self._mark in process.environ().values()):
                    self.alive.add(process)
        self.alive = set(filter(_is_alive, self.alive))
        return self.alive

    def send(self, number: int, *, except_group: int | None = None) -> bool:
        """Returns whether any is alive. The oldest come first, or a shell could go on to its next command."""
        for process in sorted(self._look(), key=lambda each: (each.create_time(), each.pid)):
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) != except_group:
                    process.send_signal(number)
        return bool(self.alive)

    def wait(self, until: Callable[[], object], limit_s: float = math.inf, look_every_s: float = 0.1) -> None:
        began = looked = time.monotonic()
        while not until() and time.monotonic() - began < limit_s:
            if time.monotonic() - looked > look_every_s:
                self._look()
                looked = time.monotonic()
            time.sleep(_POLL_S)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
