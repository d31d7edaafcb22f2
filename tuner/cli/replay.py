"""`tuner replay`."""

import argparse
import math
import statistics
from pathlib import Path

from tuner.cli.options import SEED, Commands, Options, command, whole
from tuner.cli.output import print_json, print_table, warn
from tuner.cli.search import SAMPLERS
from tuner.formatting import count

_MARKS = (10, 25, 50, 100, 200, 500)  # the numbers of trials after which the runs are scored


def add_to(commands: Commands) -> None:
    examples = ("tuner replay space.parquet --sampler tpe --trials 50",)
    parser = command(commands, "replay", run, "score a sampler on a recorded space of variants and times", examples)
    parser.add_argument(
        "space",
        type=Path,
        metavar="SPACE",
        help="what tuner trials --export wrote, Kernel Tuner's cache file, or T4 results",
    )
    parser.add_argument("--trials", type=whole(1, 10**6), default=100, metavar="N", help="for each run; default: 100")
    parser.add_argument("--seeds", type=whole(1, 10_000), default=20, metavar="N", help="how many runs; default: 20")
    parser.add_argument("--seed", type=SEED, default=0, metavar="N", help="the first run's seed; default: 0")
    parser.add_argument("--sampler", choices=SAMPLERS, default="gp", help="default: gp, a Gaussian process")
    parser.add_argument(
        "--prior", type=Path, metavar="OTHER", help="another space, of which each run is told 100 random rows"
    )
    parser.add_argument(
        "--noise", type=_noise, default=0.0, metavar="0.03", help="relative noise on the times that the sampler sees"
    )


def run(options: Options) -> None:
    from tuner.search.sampling.replay import Replay
    from tuner.store.spaces import read_space

    replay = Replay(read_space(options.space, warn))
    prior = read_space(options.prior, warn) if options.prior else None
    seeds = range(options.seed, options.seed + options.seeds)
    runs = [replay.run(options.sampler, options.trials, seed, options.noise, prior) for seed in seeds]
    marks = [*(mark for mark in _MARKS if mark < len(runs[0])), len(runs[0])]
    scores = {mark: [replay.score(rows[:mark]) for rows in runs] for mark in marks}
    if options.json:
        summary = [
            {"trials": mark, "mean": statistics.fmean(each), "worst": min(each)} for mark, each in scores.items()
        ]
        print_json({"sampler": options.sampler, "optimum_ms": replay.optimum_ms, "scores": summary, "runs": runs})
        return
    print_table(
        (">trials", ">mean", ">median", ">worst"),
        (
            (mark, *(f"{how(each):.3f}" for how in (statistics.fmean, statistics.median, min)))
            for mark, each in scores.items()
        ),
    )
    print(f"\nA score is the optimum's time over the best found, in {count(len(runs), 'run')} of {options.sampler}.")


def _noise(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.03 or 3%")
    return value
