"""Steps for the host command that go wrong in each way."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.host.reports import REPORTS, report, report_fault, report_kernels
from tuner.workers.ray.cleanup import marks


def passes(figure):
    report_kernels()
    report(results=figure, pids=os.getpid())


def runs_no_kernel():
    report(results="torch alone")


def finds_a_fault():
    report_fault("a wrong result")
    passes("after the fault")


def raises():
    passes("before the error")
    raise ValueError("the cause")


def crashes():
    passes("before the crash")
    with Path(os.environ[REPORTS]).open("a") as file:
        file.write('{"resu')
    os.kill(os.getpid(), signal.SIGSEGV)


def floods():
    while True:
        print("x" * 1000, file=sys.stderr)


def hangs(ready):
    """It leaves a child in another session, under another search's mark, and obeys no gentle signal."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "300"], start_new_session=True, env=os.environ | marks("inner"))
    passes("before the hang")
    Path(f"{ready}.part").write_text(json.dumps([os.getpid(), child.pid, tempfile.mkdtemp()]))
    Path(f"{ready}.part").rename(ready)
    while True:
        signal.pause()


def takes(seconds, clock):
    """It moves the test's clock, which is a file's size, a second at a time. It speaks and is heard in between."""
    for _ in range(int(seconds)):
        print("working", file=sys.stderr)
        with Path(clock).open("a") as file:
            file.write(".")
        while Path(f"{clock}.seen").stat().st_size < Path(clock).stat().st_size:
            os.sched_yield()
    passes(seconds)
