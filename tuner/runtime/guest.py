"""How the runtime keeps out of the way of a program's threads and signals."""

import contextlib
import os
import signal
import traceback
from _thread import start_new_thread  # by name, so that a later patch, such as gevent's, does not reach it
from collections.abc import Callable

# For tests: the seconds between two saves of a recording, and between two checks of a daemon's table.
PERIOD_VARIABLE = "_TUNER_PERIOD_S"


def period_s(default: float) -> float:
    return float(os.environ.get(PERIOD_VARIABLE) or default)


def in_background(function: Callable[[], object]) -> None:
    """Runs the function in a thread that takes no signal, and that `threading` neither lists nor waits for.

    If Python is exiting, or the process may have no more threads, the function is not run.
    """
    # The new thread inherits the mask. It cannot set its own, because under gevent it is the program's thread.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(RuntimeError):
            start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def is_from_signal_handler(error: Exception) -> bool:
    """A handler runs in the middle of any code, ours too, and what it raises is meant for the program."""
    handlers = map(signal.getsignal, signal.valid_signals())
    functions = (getattr(each, "func", each) for each in handlers)  # through a functools.partial
    codes = {getattr(each, "__code__", None) or getattr(type(each).__call__, "__code__", None) for each in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
