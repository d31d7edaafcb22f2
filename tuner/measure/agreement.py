"""Decides whether two configs of a Triton kernel did the same to its arguments. Neither is taken for the truth."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from tuner.measure.checking import POISON, bits_of
from tuner.variants.load.launches.saved import SavedLaunch, View
from tuner.variants.ops.custom.tolerance import Tolerance

_ROUNDINGS = 4  # two right results may be this many units in the last place apart
_AROUND = "the memory around"
_LONGEST_SUM = 1 << 20
_CHUNK = 1 << 22  # elements that are compared at once, in float64
_SAMPLED = 1 << 16  # elements, to find a result's scale


class Effect(NamedTuple):
    """What one config did. Each dictionary goes by the number of a storage."""

    written: dict[int, torch.Tensor]  # the bytes of each storage that it changed
    # For each storage of floating-point numbers that it writes to, the result if that starts out as NaN.
    from_poison: dict[int, torch.Tensor]


class Difference(NamedTuple):
    message: str = ""  # empty if they agree
    error: float = 0  # as a share of the tolerance
    # How many arguments differ. One does not count if the results agree, and the first config only writes more of it.
    arguments: int = 0


class Agreement:
    def __init__(self, saved: SavedLaunch, scratch: frozenset[str], before: Sequence[torch.Tensor]) -> None:
        self._saved, self._scratch, self._before = saved, scratch, before
        longest = min(max((math.prod(view.size) for view in saved.views), default=1), _LONGEST_SUM)
        self._terms = 16 + 2 * math.sqrt(longest)  # the growth of a sum's error when its order changes
        # A product rounds its operands, which may be results that already differ, to 16 bits or to TF32.
        self._of_products = 0.0
        if any("dot(" in function["text"] for function in saved.description.functions):
            halves = [view.dtype for view in saved.views if view.dtype in (torch.float16, torch.bfloat16)]
            has_tf32 = not saved.description.is_interpreted and any(x.dtype == torch.float32 for x in saved.views)
            self._of_products = max((torch.finfo(each).eps for each in halves + [torch.float16] * has_tf32), default=0)

    def compare(self, ours: Effect, theirs: Effect) -> Difference:
        worst, faults, extras = 0.0, dict[str, str](), dict[str, str]()  # by the name of the argument
        for number in sorted({*ours.written, *theirs.written}):
            before = self._before[number]
            found, expected = ours.written.get(number, before), theirs.written.get(number, before)
            for name, view, these, those in self._parts(number, found, expected):
                if torch.equal(bits_of(these), bits_of(those)):
                    continue
                if number not in theirs.from_poison and torch.equal(bits_of(those), bits_of(view.of(before))):
                    faults[name] = f"writes to {name}, which the others leave alone"
                    continue
                differing, error = self._differences(these, those, view.of(before))
                if differing:
                    by = f", by up to {error:.3g} times the tolerance" if math.isfinite(error) else ""
                    faults[name] = f"disagrees in {differing:,} of the {those.numel():,} elements of {name}{by}"
                else:
                    worst = max(worst, error)
        # The memory may have held the right values by chance, and in another run it will not.
        for number in sorted({*ours.from_poison, *theirs.from_poison}):
            found, expected = (self._from_poison(each, number) for each in (ours, theirs))
            for name, _, these, those in self._parts(number, found, expected):
                if missing := int((these.isnan() & ~those.isnan()).count_nonzero()):
                    faults.setdefault(name, f"leaves {missing:,} elements of {name} unwritten that the others write")
                elif extra := int((those.isnan() & ~these.isnan()).count_nonzero()):
                    text = f"writes {extra:,} elements of {name} that the others leave alone"
                    (faults if name.startswith(_AROUND) else extras).setdefault(name, text)
        texts = list((extras | faults).values())
        return Difference(f"it {', and '.join(texts)}" if texts else "", worst, len(faults))

    def _from_poison(self, effect: Effect, number: int) -> torch.Tensor:
        result = effect.from_poison.get(number)
        return torch.full_like(self._before[number], POISON) if result is None else result

    def _parts(
        self, number: int, found: torch.Tensor, expected: torch.Tensor
    ) -> Iterator[tuple[str, View, torch.Tensor, torch.Tensor]]:
        """Each argument in a storage that is not scratch, and then the whole storage as far as none covers it."""
        views = [_without_repeats(view) for view in self._saved.views if view.storage == number]
        for view in views:
            if view.argument not in self._scratch:
                yield f"'{view.argument}'", view, view.of(found), view.of(expected)
        rest = found.clone()
        for view in views:
            bits_of(view.of(rest)).copy_(bits_of(view.of(expected)))
        whole = views[0]._replace(offset=0, size=(len(rest) // views[0].dtype.itemsize,), stride=(1,))
        yield f"{_AROUND} '{whole.argument}'", whole, whole.of(rest), whole.of(expected)

    def _differences(self, found: torch.Tensor, expected: torch.Tensor, before: torch.Tensor) -> tuple[int, float]:
        """How many elements are out of tolerance, and the greatest error."""
        tolerance, dtype = Tolerance("", expected.dtype), expected.dtype
        found, expected, before = found.flatten(), expected.flatten(), before.flatten()
        if dtype.is_floating_point:
            limits = torch.finfo(dtype)
            of_sums = min(limits.eps, torch.finfo(torch.float32).eps) * self._terms
            roundings = _ROUNDINGS if dtype.itemsize > 1 else 1  # four would be half of a number of 8 bits
            rtol = max(roundings * limits.eps, _ROUNDINGS * self._of_products, of_sums)
            tolerance = Tolerance("", dtype, rtol, limits.smallest_normal * limits.eps, _scale(expected, before))
        differing, worst = 0, 0.0
        for these, those in zip(found.split(_CHUNK), expected.split(_CHUNK), strict=True):
            shares = tolerance.shares(these, those)
            differing, worst = differing + int((shares > 1).count_nonzero()), max(worst, float(shares.max()))
        return differing, worst


def _without_repeats(view: View) -> View:
    """torch refuses to write to a tensor that is expanded."""
    return view._replace(size=tuple(n if step else min(n, 1) for n, step in zip(view.size, view.stride, strict=True)))


def _sample(values: torch.Tensor) -> torch.Tensor:
    return values[:: len(values) // _SAMPLED | 1].clone()  # an odd step does not keep to one column


def _scale(result: torch.Tensor, before: torch.Tensor) -> float:
    """The size of the larger values that were written. Neither outliers nor a constant fill can raise it."""
    pairs = zip(bits_of(result).split(_CHUNK), bits_of(before).split(_CHUNK), strict=True)
    written = torch.cat([_sample(now[now != earlier]) for now, earlier in pairs])
    magnitudes = _sample(written if len(written) else bits_of(result)).view(result.dtype).double().abs()
    magnitudes = magnitudes[magnitudes.isfinite()].unique()
    return float(magnitudes.quantile(0.9, interpolation="lower")) if len(magnitudes) else 0
