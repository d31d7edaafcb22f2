"""Picks a small sample of variants that covers as many families and parameter values as it can."""

import itertools
import random
from collections.abc import Sequence

from tuner.variants.spec.family import Variant


def covering_sample(variants: Sequence[Variant], size: int | None, seed: int) -> list[Variant]:
    """Greedily takes the variant that adds the most: a new family first, then new values, then new pairs of values.

    With no size, it goes on until every pair of values in every family is covered.
    """
    shuffled = random.Random(seed).sample(variants, len(variants))
    uncovered = {variant: _traits(variant) for variant in shuffled}
    chosen: list[Variant] = []
    while uncovered and len(chosen) != size:
        best = max(uncovered, key=lambda variant: [len(traits) for traits in uncovered[variant]])
        added = uncovered.pop(best)
        if not any(added):  # everything is covered, so any variants will do to fill the sample
            return chosen if size is None else [*chosen, best, *uncovered][:size]
        chosen.append(best)
        for remaining in uncovered.values():
            for traits, covered in zip(remaining, added, strict=True):
                traits -= covered
    return chosen


def _traits(variant: Variant) -> tuple[set[object], ...]:
    """What the variant would cover, from the most important to the least."""
    family, values = variant.family, sorted(variant.params.items())
    values_in_family: set[object] = {(family, value) for value in values}
    pairs_in_family: set[object] = {(family, pair) for pair in itertools.combinations(values, 2)}
    return {family}, set(values), values_in_family, pairs_in_family
