"""Turns trials that a study cannot reuse, such as those of another shape or an older source, into priors."""

import json
from collections import defaultdict

from tuner.search.sampling.space import Prior
from tuner.search.study import Study, is_retryable
from tuner.store.trials import Setting, Trial
from tuner.variants.spec.shape import Shape

RECALLED = 5000  # only this many of the op's latest trials are read
MOST_PRIORS = 4
# Another device or thread count is as far away as this many doublings of the work.
_OTHER_DEVICE, _OTHER_THREADS = 4.0, 1.0


def priors_for(study: Study) -> list[Prior]:
    """One prior for each of the nearest settings, with the latest trial of each variant that was tried there."""
    own, results = study.setting, {trial.id for trial in study.trials.values()}
    families = {variant.family for variant in study.candidates}
    groups: dict[Setting, dict[str, Trial]] = defaultdict(dict)
    for trial in study.log.find(op=own.op, dtype=own.dtype, device=own.device, last=RECALLED):
        known = trial.point["family"] in families
        if known and trial.id not in results and not is_retryable(trial.finding):
            groups[trial.setting][trial.variant] = trial
    distances = {setting: _distance(study, setting) for setting, trials in groups.items() if len(trials) > 1}
    return [
        Prior(
            [trial.point for trial in groups[setting].values()],
            [trial.finding.time_us for trial in groups[setting].values()],
            weight=1 / (2 + distances[setting]),
        )
        for setting in sorted(distances, key=distances.__getitem__)[:MOST_PRIORS]
    ]


def _distance(study: Study, other: Setting) -> float:
    op, own = study.request.op, study.setting
    distance = op.costs.distance(study.shape, Shape.of(op.axes, json.loads(other.shape)))
    if other.device_name != own.device_name:
        distance += _OTHER_DEVICE
    if other.threads != own.threads:
        distance += _OTHER_THREADS
    return distance
