"""How many real trials 64x256 needs to come within 5% of its best variant: from cold, and after two neighbours.

The best is known from timing every variant, interleaved. Those times score the searches and never guide them.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import OP, shape_of
from tuner.measure.experiment import Experiment
from tuner.search.request import Progress, Request
from tuner.search.run import open_pool
from tuner.search.study import Study
from tuner.store.trials import Finding, TrialLog
from tuner.variants.load.devices import Device
from tuner.workers.calls import Race
from tuner.workers.lease import Lease

SHAPE, NEIGHBOURS = "64x256", ("256x128", "16x512")
TRIALS, WITHIN = 24, 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    lines, needed = [], dict[str, list[int]](cold=[], warm=[])
    with open_pool(Device, options.threads) as pool:
        from tuner.search.exploration import Exploration  # it imports Ray, which must be confined first

        (device_kind,) = pool.device_kinds()
        variants = [each for each in OP.legal(shape_of(SHAPE), Device().target) if each != OP.baseline_variant]
        binaries = [built.binary for built in pool.build(device_kind, variants)]
        samples = pool.run(device_kind, Experiment(OP, shape_of(SHAPE), "strict"), Race(binaries))
        if isinstance(samples, Finding):
            raise SystemExit(f"the race failed: {samples.message}")
        times = dict(zip(variants, map(statistics.median, samples), strict=True))
        good = {variant for variant, time in times.items() if time <= WITHIN * min(times.values())}
        where = f"{device_kind.fingerprint.name}, threads={options.threads}"
        lines.append(f"{where}: {len(good)} of {len(times)} variants are within 5%")
        for seed in range(options.seeds):
            for start, texts in (("cold", (SHAPE,)), ("warm", (*NEIGHBOURS, SHAPE))):
                with tempfile.TemporaryDirectory() as store:
                    TrialLog(Path(store)).create()
                    request = Request(OP, (), Path(store), Device, trials=TRIALS, seed=seed)
                    for text in texts:
                        study = Study(request, shape_of(text), device_kind, Progress())
                        with Lease(pool, device_kind, study.experiment) as lease:
                            Exploration(study, lease).run()
                needed[start].append(
                    next((count for count, each in enumerate(study.trials, 1) if each in good), TRIALS + 1)
                )
    lines += [
        f"{start}: {statistics.fmean(counts):.1f} trials on average, {counts}" for start, counts in needed.items()
    ]
    print("\n".join([*lines, f"{TRIALS + 1} means not within {TRIALS}."]))


if __name__ == "__main__":
    main()
