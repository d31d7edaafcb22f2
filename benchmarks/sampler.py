"""Our sampler beside random and TPE on recorded GPU spaces, and the time that a proposal takes.

python -m benchmarks.sampler DIR, where DIR holds the spaces that docs/performance.md describes.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import numpy as np

from tuner.cli.output import print_table
from tuner.search.sampling.proposer import Proposer
from tuner.search.sampling.replay import Replay
from tuner.search.sampling.space import Space
from tuner.store.spaces import read_space

PAIRS = {  # each space, and the one that serves as its prior
    "convolution_milo-A100": "convolution_milo-A4000",
    "convolution_milo-A6000": "convolution_milo-A100",
    "convolution_milo-MI250X": "convolution_milo-A100",
    "convolution-RTX_3090": "convolution-RTX_2080_Ti",
    "dedispersion_milo-MI250X": "dedispersion_milo-A100",
}
MARKS = (25, 50, 100)


def scores(folder: Path, sampler: str, with_prior: bool, seeds: range) -> list[str]:
    found = []  # [space, seed, mark]
    for name, other in PAIRS.items():
        replay = Replay(read_space(folder / f"{name}.parquet"))
        prior = read_space(folder / f"{other}.parquet") if with_prior else None
        runs = [replay.run(sampler, MARKS[-1], seed, prior=prior) for seed in seeds]
        found.append([[replay.score(rows[:mark]) for mark in MARKS] for rows in runs])
    by_seed = np.mean(found, axis=0)
    errors = by_seed.std(axis=0, ddof=1) / np.sqrt(len(seeds))
    return [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(by_seed.mean(axis=0), errors, strict=True)]


def proposal_ms() -> dict[str, list[float]]:
    """On 100,000 points, from 200 trials on, the samplers taking turns."""
    points = np.array(
        list(itertools.product(range(10), range(10), range(1, 11), range(5), range(5), range(2), range(2)))
    )
    space = Space.of_columns({f"p{axis}": column.tolist() for axis, column in enumerate(points.T)}, len(points))
    times = 2 + np.sin(points @ np.random.default_rng(0).normal(0, 0.3, (7, 4))).mean(axis=1)
    proposers = {name: Proposer(space, name, seed=0) for name in ("gp", "tpe")}
    for row, proposer in itertools.product(np.random.default_rng(1).permutation(len(points))[:200], proposers.values()):
        proposer.recall(row, times[row])
    taken: dict[str, list[float]] = {name: [] for name in proposers}
    for _, (name, proposer) in itertools.product(range(20), proposers.items()):
        start = time.perf_counter()
        asked = proposer.ask()
        taken[name].append((time.perf_counter() - start) * 1e3)
        assert asked is not None
        proposer.tell(asked, times[asked])
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", type=Path, nargs="?", help="without it, only proposals are timed")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--samplers", nargs="+", default=["random", "tpe", "gp", "gp+prior"])
    options = parser.parse_args()
    if options.spaces:
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        rows = [
            (name, *scores(options.spaces, name.removesuffix("+prior"), "+" in name, seeds))
            for name in options.samplers
        ]
        print_table(("sampler", *(f">after {mark}" for mark in MARKS)), rows)
    for name, taken in proposal_ms().items():
        print(f"{name}: a proposal takes {statistics.median(taken):.1f} ms, {max(taken):.1f} at most")


if __name__ == "__main__":
    main()
