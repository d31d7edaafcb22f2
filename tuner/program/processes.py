"""Starts a user's command as a shell would."""

import errno
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from tuner.variants.errors import InputError

T = TypeVar("T")


class CannotStart(InputError):
    """`status` is a shell's: 127 if there is no such command, and 126 if it cannot be run."""

    def __init__(self, name: str, cause: str, status: int) -> None:
        super().__init__(f"cannot run {name!r}: {cause}")
        self.status = status


def find_program(name: str) -> str:
    if found := shutil.which(name):
        return found
    if os.sep in name and Path(name).is_dir():
        raise CannotStart(name, "it is a folder", 126)
    if shutil.which(name, os.F_OK):
        raise CannotStart(name, "it is not executable", 126)
    raise CannotStart(name, "there is no such command", 127)


def start(command: Sequence[str], launch: Callable[[str, Sequence[str]], T]) -> T:
    """`launch` gets the program's path and its arguments. A script without a #! line goes to the shell."""
    program = find_program(command[0])
    try:
        try:
            return launch(program, command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return launch("/bin/sh", ["/bin/sh", program, *command[1:]])
    except FileNotFoundError:
        raise CannotStart(command[0], "its interpreter is missing", 127) from None
    except OSError as error:
        raise CannotStart(command[0], str(error.strerror), 126) from None
