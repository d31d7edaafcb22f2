"""The `tuner` command. commands.py declares what can be typed, and the other modules do it."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, NoReturn

from tuner.cli.commands import COMMANDS
from tuner.cli.options import Command, Options
from tuner.cli.output import is_store, op_file_warnings_in_one_line, remark, warn
from tuner.program.settings import set_aside
from tuner.store.errors import FileError, StoreError, TableError
from tuner.store.files import store_folder
from tuner.store.safe_text import plain
from tuner.variants.errors import BuildError, InputError, KernelError, MachineError
from tuner.workers.errors import WorkError

# With one of these set, importing torch ties this process to one core, and every worker would inherit that.
_THREAD_PLACEMENT = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# With these, a kernel could get fewer threads than its row says.
_THREAD_LIMITS = ("OMP_THREAD_LIMIT", "OMP_DYNAMIC")


class _LastValue(argparse.Action):
    """If an option is given twice, the last value counts, so that a script can override an alias, with a warning."""

    def __call__(self, parser: argparse.ArgumentParser, options: Options, value: Any, flag: str | None = None) -> None:
        given, before = vars(options).setdefault("given", set()), getattr(options, self.dest)
        if self.dest in given and value != before:
            warn(f"{flag} takes one value, so {value} is used and {before} is not")
        given.add(self.dest)
        setattr(options, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Reports bad usage in one line. It takes no abbreviations, which a new option could make ambiguous."""

    def __init__(self, examples: Iterable[str], **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.epilog = "\n  ".join(["examples:", *(f"{self.prog} {words}".strip() for words in examples)])
        self.register("action", None, _LastValue)

    def error(self, message: str) -> NoReturn:
        raise InputError(plain(f"{message} (see {self.prog} --help)"))


def parser(first_word: str = "") -> Parser:
    """Given the command's name, it leaves the others out."""
    examples = ("tune -- python train.py", "search --shape 8x2048", "doctor")
    whole = Parser(examples, prog="tuner", description="Finds the fastest accurate kernel for each shape and device.")
    parsers = whole.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in [COMMANDS[first_word]] if first_word in COMMANDS else COMMANDS.values():
        description = f"{command.summary[0].upper()}{command.summary[1:]}.\n{command.note}".strip()
        own = parsers.add_parser(command.name, help=command.summary, description=description, examples=command.examples)
        own.usage = "%(prog)s [options] -- COMMAND…" if "command" in command.options else None
        own.set_defaults(run=command)
        exclusive = own.add_mutually_exclusive_group() if command.exclusive else own
        for name, settings in command.options.items():
            (exclusive if name in command.exclusive else own).add_argument(name, **settings)
    return whole


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 failed, 2 bad usage or input, 128 plus the signal if interrupted."""
    set_aside((*_THREAD_PLACEMENT, *_THREAD_LIMITS))
    ended_by = signal.SIGINT

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal ended_by
        ended_by = signal.SIGTERM  # the exception cannot carry this, because Ray replaces it during a wait
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        options = parser(*words[:1]).parse_args(words)
        options.ignored_sigterm = before == signal.SIG_IGN  # `tuner run` passes that on to its command
        return _run(options.run, options)
    except (InputError, FileError, TableError) as error:
        message, status = " ".join(str(error).splitlines()), 2
    except BrokenPipeError:  # as in `tuner variants | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (WorkError, StoreError, BuildError, KernelError, MachineError, OSError) as error:
        message, status = str(error), 1
    except KeyboardInterrupt:
        message, status = "interrupted; the work that had finished is kept", 128 + ended_by
    finally:
        signal.signal(signal.SIGTERM, before)
    remark(message)
    return status


def _run(command: Command, options: Options) -> int:
    """Warns if the store does not exist, as a mistyped one looks empty. It checks last, as the command may make it."""
    run = getattr(importlib.import_module(f"tuner.cli.{command.module}"), command.name)
    with op_file_warnings_in_one_line():
        status = int(run(options) or 0)
    is_named = command.needs_store and (options.store or os.environ.get("TUNER_STORE"))
    if is_named and not is_store(store := store_folder(options.store)):
        warn(f"there is no store at {store}: check {'--store' if options.store else '$TUNER_STORE'}")
    sys.stdout.flush()
    return status
