"""What `tuner run` tells the processes of its command, and the environment that carries it. Nothing here uses torch."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from tuner.program.startup import sitecustomize
from tuner.program.startup.sitecustomize import PREFIX

_STARTUP = Path(sitecustomize.__file__).absolute().parent
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")  # Python sets LC_CTYPE to one of these if the locale is C
_set_aside: dict[str, str] = {}


@dataclass(frozen=True)
class Settings:
    """Each field is one private variable, so that a Python that never imports torch has nothing to parse."""

    table: str  # an absolute path or a URL
    optional: str = ""  # not empty if the table is a store's, which may have published nothing yet
    decoded: str = ""  # the file in which `tuner run` has left the table's rows, if it could
    journals: str = ""  # the folder in which each process counts its calls, or empty if nothing is recorded
    record: str = ""  # the file or daemon that the processes save to, or empty if their parent reads the journals
    launches: str = ""  # the folder in which Triton's launches are saved, or empty if they are not
    op_files: str = ""  # the absolute paths of those that --op names, one to a line
    environment: str = sys.prefix  # the Python environment of the `tuner` command

    @classmethod
    def read(cls, variables: Mapping[str, str]) -> Self:
        return cls(*(variables.get(PREFIX + each.name.upper(), "") for each in fields(cls)))

    def command_environment(self) -> dict[str, str]:
        """The user's environment with these settings, which replace those of an outer run."""
        environment = users_environment()
        path = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
        theirs = (entry for entry in path if Path(entry).parts[-3:] != _STARTUP.parts[-3:])
        environment["PYTHONPATH"] = os.pathsep.join([str(_STARTUP), *theirs])
        return environment | {PREFIX + name.upper(): value for name, value in vars(self).items()}


def users_environment() -> dict[str, str]:
    """The variables as they were before Python and our command changed them."""
    environment = {**os.environ, **_set_aside}
    _undo_locale_coercion(environment)
    return environment


def set_aside(names: Iterable[str]) -> None:
    """Removes variables from this process and its workers, but keeps them for the user's command."""
    _set_aside.clear()
    _set_aside.update({name: os.environ.pop(name) for name in names if name in os.environ})


def _undo_locale_coercion(environment: dict[str, str]) -> None:
    if environment.get("LC_CTYPE") not in _COERCED_LOCALES:
        return
    with contextlib.suppress(OSError):
        at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        del environment["LC_CTYPE"]
        environment.update(entry.partition("=")[::2] for entry in at_start if entry.startswith("LC_CTYPE="))
