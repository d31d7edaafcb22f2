"""Works out why a device worker died. Ray reports only that it did, and the cause is in files on the worker's node."""

import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import MachineError

_TAIL_BYTES = 1 << 18  # how much of the end of a log is read
_VMSTAT = Path("/proc/vmstat")


@dataclass(frozen=True)
class PostMortem:
    """A worker makes this when it starts. Its methods must be called on that worker's node."""

    log: Path  # the worker's standard error
    oom_kills_at_start: int
    pid: int = 0

    @property
    def cause_file(self) -> Path:
        """Where the watchdog writes why it ended the worker. The log would not do, as a kernel may be flooding it."""
        return self.log.with_suffix(".cause")

    def has_died(self) -> bool:
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def cause_of_death(self) -> Finding:
        if self.cause_file.is_file() and (cause := self.cause_file.read_text()):
            return Finding(Outcome.WRONG, cause)
        tail = self._tail_of_log()
        if limit := re.search(r"Timeout \((\d+):(\d+):(\d+)", tail):
            hours, minutes, seconds = map(int, limit.groups())
            return Finding(Outcome.HANG, f"the kernel did not return within {3600 * hours + 60 * minutes + seconds} s")
        if fault := re.search(r"Fatal Python error: (.+)|\*\*\* (SIG(?:SEGV|BUS|ILL|FPE|ABRT|TRAP)) received", tail):
            cause = fault[1] or str(signal.strsignal(signal.Signals[fault[2]]))
            return Finding(Outcome.CRASH, f"the kernel's process died: {cause}")
        if oom_kills() > self.oom_kills_at_start:
            raise MachineError("Linux killed a worker for lack of memory, which another program may have taken")
        return Finding(Outcome.LOST, "the device worker ended, and nothing shows that the kernel was at fault")

    def _tail_of_log(self) -> str:
        if not self.log.is_file():
            return ""
        with self.log.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _TAIL_BYTES))
            return file.read().decode(errors="replace")


def oom_kills() -> int:
    """How many processes Linux has killed for lack of memory, on the whole machine. gVisor does not say."""
    found = _VMSTAT.exists() and re.search(r"^oom_kill (\d+)", _VMSTAT.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
