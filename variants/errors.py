"""What can go wrong between naming a variant and running it."""

import difflib
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """The caller asked for something that does not exist or cannot be done. The message is one line."""


class BuildError(RuntimeError):
    """A compiler is missing or failed. The message holds what it printed."""


class KernelError(RuntimeError):
    """A binary is malformed, or its launch returned an error."""


class Declined(KernelError):
    """A kernel will not take this one call, and has changed nothing. A program's call then goes to the baseline."""


class NotStarted(Declined):
    """A call was declined before any of a user's code ran, so even an op that mutates may go to the baseline."""


class MachineError(RuntimeError):
    """This machine cannot run or build a kernel now, through no fault of the kernel's. The message has the cause.

    Examples are a binary that cannot be loaded here, a full disk, a shortage of memory and an old NVIDIA driver.
    """


class OpFileWarning(UserWarning):
    """An op file works, but perhaps not as its author meant."""


def choose(what: str, name: str, known: Mapping[str, T]) -> T:
    """Looks up a name that a person typed. The error for an unknown name suggests a close one, or lists them all."""
    if name in known:
        return known[name]
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.75)
    advice = f"did you mean {close[0]}?" if close and not name.isdigit() else f"choose from {', '.join(known)}"
    raise InputError(f"unknown {what} {name!r}: {advice}")
