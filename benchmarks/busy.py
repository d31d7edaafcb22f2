"""What searches publish beside 1, 2 and 8 busy processes, against what they publish on a quiet machine.

    python -m benchmarks.busy [--searches 20] [--busy 1 2 8] [--shape 512x24 64x150]

The searches take the shapes in turn. Each has an empty store, and all share one Ray and one build cache. The exit
status is 1 if a speed-up is off by more than 1.5 times, if torch is published where a kernel is twice as fast, or if
half of the searches of calls under 1 ms are undecided beside one busy process.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import OP, shape_of
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.store.releases import Releases
from tuner.store.table import Row
from tuner.variants.load.devices import Device
from tuner.variants.spec.shape import Shape
from tuner.workers.pool import Pool
from tuner.workers.progress import Progress
from tuner.workers.ray.opening import ray_pool

TRIALS = 4
QUIET_SEARCHES = 3
MOST_OFF, CLEAR_GAIN, SHORT_CALL_US = 1.5, 2.0, 1000
# It ends by itself if the benchmark is killed.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"


class Quiet(NamedTuple):
    speedup: float
    baseline_us: float


@contextlib.contextmanager
def busy_processes(number: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(number):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN])).kill)
        yield


def published(pool: Pool, shape: Shape) -> Row | None:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        search_on(pool, Request(store, OP, (shape,), Device, trials=TRIALS), Progress())
        return next(iter(Releases(store).current().rows), None)


def speedup(row: Row) -> float:
    return row.baseline_us / row.time_us


def quiet_value(pool: Pool, shape: Shape) -> Quiet:
    rows = [row for _ in range(QUIET_SEARCHES) if (row := published(pool, shape))]
    if not rows:
        sys.exit(f"the machine is too busy to measure the quiet value at {shape}")
    quiet = Quiet(statistics.median(map(speedup, rows)), statistics.median(row.baseline_us for row in rows))
    print(
        f"quiet    {shape}: torch takes {quiet.baseline_us:.0f} µs; {', '.join(f'{speedup(row):.2f}×' for row in rows)}"
    )
    return quiet


def is_sound(busy: int, shape: Shape, quiet: Quiet, found: Sequence[Row | None]) -> bool:
    """Prints what the searches of one shape published."""
    rows = [row for row in found if row]
    worst = max((max(speedup(row) / quiet.speedup, quiet.speedup / speedup(row)) for row in rows), default=1)
    torch_wins = sum(row.variant == OP.baseline_variant.id for row in rows)
    figures = (
        f", {min(map(speedup, rows)):.2f}× to {max(map(speedup, rows)):.2f}×, off by {worst:.2f} at most"
        if rows
        else ""
    )
    print(f"{busy:2} busy  {shape}: {len(rows)} of {len(found)} published{figures}; torch {torch_wins} times")
    is_too_seldom = busy == 1 and quiet.baseline_us < SHORT_CALL_US and 2 * len(rows) <= len(found)
    return not (worst > MOST_OFF or (torch_wins and quiet.speedup >= CLEAR_GAIN) or is_too_seldom)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--searches", type=int, default=20, help="beside each number of busy processes")
    parser.add_argument("--busy", type=int, nargs="+", default=[1, 2, 8])
    parser.add_argument("--shape", type=shape_of, nargs="+", default=[shape_of("512x24"), shape_of("64x150")])
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if options.searches < len(options.shape):
        parser.error("there must be a search for each shape")
    verdicts, output = [], sys.stdout  # a session of Ray silences it
    with ray_pool(Device, options.threads) as pool, contextlib.redirect_stdout(output):
        quiet = {shape: quiet_value(pool, shape) for shape in options.shape}
        for busy in options.busy:
            start = time.monotonic()
            with busy_processes(busy):
                for index, shape in enumerate(options.shape):
                    found = [published(pool, shape) for _ in range(index, options.searches, len(options.shape))]
                    verdicts.append(is_sound(busy, shape, quiet[shape], found))
            print(f"{busy:2} busy  took {time.monotonic() - start:.0f} s", flush=True)
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
