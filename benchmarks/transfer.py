"""How many real trials 64x256 needs to come within 5% of its best variant: from cold, and after two neighbours.

The best is known from timing every variant, interleaved. Those times score the searches and never guide them.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import OP, shape_of
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.search.exploration import Exploration
from tuner.search.request import Settings
from tuner.search.study import Study
from tuner.store.trials import Finding, TrialLog
from tuner.variants.load.devices import Device
from tuner.workers.lease import Lease
from tuner.workers.progress import Progress
from tuner.workers.ray.opening import ray_pool
from tuner.workers.tasks import side_by_side

SHAPE, NEIGHBOURS = "64x256", ("256x128", "16x512")
TRIALS, WITHIN = 24, 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    lines, needed = [], dict[str, list[int]](cold=[], warm=[])
    with ray_pool(Device, options.threads) as pool:
        (device_kind,) = pool.device_kinds()
        variants = [each for each in OP.legal(shape_of(SHAPE), Device().target) if each != OP.baseline_variant]
        builds = pool.complete(side_by_side(pool.build(device_kind, variant) for variant in variants))
        with Lease(pool, device_kind, Experiment(OP, shape_of(SHAPE), "strict")) as lease:
            samples = pool.complete(lease.run(Evaluator.race, [built.binary for built in builds]))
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
                    settings = Settings(Path(store), trials=TRIALS, seed=seed)
                    for text in texts:
                        study = Study(settings, OP, shape_of(text), device_kind, Progress())
                        with Lease(pool, device_kind, study.experiment) as lease:
                            pool.complete(Exploration(study, lease).run())
                needed[start].append(
                    next((count for count, each in enumerate(study.trials, 1) if each in good), TRIALS + 1)
                )
    lines += [
        f"{start}: {statistics.fmean(counts):.1f} trials on average, {counts}" for start, counts in needed.items()
    ]
    print("\n".join([*lines, f"{TRIALS + 1} means not within {TRIALS}."]))


if __name__ == "__main__":
    main()
