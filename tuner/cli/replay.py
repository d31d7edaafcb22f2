"""`tuner replay`."""

from statistics import fmean, median

from tuner.cli.options import Options
from tuner.cli.output import print_json, print_table, warn
from tuner.formatting import count
from tuner.search.sampling.replay import Replay
from tuner.store.spaces import read_space

_MARKS = (10, 25, 50, 100, 200, 500)  # the numbers of trials after which the runs are scored


def replay(options: Options) -> None:
    space = Replay(read_space(options.space, warn))
    prior = read_space(options.prior, warn) if options.prior else None
    seeds = range(options.seed, options.seed + options.seeds)
    runs = [space.run(options.sampler, options.trials, seed, options.noise, prior) for seed in seeds]
    marks = [*(mark for mark in _MARKS if mark < len(runs[0])), len(runs[0])]
    scores = {mark: [space.score(rows[:mark]) for rows in runs] for mark in marks}
    if options.json:
        summary = [{"trials": mark, "mean": fmean(each), "worst": min(each)} for mark, each in scores.items()]
        print_json(sampler=options.sampler, optimum_ms=space.optimum_ms, scores=summary, runs=runs)
        return
    lines = ((mark, *(f"{how(each):.3f}" for how in (fmean, median, min))) for mark, each in scores.items())
    print_table((">trials", ">mean", ">median", ">worst"), lines)
    print(f"\nA score is the optimum's time over the best found, in {count(len(runs), 'run')} of {options.sampler}.")
