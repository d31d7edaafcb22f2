"""The process that calls a part's steps in turn, so that they can share one Ray. steps.py starts and watches it."""

import contextlib
import faulthandler
import json
import pkgutil
import signal
import sys
import traceback

from benchmarks.host.reports import report, report_fault


def main() -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # so that the log shows where a step hangs
    for function, arguments in json.loads(sys.argv[1]):
        try:
            pkgutil.resolve_name(function)(*arguments)
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the later steps get a fresh process)
            traceback.print_exc()
            report_fault(f"{type(error).__name__}: {error}")
            report(ended="for good")
            break
        report(ended="as usual")
    with contextlib.suppress(KeyboardInterrupt):
        signal.pause()  # it is ended together with all that it has started


if __name__ == "__main__":
    main()
