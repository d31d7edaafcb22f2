"""The step that runs tests. This is also pytest's plugin, which reports each outcome as it comes."""

import faulthandler
import os
import subprocess
import sys
from collections.abc import Generator

import pytest

from benchmarks.host.reports import report_fault, report_kernels
from benchmarks.host.steps import SILENCE_S

HANG_S = SILENCE_S - 10  # a test that hangs must be named before its step is taken to have hung
_IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ  # their outcomes are reported by the process that started them


def run(marks: str, *arguments: str) -> None:
    options = ["-v", "--tb=short", "--durations=20", "--maxprocesses=12", "--continue-on-collection-errors"]
    command = [sys.executable, "-m", "pytest", "-p", __name__, *options, "-m", f"({marks}) and not full", *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST_")}
    if status := subprocess.run(command, env=environment).returncode:
        report_fault(f"pytest ended with exit status {status}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol() -> Generator[None, object, object]:
    """xdist reports the test of a worker that has ended as a failure, and starts another worker."""
    faulthandler.dump_traceback_later(HANG_S, exit=True, file=2)
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    pytest_collectreport(report)
    if report.passed and report.when == "call" and not _IS_WORKER:
        report_kernels()


def pytest_collectreport(report: pytest.CollectReport | pytest.TestReport) -> None:
    if report.failed and not _IS_WORKER:
        print(report.longreprtext, file=sys.stderr)
        crash = getattr(report.longrepr, "reprcrash", None)
        report_fault(f"{report.nodeid}: {crash.message if crash else report.longreprtext}"[:1000])
