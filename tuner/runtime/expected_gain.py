"""How much of a row's speed-up over torch is likely to remain at a shape or thread count that was not timed."""

import functools
import math

from tuner.store.rows import Row
from tuner.variants.errors import InputError
from tuner.variants.spec.family import family_of
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape


def expected_gain(op: Op, row: Row, tuned: Shape, shape: Shape, threads: int) -> float:
    """A cautious rule of thumb, which assumes that each difference between `tuned` and `shape` favours torch."""
    gain = row.baseline_us / row.time_us
    if op.costs.gain_kept < 1:  # only another batch can be more than four doublings away, and that changes little
        gain *= op.costs.gain_kept ** min(op.costs.distance(tuned, shape), 4)
    if not threads or not row.threads:
        # On a GPU, our kernel may take just as long for less work.
        return gain * min(1, op.costs.flops(shape) / op.costs.flops(tuned))
    lanes, least_rate_share = _lanes(op, row.variant)

    def problems_in_progress(problems: int, threads: int) -> float:
        groups = math.ceil(problems / lanes)
        return min(threads, groups) * max(problems / groups, least_rate_share * lanes)

    # Our kernel is assumed to fill only as many threads and lanes as there are problems, and torch to use every thread.
    now = problems_in_progress(op.costs.problems(shape), threads)
    when_tuned = problems_in_progress(op.costs.problems(tuned), row.threads)
    return gain * min(1, now / when_tuned / max(1, threads / row.threads))


@functools.lru_cache(maxsize=1024)
def _lanes(op: Op, variant_id: str) -> tuple[int, float]:
    """How many problems the variant takes at once, and the share of its rate that it keeps with only one."""
    try:
        variant = op.variant(variant_id)
        family = family_of(variant)
        return family.problems_at_once(variant.params), family.least_rate_share
    except InputError:  # the variant's family has changed since the row was tuned
        return 1, 0
