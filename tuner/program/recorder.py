"""Records every call in this process, through any dispatch, for `tuner run --record` and `tuner tune`."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import perf_counter_ns, sleep, thread_time  # by name, so that a later patch, as a mock, does not reach them
from typing import NoReturn

from tuner.program import other_operators, saving
from tuner.program.journal import Journal, note_fault
from tuner.program.settings import Settings
from tuner.program.startup.sitecustomize import Stopwatch, say
from tuner.runtime.counting import collect_samples
from tuner.runtime.guest import in_background, is_from_signal_handler, period_s
from tuner.runtime.router import clear_all_caches
from tuner.runtime.tally import MOST_KINDS, CallKind, Ledger, Tally
from tuner.variants.ops.registry import OPS

FILE_PERIOD_S, DAEMON_PERIOD_S = 2.0, 60.0  # between two saves
_FIRST_SAVE_S = 0.1  # after the first call, so that a program that is killed early leaves something
_MOST_SHARE = 0.1  # of the time that saving may take from the program, however many shapes the file has
_HEARD_EVERY_NS = 1_000_000  # a killed process's seconds are short by at most this


class Recorder(Ledger):
    """A ledger in a journal. None of its faults reaches the program: the first ends the recording, and is reported."""

    def __init__(self, settings: Settings, clock: Stopwatch, replaced: Iterable[str] = ()) -> None:
        """`replaced` are the operators that users' ops stand behind."""
        super().__init__(clear_all_caches)
        self._settings, self._clock, self._first_pid = settings, clock, os.getpid()
        self.imports, self._heard, clock.activity = clock, 0, self._activity
        self._is_uploaded = bool(settings.record) and saving.is_daemon(settings.record)
        self._period_s = period_s(DAEMON_PERIOD_S if self._is_uploaded else FILE_PERIOD_S)
        self._journal: Journal | None
        self._reset()
        with self._harmlessly():
            if not settings.record:  # `tuner tune` also counts the processes that call none of our ops
                self._journal = Journal(Path(settings.journals))
                self._journal.seconds.value = clock.seconds()
                served = ({**op.binding.aten_operators, **op.binding.composite_operators} for op in OPS)
                other_operators.start(itertools.chain(*served, replaced))
            elif self._is_uploaded:
                import tuner.http_client  # noqa: F401 - a fork during an import in the saving thread could hang the child
        os.register_at_fork(after_in_child=self._reset)
        self._finish_before_os_exit()

    def _reset(self) -> None:
        """A forked child starts from nothing, and has no journal until it calls an op."""
        self._journal, self.tallies, self.dropped, self.due_ns.value = None, {}, Tally(), 0
        self._adding, self._saving, self._has_saver = threading.RLock(), threading.Lock(), threading.Lock()
        self._has_ended = False
        self._pid = os.getpid()

    @contextlib.contextmanager
    def _harmlessly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the program may have replaced anything that we call
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        if is_from_signal_handler(error):
            raise error
        if not self._has_ended:
            self._has_ended = True
            cause = f"{type(error).__name__}: {error}"
            say(f"calls are no longer recorded in {self._settings.journals}: {cause}")
            if not self._settings.record:
                with self._harmlessly():
                    note_fault(Path(self._settings.journals), cause)

    def tally(self, kind: CallKind) -> Tally | None:
        with self._adding, self._harmlessly():
            if not self._has_ended:
                return super().tally(kind)
        return self.tallies.get(kind)

    def new_tally(self, kind: CallKind) -> Tally:
        self._journal = self._journal or Journal(Path(self._settings.journals))
        return self._journal.add(kind)

    def make_room(self) -> None:
        if self._settings.record and not self._is_uploaded:
            # The next save moves all of this journal to the file, as it does a killed process's.
            self._journal, self.tallies = None, {}
            return
        assert self._journal is not None
        if not self.dropped.calls:
            say(f"the program calls more than {MOST_KINDS:,} shapes, so only the costliest are recorded")
        super().make_room()
        path = self._journal.path
        self._journal = Journal(path.parent, path.name, self.tallies, self.dropped.time_us)
        self.due_ns.value = 0

    def hear(self) -> None:
        self.due_ns.value = perf_counter_ns() + _HEARD_EVERY_NS
        self._heard += 1
        with self._harmlessly():
            if self._journal is not None:
                self._journal.seconds.value = self._clock.seconds()
            self._save_soon()

    def _activity(self) -> int:
        """A number that is different after any further call."""
        heard, self.due_ns.value = self._heard, 0
        return heard

    def _save_soon(self) -> None:
        if self._settings.record and self._has_saver.acquire(blocking=False):
            in_background(self._save_while_calls_come)

    def _save_while_calls_come(self) -> None:
        """It ends when all is saved, so that a process that has stopped calling our ops has no thread of ours."""
        has_saver, saved = self._has_saver, None  # under gevent, this goes on in a forked child, which has a new lock
        with self._harmlessly():
            sleep(_FIRST_SAVE_S if self._pid == self._first_pid else self._period_s)  # most workers are short-lived
            while saved != (activity := self._activity()):
                start_s = thread_time()
                with self._saving, contextlib.suppress(Exception):  # the next round tries again, and the exit reports
                    if self._has_ended:
                        return
                    saving.save(self._settings, self._journal)
                    saved = activity
                sleep(max(self._period_s, (thread_time() - start_s) / _MOST_SHARE))
            has_saver.release()
            if saved != self._activity():  # a call came just before the release
                self._save_soon()

    def finish(self) -> None:
        """Writes the last counts, and saves them. No call is recorded afterwards."""
        if self._pid != os.getpid():  # a fork that C code made, so that the counts are still the parent's
            return
        with self._harmlessly():
            if self._journal is not None:
                self._journal.seconds.value = self._clock.seconds()
            with contextlib.suppress(RuntimeError):  # the program may be ending because of an error on the GPU
                collect_samples(wait=True)
            if self._journal is not None and not self._settings.record:
                other_operators.save(Path(self._settings.journals))
        self._has_ended = True
        # A forked child that called nothing leaves the journals of others to its parent.
        has_work = self._settings.record and (self._journal is not None or self._pid == self._first_pid)
        if has_work and self._saving.acquire(timeout=2 * saving.UPLOAD_LIMIT_S):
            try:
                saving.save_at_exit(self._settings, self._journal)
            finally:
                self._saving.release()

    def _finish_before_os_exit(self) -> None:
        """Forked workers leave through `os._exit`, which runs no exit handlers."""
        leave = os._exit

        @functools.wraps(leave)
        def finish_and_leave(status: int) -> NoReturn:
            try:
                self.finish()
            finally:
                leave(status)

        os._exit = finish_and_leave
