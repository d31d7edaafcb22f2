"""Groups the recorded shapes of one op, so that one row can serve each group, and says how much time each could save.

A group is tuned at one of its shapes, its *leader*. Shapes that the leader's row then fails to serve are grouped again.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tuner.runtime.lookup import Candidate, Lookup
from tuner.values import LARGEST_SIZE
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.workers.device_kind import DeviceKind

MOST_RECORDED = 200  # only this many of an op's costliest shapes are considered
NEAR = 3.0  # a row is taken to serve a shape well if it covers it and is within this many doublings of the work
_LOSS_PER_DOUBLING = 0.05  # of a shape's saving, with its distance from the leader
# The share of a shape's time that tuning is expected to save, by what serves it now: torch, a row that is not near, or
# a near row that an earlier run tuned.
SAVED_FROM_TORCH, SAVED_FROM_FAR_ROW, SAVED_FROM_OLD_ROW = 0.6, 0.1, 0.03


class Groups:
    def __init__(self, op: Op, device_kind: DeviceKind, times_us: Mapping[Shape, float]) -> None:
        self._op, self._device_kind = op, device_kind
        self._times_us = defaultdict[Shape, float](float)
        for shape, time_us in sorted(times_us.items(), key=lambda pair: -pair[1])[:MOST_RECORDED]:
            self._times_us[self._that_fits(shape)] += time_us
        self.tuned: set[Shape] = set()  # with those whose tuning failed, so that they are not proposed again
        self._near = functools.cache(self._find_near)

    def savings(self, lookup: Lookup, planned: Iterable[Shape]) -> dict[Shape, float]:
        """The microseconds that each leader could save. The `planned` shapes are tuned anyway, so they lead first."""
        open_us = {shape: time_us * self._saved_share(shape, lookup) for shape, time_us in self._times_us.items()}
        open_us = {shape: time_us for shape, time_us in open_us.items() if time_us > 0}

        def saving(leader: Shape) -> float:
            return sum(open_us.get(shape, 0) * share for shape, share in self._near(leader).items())

        savings, planned = {}, list(planned)
        while planned or open_us:
            leader = planned.pop(0) if planned else max(open_us, key=saving)
            savings[leader] = saving(leader)
            for shape in self._near(leader):
                open_us.pop(shape, None)
        return savings

    def _find_near(self, leader: Shape) -> dict[Shape, float]:
        """The shapes that a row at `leader` would serve well, each with the share of its saving that is left."""
        costs = self._op.costs
        covered = (shape for shape in self._times_us if shape != leader and costs.would_cover(leader, shape))
        distances = {leader: 0.0} | {shape: costs.distance(leader, shape) for shape in covered}
        return {shape: 1 - _LOSS_PER_DOUBLING * distance for shape, distance in distances.items() if distance <= NEAR}

    def _saved_share(self, shape: Shape, lookup: Lookup) -> float:
        if shape in self.tuned:
            return 0
        covering = self._device_kind.covering(lookup, self._op, shape)
        serving = next((each for each in covering if each.why_unusable is None), None)
        if serving is None:
            # If a near row has just been tuned and gains too little to serve this shape, little is to be had here.
            is_slight = any(self._tuned_near(each, shape) in self.tuned for each in covering)
            return SAVED_FROM_FAR_ROW if is_slight else SAVED_FROM_TORCH
        tuned_at = self._tuned_near(serving, shape)
        if tuned_at is None:
            return SAVED_FROM_FAR_ROW
        return 0 if tuned_at in self.tuned else SAVED_FROM_OLD_ROW

    def _tuned_near(self, candidate: Candidate, shape: Shape) -> Shape | None:
        """The shape of the candidate's row, if that is near `shape` and the row was tuned on this device."""
        row, tuned_at, device = candidate.row, candidate.tuned, self._device_kind.fingerprint
        is_same_device = (row.device_name, row.threads) == (device.name, device.threads)
        return tuned_at if is_same_device and self._op.costs.distance(tuned_at, shape) <= NEAR else None

    def _that_fits(self, shape: Shape) -> Shape:
        """Checks need several times a call's memory. So a huge batch is tuned at a smaller one, whose row serves it."""
        costs = self._op.costs
        for axis, (_, greatest) in costs.served_ranges(*costs.range_ends(shape)).items():
            while greatest == LARGEST_SIZE and shape[axis] > 1 and costs.memory(shape) > self._device_kind.memory / 2:
                shape = shape.with_sizes(**{axis: shape[axis] // 2})
        return shape
