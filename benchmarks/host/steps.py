"""Runs a part's steps in order within one time limit, and keeps what they report in a figures file.

A step has as long as it needs while it goes on printing or reporting. A slow machine therefore loses the last steps,
and starves none. This process imports no torch and touches no device, so nothing that a step does can stop it.
"""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.host.reports import REPORTS
from tuner.store.files import TABLE_NAME, write_atomically
from tuner.workers.ray import cleanup

ROOT = Path(__file__).parents[2]
SILENCE_S = 60.0  # a step that says nothing for so long has hung
CLEAN_UP_S = 8.0  # of the time limit is kept for ending the last step's processes
LARGEST_FILE = 16 << 20  # a larger file of the store comes back in pieces
LARGEST_LOG = 8 << 20
_POLL_S = 0.1
_TRIALS = "trials.sqlite"


class Step(NamedTuple):
    name: str
    function: str  # as `module:name`
    arguments: Sequence[str] = ()


def run_part(steps: Sequence[Step], seconds: float, out: Path, facts: Mapping[str, object]) -> bool:
    """Returns whether every step passed. `out` gets the figures, the log, and a copy of the steps' store."""
    deadline = time.monotonic() + seconds - CLEAN_UP_S
    out.mkdir(parents=True, exist_ok=True)
    for old in (*out.glob(f"{_TRIALS}*"), *out.glob(f"{TABLE_NAME}*")):
        old.unlink()
    with tempfile.TemporaryDirectory(prefix="store-") as store:
        part = _Part(steps, out, facts, Path(store))
        while part.waiting and time.monotonic() < deadline:
            part.run_until(deadline)
    for step in part.waiting:
        part.states[step.name]["state"] = "dropped"
    part.save()
    print("\n".join(["", *(f"{each['state']:>12}  {name}" for name, each in part.states.items())]))
    print(f"Figures, log and store: {os.path.relpath(out)}", flush=True)
    return all(each["state"] == "passed" for each in part.states.values())


class _Part:
    def __init__(self, steps: Sequence[Step], out: Path, facts: Mapping[str, object], store: Path) -> None:
        self.waiting = deque(steps)  # the first is under way while there is a runner
        self.states: dict[str, dict[str, Any]] = {step.name: {"state": "not started"} for step in steps}
        self._out, self._facts, self._store, self._log = out, facts, store, out / "log.txt"
        self._began = 0.0
        self._log.write_bytes(b"")

    def run_until(self, deadline: float) -> None:
        """Starts a runner for the waiting steps. Returns when they have all ended, or one has spoilt the runner."""
        folder = tempfile.mkdtemp(prefix="step-")
        (reports := Path(folder, "reports")).touch()
        # The mark finds every process of the runner afterwards, and its temporary files go with the folder.
        variables = {**cleanup.marks(folder), "TMPDIR": folder, REPORTS: str(reports), "PYTHONUNBUFFERED": "1"}
        calls = json.dumps([(step.function, step.arguments) for step in self.waiting])
        self._begin()
        with self._log.open("ab") as log, cleanup.watching(folder):
            runner = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.host.runner", calls],
                cwd=ROOT,
                env={**os.environ, **variables, "TUNER_STORE": str(self._store)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            self._watch(runner, reports, deadline)
            runner.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                runner.wait(1)

    def save(self) -> None:
        figures = json.dumps({**self._facts, "steps": self.states}, indent=1, ensure_ascii=False)
        write_atomically(self._out / "figures.json", f"{figures}\n".encode())

    def _watch(self, runner: "subprocess.Popen[bytes]", reports: Path, deadline: float) -> None:
        read, sizes, heard = 0, (0, 0), time.monotonic()
        while True:
            time.sleep(_POLL_S)
            status, now = runner.poll(), time.monotonic()
            news, _, _unfinished = reports.read_bytes()[read:].rpartition(b"\n")
            read += len(news)
            if news and not self._take(news):
                return None
            if sizes != (sizes := (read, self._log.stat().st_size)):
                heard = now
            if status is not None:
                how = f"signal {-status}" if status < 0 else f"exit status {status}"
                return self._end("crashed", f"its process ended with {how}")
            if sizes[1] > LARGEST_LOG:
                runner.kill()
                os.truncate(self._log, LARGEST_LOG // 2)
                return self._end("failed", f"it printed more than {LARGEST_LOG >> 20} MiB")
            if now > deadline:
                return self._end("out of time", "the part's time ran out")
            if now > heard + SILENCE_S:
                runner.send_signal(signal.SIGUSR1)
                time.sleep(_POLL_S)
                return self._end("hung", f"it said nothing for {SILENCE_S:.0f} s")

    def _take(self, news: bytes) -> bool:
        """Adds reports to the figures. Returns whether the runner is to go on."""
        for line in news.splitlines():
            try:
                fields = json.loads(line)
            except ValueError:  # the line is empty, or its process was killed while writing it
                continue
            state = self.states[self.waiting[0].name]
            if ended := fields.pop("ended", None):
                is_idle = not (state.get("kernels") or state.get("faults"))
                self._end("failed" if is_idle or state.get("faults") else "passed", "no kernel of ours ran" * is_idle)
                if ended == "for good" or not self.waiting:
                    return False
                self._begin()
                continue
            state["kernels"] += fields.pop("kernels", 0)
            for name, value in fields.items():
                state.setdefault(name, []).append(value)
                print(f"   {name}: {value}"[:400], flush=True)
        self.save()
        return True

    def _begin(self) -> None:
        name, self._began = self.waiting[0].name, time.monotonic()
        self.states[name] = {"state": "unfinished", "kernels": 0}
        print(f"== {name}", flush=True)
        self.save()

    def _end(self, outcome: str, fault: str) -> None:
        name = self.waiting.popleft().name
        state = self.states[name]
        state |= {"state": outcome, "seconds": round(time.monotonic() - self._began)}
        if fault:
            state.setdefault("faults", []).append(fault)
        said = f"   {name}: {outcome} after {state['seconds']} s{f', because {fault}' if fault else ''}"
        print(said, flush=True)
        with self._log.open("a") as log:
            print(said, file=log)
        self.save()
        copy_store(self._store, self._out)


def copy_store(store: Path, out: Path) -> None:
    """Copies the trial log and the current table, which are all that `tuner trials` and `load_dispatch` need."""
    files = {}
    if (store / _TRIALS).exists():
        with contextlib.closing(sqlite3.connect(store / _TRIALS)) as trials:
            files[_TRIALS] = trials.serialize()  # with what is still in its write-ahead log
    if (store / TABLE_NAME).exists():
        files[TABLE_NAME] = (store / TABLE_NAME).read_bytes()
    for name, content in files.items():
        if len(content) <= LARGEST_FILE:
            write_atomically(out / name, content)
            continue
        (out / name).unlink(missing_ok=True)
        for number, first in enumerate(range(0, len(content), LARGEST_FILE)):
            write_atomically(out / f"{name}.{number}", content[first : first + LARGEST_FILE])
