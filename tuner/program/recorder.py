"""Records every call in this process, through any dispatch, for `tuner run --record` and `tuner tune`."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from time import sleep, thread_time  # by name, so that a later patch, such as a mock, does not reach them
from typing import NoReturn

import torch

from tuner.program import saving
from tuner.program.journal import MOST_KEYS, Journal, Key, note_fault
from tuner.program.settings import Settings, period_s
from tuner.program.startup.sitecustomize import Clock, say
from tuner.runtime.guest import in_background, is_from_signal_handler
from tuner.runtime.router import clear_all_caches
from tuner.runtime.workload import Counter, Tally, cheaper_half, describe, new_tally
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

FILE_PERIOD_S, DAEMON_PERIOD_S = 2.0, 60.0  # between two saves
_FIRST_SAVE_S = 0.1  # after the first call, so that a program that is killed early leaves something
_MOST_SHARE = 0.1  # of the time that saving may take from the program, however many shapes the file has


class Recorder:
    """None of its faults reaches the program. The first one ends the recording, and is reported."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings, self.clock, self._first_pid = settings, clock, os.getpid()
        self._is_uploaded = bool(settings.record) and saving.is_daemon(settings.record)
        self._period_s = period_s(DAEMON_PERIOD_S if self._is_uploaded else FILE_PERIOD_S)
        self._journal: Journal | None
        self._reset()
        with self._harmlessly():
            if not settings.record:  # `tuner tune` also counts the processes that call none of our ops
                self._journal = Journal(Path(settings.journals))
                self._journal.set_seconds(clock.seconds())
            elif self._is_uploaded:
                import tuner.http_client  # noqa: F401 - a fork during an import in the saving thread could hang the child
        os.register_at_fork(after_in_child=self._reset)
        self._finish_before_os_exit()

    def _reset(self) -> None:
        """A forked child starts from nothing, and has no journal until it calls an op."""
        self._journal = None
        self._counters: dict[Key, _JournalCounter] = {}
        self._adding, self._saving, self._has_saver = threading.RLock(), threading.Lock(), threading.Lock()
        self._has_ended = False
        self._pid = os.getpid()

    @contextlib.contextmanager
    def _harmlessly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the program may have replaced anything that we call
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        if is_from_signal_handler(error):
            raise error
        if not self._has_ended:
            self._has_ended = True
            cause = f"{type(error).__name__}: {error}"
            say(f"calls are no longer recorded in {self._settings.journals}: {cause}")
            if not self._settings.record:
                with self._harmlessly():
                    note_fault(Path(self._settings.journals), cause)

    def counter(self, op: Op, like: torch.Tensor, shape: Shape, match: str) -> Counter | None:
        key = Key(*describe(op.name, like, shape, match), torch.get_num_threads(), op.is_built_in)
        with self._adding, self._harmlessly():
            if key not in self._counters and not self._has_ended:
                if self._journal is not None and self._journal.is_full:
                    self._make_room(self._journal)
                self._journal = self._journal or Journal(Path(self._settings.journals))
                self._counters[key] = _JournalCounter(self, (self._journal, self._journal.add(key)), new_tally(like))
        return self._counters.get(key)

    def _make_room(self, full: Journal) -> None:
        if self._settings.record and not self._is_uploaded:
            # The next save moves all of this journal to the file, as it does a killed process's.
            self._journal, self._counters = None, {}
        else:
            cheap = cheaper_half({key: counter.tally for key, counter in self._counters.items()})
            dropped_us = full.dropped_us + sum(self._counters.pop(key).counts()[1] for key in cheap)
            kept = [(key, *counter.counts()) for key, counter in self._counters.items()]
            self._journal = Journal(full.path.parent, full.path.name, kept, dropped_us)
            for slot, counter in enumerate(self._counters.values(), 1):
                counter.place = self._journal, slot
            if not full.dropped_us:
                say(f"the program calls more than {MOST_KEYS:,} shapes, so only the costliest are recorded")
        clear_all_caches()

    def save_soon(self) -> None:
        if self._settings.record and self._has_saver.acquire(blocking=False):
            in_background(self._save_while_calls_come)

    def _save_while_calls_come(self) -> None:
        """It ends when all is saved, so that a process that has stopped calling our ops has no thread of ours."""
        has_saver, saved = self._has_saver, None  # under gevent, this goes on in a forked child, which has a new lock
        with self._harmlessly():
            sleep(_FIRST_SAVE_S if self._pid == self._first_pid else self._period_s)  # most workers are short-lived
            while saved != (calls := self.clock.calls):
                start_s = thread_time()
                with self._saving, contextlib.suppress(Exception):  # the next round tries again, and the exit reports
                    if self._has_ended:
                        return
                    saving.save(self._settings, self._journal)
                    saved = calls
                sleep(max(self._period_s, (thread_time() - start_s) / _MOST_SHARE))
            has_saver.release()
            if saved != self.clock.calls:  # a call came just before the release
                self.save_soon()

    def finish(self) -> None:
        """Writes the last counts, and saves them. No call is recorded afterwards."""
        if self._pid != os.getpid():  # a fork that C code made, so that the counts are still the parent's
            return
        with self._harmlessly():
            if self._journal is not None:
                self._journal.set_seconds(self.clock.seconds())
            for counter in list(self._counters.values()):
                counter.settle()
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


class _JournalCounter:
    """A tally whose totals are copied to the journal after each call."""

    def __init__(self, recorder: Recorder, place: tuple[Journal, int], tally: Tally) -> None:
        self._recorder, self.place, self.tally = recorder, place, tally  # the place is a journal and a slot
        self._imports_us = 0.0  # the time that the calls spent in lazy imports

    def time(self, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors:
        clock = self._recorder.clock
        left_out = clock.left_out
        outputs = self.tally.time(call, inputs)
        if type(self.tally) is Tally:  # a GPU's time is not the host's
            self._imports_us += (clock.left_out - left_out) * 1e6
        self._note_call()
        return outputs

    def add_rescue(self, time_us: float) -> None:
        self.tally.add_rescue(time_us)
        self._note_call()

    def counts(self) -> tuple[int, float]:
        return self.tally.calls, max(self.tally.known_us() - self._imports_us, 0.0)

    def settle(self) -> None:
        """Waits for the GPU's last timings."""
        with contextlib.suppress(RuntimeError):  # the program may be ending because of an error on the GPU
            self.tally.total_us()
            journal, slot = self.place
            journal.count(slot, *self.counts())

    def _note_call(self) -> None:
        recorder, (journal, slot) = self._recorder, self.place
        try:
            journal.count(slot, *self.counts())
            journal.set_seconds(recorder.clock.seconds())
            recorder.clock.calls += 1
            recorder.save_soon()
        except Exception as error:  # noqa: BLE001 - as `Recorder._harmlessly`, at no cost to a call
            recorder.give_up(error)
