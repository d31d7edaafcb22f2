"""`tuner compare`, which times a whole command with and without the table."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.cli.options import Options
from tuner.cli.output import print_json, remark, say
from tuner.cli.run import command_of, with_table
from tuner.formatting import status_text, time_text
from tuner.program.process_tree import held_signals, run_to_end
from tuner.program.processes import find_program
from tuner.program.settings import users_environment
from tuner.workers.errors import WorkError

CONFIDENCE = 0.95
_ROOT = str(Path(__file__).parents[2])
# As `python -m tuner`, but with -P, so that a file such as random.py in the working folder shadows nothing.
_TUNER = f"import sys; sys.path.insert(0, {_ROOT!r}); from tuner.__main__ import main; sys.exit(main())"
_SHOWN_BYTES = 2000  # from the end of the output of a run that failed


class Speedup(NamedTuple):
    speedup: float
    low: float
    high: float


def compare(options: Options) -> int:
    command = command_of(options)
    find_program(command[0])
    settings = with_table(options)
    source = ("--store", str(Path(settings.table).parent)) if settings.optional else ("--table", settings.table)
    commands = {"with": [sys.executable, "-P", "-c", _TUNER, "run", *source, "--", *command], "without": command}
    seconds: dict[str, list[float]] = {side: [] for side in commands}
    for pair in range(options.runs):
        # Each side goes first in turn, so that drift cancels. Cold files slow the very first run, which is the table's.
        for side in reversed(commands) if pair % 2 else commands:
            seconds[side].append(_time(commands[side], side))
            remark(f"run {pair + 1} of {options.runs} {side} the table took {time_text(seconds[side][-1] * 1e6)}")
    found = speedup_of(seconds["without"], seconds["with"])
    if options.json:
        print_json(**found._asdict(), has_gain=found.low > 1, seconds=seconds)
    else:
        ours, theirs = (time_text(statistics.geometric_mean(each) * 1e6) for each in seconds.values())
        say(f"The command takes {ours} with the table and {theirs} without it, start-up included.")
        say(verdict(found))
    return 0


def speedup_of(without: Sequence[float], with_table: Sequence[float]) -> Speedup:
    """Student's interval for the geometric mean of each pair's ratio."""
    from scipy.special import stdtrit  # slow to import

    logs = [math.log(theirs / ours) for theirs, ours in zip(without, with_table, strict=True)]
    mean = statistics.fmean(logs)
    margin = stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2) * statistics.stdev(logs) / math.sqrt(len(logs))
    return Speedup(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def verdict(found: Speedup) -> str:
    figures = f"{found.speedup:.2f}× as fast ({CONFIDENCE:.0%} interval: {found.low:.2f} to {found.high:.2f})"
    if found.low > 1:
        return f"With the table, it is {figures}."
    if found.high < 1:
        return f"There is no gain: the table slows it. It is {figures}."
    return f"There is no gain that these runs can show: it is {figures}. More --runs would narrow the interval."


def _time(command: Sequence[str], side: str) -> float:
    """Every run gets the same input, which is none."""
    with held_signals() as signals, tempfile.TemporaryFile() as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        ended = run_to_end(command, users_environment(), signals, **streams)
        output.seek(max(output.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
        last_words = output.read().decode(errors="replace").rstrip()
    if signals:
        raise KeyboardInterrupt
    if ended.status:
        raise WorkError(f"the command failed {side} the table, with {status_text(ended.status)}:\n{last_words}")
    return ended.seconds
