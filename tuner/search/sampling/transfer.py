"""What a study can learn from other shapes, dtypes, devices and sources, whose trials it cannot reuse."""

import json
from collections import defaultdict
from collections.abc import Iterable

from tuner.search.sampling.space import Point, Prior
from tuner.search.study import Study, is_retryable
from tuner.store.table import Row
from tuner.store.trials import Setting, Trial
from tuner.variants.errors import InputError
from tuner.variants.ops.registry import BY_NAME
from tuner.variants.spec.family import Variant, has_binary
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

RECALLED = 5000  # only this many of the op's latest trials are read
MOST_PRIORS = 4
MOST_WINNERS = 2  # of other studies that are tried first
NEARBY = 4.0  # a winner is tried if its row covers the shape, or is within this many doublings of the work
# Another device, thread count or dtype is as far away as this many doublings of the work.
_OTHER = {"device_name": 4.0, "threads": 1.0, "dtype": 1.0}


def nearby_winners(study: Study, rows: Iterable[Row]) -> list[Variant]:
    """The candidates that won at the nearest shapes, in any dtype, the nearest first."""
    op, own = study.op, study.setting
    rows = [row for row in rows if (row.op, row.device) == (own.op, own.device)]
    serving = study.serving(rows)
    distances = {row: distance for row in rows if (distance := _distance(study, row)) is not None}
    candidates = {_hashable({"family": each.family, **each.params}): each for each in study.candidates}
    winners = []
    for row in sorted(distances, key=distances.__getitem__):
        if distances[row] <= NEARBY or row in serving:
            point = {"family": row.variant.partition("/")[2].partition("/")[0], **json.loads(row.params)}
            winner = candidates.get(_hashable(_translated(point, row.dtype, op)))
            if winner and has_binary(winner) and winner not in winners:
                winners.append(winner)
    return winners[:MOST_WINNERS]


def priors_for(study: Study) -> list[Prior]:
    """One prior for each of the nearest settings, with the latest trial of each variant that was tried there."""
    own, results = study.setting, {trial.id for trial in study.trials.values()}
    families = {variant.family for variant in study.candidates}
    groups: dict[Setting, dict[str, Trial]] = defaultdict(dict)
    for trial in study.log.find(op=own.op, device=own.device, last=RECALLED):
        known = trial.point["family"] in families
        if known and trial.id not in results and not is_retryable(trial.finding):
            groups[trial.setting][trial.variant] = trial
    distances = {
        setting: distance
        for setting, trials in groups.items()
        if len(trials) > 1 and (distance := _distance(study, setting)) is not None
    }
    return [
        Prior(
            [_translated(trial.point, setting.dtype, study.op) for trial in groups[setting].values()],
            [trial.finding.time_us for trial in groups[setting].values()],
            weight=1 / (2 + distances[setting]),
        )
        for setting in sorted(distances, key=distances.__getitem__)[:MOST_PRIORS]
    ]


def _distance(study: Study, other: Setting | Row) -> float | None:
    """Returns None if the other has different axes, as another op of the same name may."""
    op, own = study.op, study.setting
    try:
        distance = op.costs.distance(study.shape, Shape.of(op.axes, other.shape))
    except InputError:
        return None
    return sum((cost for name, cost in _OTHER.items() if getattr(other, name) != getattr(own, name)), distance)


def _translated(point: Point, dtype: str, op: Op) -> Point:
    """Turns a point of the op in another dtype into one of `op`.

    A vector holds half as many numbers of twice the size, so a value stands for the one at the same place in its list.
    """
    defaults = next((family.defaults for family in op.families if family.name == point["family"]), {})
    point = {**defaults, **point}  # an earlier release may have stored it
    translated = dict(point)
    if dtype == op.precision.name:
        return translated
    other_families = [
        family for other in BY_NAME.get(op.name, ()) if other.precision.name == dtype for family in other.families
    ]
    for theirs, ours in zip(other_families, op.families, strict=False):
        if theirs.name == ours.name == point["family"] and set(theirs.parameters) <= set(point):
            for name, values in ours.parameters.items():
                their_values = theirs.parameters.get(name, ())
                if len(their_values) == len(values) and point[name] in their_values:
                    translated[name] = values[their_values.index(point[name])]
    return translated


def _hashable(point: Point) -> str:
    return json.dumps(point, sort_keys=True)
