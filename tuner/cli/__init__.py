"""The `tuner` command. Each command imports what it needs when it runs, so `--help` is quick."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from tuner.cli.options import Parser, examples_text
from tuner.cli.output import op_file_warnings_in_one_line, plain
from tuner.program.settings import set_aside
from tuner.store.errors import FileError, StoreError, TableError
from tuner.variants.errors import BuildError, InputError, KernelError, MachineError
from tuner.workers.errors import WorkError

# The modules of this folder that add commands, in the order of the help. Each adds at least the command of its name.
COMMANDS = (
    *("tune", "run", "search", "show", "releases", "verify", "trials", "variants", "source"),
    *("check", "bench", "profile", "replay", "nightly", "serve", "doctor"),
)
_TUNING = ("tune", "search", "nightly")

# With one of these set, importing torch ties this process to one core, and every worker would inherit that.
_THREAD_PLACEMENT = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# With these, a kernel could get fewer threads than its row says.
_THREAD_LIMITS = ("OMP_THREAD_LIMIT", "OMP_DYNAMIC")


def parser(first_word: str = "") -> Parser:
    """Given the command's name, it may leave the others out, whose modules would delay a program's start."""
    whole = Parser(
        prog="tuner",
        description="Finds the fastest accurate kernel for each shape and device.",
        epilog=examples_text(("tuner tune -- python train.py", "tuner search --shape 8x2048", "tuner doctor")),
    )
    commands = whole.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        importlib.import_module(f"tuner.cli.{name}").add_to(commands)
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
        if words[0] in _TUNING:  # a worker would refuse too, but only after a recording and Ray's start
            from tuner.variants.spec.private_torch import require_all

            require_all()
        with op_file_warnings_in_one_line():
            status = int(options.run(options) or 0)
        sys.stdout.flush()
        return status
    except (InputError, FileError, TableError) as error:
        return _fail(" ".join(str(error).splitlines()), 2)
    except (WorkError, StoreError, BuildError, KernelError, MachineError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("interrupted; the work that had finished is kept", 128 + ended_by)
    except BrokenPipeError:  # as in `tuner variants | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _fail(str(error), 1)
    finally:
        signal.signal(signal.SIGTERM, before)


def _fail(message: str, status: int) -> int:
    print(plain(f"tuner: {message}"), file=sys.stderr)
    return status
