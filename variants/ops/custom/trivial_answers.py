"""A tolerance is useless if it passes a *trivial* answer, which needs no work: zeros, a constant or an input's copy."""

import itertools
from collections.abc import Iterable

from tuner.variants.errors import InputError
from tuner.variants.ops.custom.examples import Example, have_same_bytes
from tuner.variants.ops.custom.tolerance import MARGIN, Tolerance

ZEROS, FIXED = "zeros", "one fixed output"
_ADVICE = "so no TOLERANCE could tell a right kernel from a wrong one: define example() to make inputs that matter"

Errors = dict[str, float]  # the worst error of each trivial answer for one result
Tightening = tuple[float, str]  # the factor for a tolerance, and the answer that would pass without it


def trivial_errors(first: Example, others: Iterable[Example]) -> list[Errors]:
    """It stops reading examples as soon as every answer has failed."""
    errors: list[Errors] = [{} for _ in first.truths]
    for example in itertools.chain([first], others):
        is_new = example.scalars != first.scalars or not all(map(have_same_bytes, example.inputs, first.inputs))
        for index, (tolerance, truth) in enumerate(zip(example.tolerances, example.truths, strict=True)):
            worst, earlier = errors[index], first.truths[index]
            answers = {ZEROS: truth.new_zeros(())}
            if truth.numel() > 1 and truth.is_floating_point():
                answers["one number throughout"] = truth[truth.isfinite()].mean()
            pairs = zip(example.declared.inputs, example.inputs, strict=True)
            answers |= {f"a copy of {each.name}": x for each, x in pairs if x.shape == truth.shape}
            if is_new:
                answers[FIXED] = (truth + earlier) / 2 if truth.is_floating_point() else earlier
            for what, answer in answers.items():
                # Knowing where the truth is infinite or NaN is not enough to count as work.
                error = float(tolerance.shares(answer, truth).masked_fill_(~truth.isfinite(), 0).max())
                worst[what] = max(worst.get(what, 0), error)
        if is_new and all(error > 1 for each in errors for error in each.values()):
            break
    return errors


def tightenings_for(example: Example, errors: list[Errors]) -> list[Tightening]:
    """Scales each tolerance down until every trivial answer fails, but never so far that the reference might."""
    file, shape, tightenings = example.declared.file, example.shape, []
    floors = list(map(Tolerance.least_factor, example.tolerances, example.rounded, example.truths))
    # The answers that no tightening could make fail.
    hopeless = [{what for what in x if x[what] <= min(floor, 1)} for x, floor in zip(errors, floors, strict=True)]
    for what in (ZEROS, FIXED):
        if all(what in each for each in hopeless):
            raise checks_nothing(example, what)
    for result, answers in zip(example.declared.results, hopeless, strict=True):
        if result.mutated and f"a copy of {result.name}" in answers:
            message = f"leaves {result.name} as it was at {shape}, to within rounding, {_ADVICE}"
            raise file["reference"].error(f"{message}, and update it in place")
    for tolerance, each, floor in zip(example.tolerances, errors, floors, strict=True):
        passing = {what: error for what, error in each.items() if floor < error <= 1}
        tightenings.append((max(min(passing.values()) / MARGIN, floor), next(iter(passing))) if passing else (1, ""))
        if passing:
            remark = f"{tolerance.tightened(*tightenings[-1]).remark().removeprefix('TOLERANCE ')} at {shape}"
            file["TOLERANCE"].warn(f"is not given, and {remark}" if tolerance.is_automatic else remark)
    return tightenings


def checks_nothing(example: Example, what: str) -> InputError:
    message = f"gives {what} for every input at {example.shape}, to within rounding, {_ADVICE}"
    return example.declared.file["reference"].error(message)
