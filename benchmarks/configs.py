"""How close the search of a Triton kernel's configs comes to the best, on random sets from recorded GPU spaces.

python -m benchmarks.configs DIR, where DIR holds the spaces that docs/performance.md describes. Triton's own tuner
times every config, and so always finds the best. Here a config that fails counts as a trial too, and there is no prior.
"""

import argparse
from pathlib import Path

import numpy as np

from tuner.cli.output import print_table
from tuner.search.defaults import trials_for_configs
from tuner.search.sampling.replay import Replay
from tuner.store.spaces import Recorded, read_space


def excess(space: Recorded, configs: int, sampler: str, seed: int, noise: float) -> float:
    """By what share the best config that was tried takes longer than the best of a random set."""
    rows = np.random.default_rng(seed).choice(len(space.times_ms), configs, replace=False)
    columns = {name: [values[row] for row in rows] for name, values in space.columns.items()}
    replay = Replay(Recorded(columns, [space.times_ms[row] for row in rows]))
    return 1 / replay.score(replay.run(sampler, trials_for_configs(configs), seed, noise)) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", type=Path)
    parser.add_argument("--configs", type=int, default=80)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--noise", type=float, default=0.0, help="on the times that the sampler sees")
    options, samplers = parser.parse_args(), ("gp", "random")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    found = {}  # by space, [sampler, seed]
    for path in sorted(options.spaces.glob("*.parquet")):
        space = read_space(path)
        found[path.stem] = [
            [excess(space, options.configs, x, seed, options.noise) for seed in seeds] for x in samplers
        ]
    if not found:
        parser.error(f"{options.spaces} has no spaces")
    found["all"] = np.concatenate(list(found.values()), axis=1).tolist()
    rows = [
        (name, *(f"{np.mean(each):.1%} ± {np.std(each, ddof=1) / np.sqrt(len(each)):.1%}" for each in by_sampler))
        for name, by_sampler in found.items()
    ]
    print(f"The time above the best of {options.configs} configs, after {trials_for_configs(options.configs)} trials:")
    print_table(("space", *(f">{name}" for name in samplers)), rows)


if __name__ == "__main__":
    main()
