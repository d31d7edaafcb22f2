"""A tolerance is useless if it passes a *trivial* answer, which needs no work: zeros, a constant or an input's copy."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.examples import have_same_bytes
from tuner.variants.ops.custom.tolerance import MARGIN, Tolerance
from tuner.variants.spec.signature import Scalars, Tensors

ZEROS, FIXED = "zeros", "one fixed output"


class Solved(NamedTuple):
    inputs: Tensors
    truths: Tensors
    tolerances: tuple[Tolerance, ...]
    scalars: Scalars


class Tightening(NamedTuple):
    factor: float = 1
    too_loose_for: str = ""


def copy_of(name: str) -> str:
    return f"a copy of {name}"


def trivial_errors(declared: Declarations, examples: Iterable[Solved]) -> list[dict[str, float]]:
    """For each result, returns the worst error of each trivial answer. It stops reading as soon as all have failed."""
    errors: list[dict[str, float]] = [{} for _ in declared.results]
    first = None
    for example in examples:
        is_new = first is not None and not (
            example.scalars == first.scalars and all(map(have_same_bytes, example.inputs, first.inputs))
        )
        for index, (tolerance, truth) in enumerate(zip(example.tolerances, example.truths, strict=True)):
            answers = {ZEROS: truth.new_zeros(())}
            if truth.numel() > 1 and truth.is_floating_point():
                answers["one number throughout"] = truth[truth.isfinite()].mean()
            pairs = zip(declared.inputs, example.inputs, strict=True)
            answers |= {copy_of(each.name): x for each, x in pairs if x.shape == truth.shape}
            if first and is_new:
                earlier = first.truths[index]
                answers[FIXED] = (truth + earlier) / 2 if truth.is_floating_point() else earlier
            for what, answer in answers.items():
                # Knowing where the truth is infinite or NaN is not enough to count as work.
                error = float(tolerance.shares(answer, truth).masked_fill_(~truth.isfinite(), 0).max())
                errors[index][what] = max(errors[index].get(what, 0), error)
        if is_new and all(error > 1 for each in errors for error in each.values()):
            break
        first = first or example
    return errors


def tightening_for(errors: dict[str, float], least: float) -> Tightening:
    """Scales a tolerance down until each trivial answer fails, but never by a factor below `least`."""
    passing = {what: error for what, error in errors.items() if least < error <= 1}
    return Tightening(max(min(passing.values()) / MARGIN, least), next(iter(passing))) if passing else Tightening()


def passes_anyway(what: str, errors: dict[str, float], least: float) -> bool:
    """Whether no tightening could make this trivial answer fail."""
    return errors.get(what, math.inf) <= min(least, 1)
