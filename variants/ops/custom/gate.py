"""The gate of a user's op: its reference, run in float64, judges each kernel on the file's example inputs."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.custom.examples import Example, make_example
from tuner.variants.ops.custom.range_shapes import shapes_towards
from tuner.variants.ops.custom.signature import CustomSignature
from tuner.variants.ops.custom.tolerance import Tolerance
from tuner.variants.ops.custom.trivial_answers import FIXED, Tightening, checks_nothing, tightenings_for, trivial_errors
from tuner.variants.spec.altered import altered
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case, Gate, Verdict
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Scalars, Tensors

_HARD_SEEDS = (1, 2, 3)  # of the further inputs that a finalist must pass
_REFERENCES_SHARE = 0.5  # of the tolerance, that the reference may use up on a scalar that the gate has made up
_MOST_COMBINED = 4  # with more bools and optional tensors than this, they are not switched in every combination
_LARGEST_DRY_RUN_BYTES = 1 << 24
_ROUND_SIZE, _RAGGED_SIZES = "64", ("37", "19", "11", "7", "5", "3", "2", "13")


class CustomGate(Gate):
    wants_same_bits = False  # so that a kernel may use atomics

    def __init__(self, declared: CustomSignature, costs: Costs) -> None:
        self._example, self._costs, count = functools.partial(make_example, declared), costs, len(declared.axes)
        self._tightenings: dict[Shape, list[Tightening]] = {}
        self._optional = [each.name for each in declared.inputs if each.optional]
        ragged = "x".join(_RAGGED_SIZES[:count])
        # With more than three axes, the round shape would be too large.
        self.check_shapes = ("x".join([_ROUND_SIZE] * count), ragged) if count <= 3 else (ragged,)

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        return self._case("the timing input", self._example(shape, seed, device))

    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        seen = []
        for seed in _HARD_SEEDS:
            case = self._case(f"the input of seed {seed}", self._example(shape, seed, device))
            seen.append(case.scalars)
            yield case
        if any(seen) or self._optional:
            yield from self._with_other_scalars(self._example(shape, 0, device), seen)

    def range_cases(
        self, tuned: Shape, end: Shape, supports: Callable[[Shape], bool], accuracy: Accuracy, device: torch.device
    ) -> Iterator[Case]:
        low, high = self._costs.range_ends(tuned)
        for seed, shape in enumerate(shapes_towards(tuned, end, low if end == high else high, supports)):
            name, example = f"the input at {shape}", self._example(shape, seed, device)
            yield self._case(name, example, tuned)
            if any(isinstance(value, bool) for value in example.scalars):
                flipped = tuple(not value if isinstance(value, bool) else value for value in example.scalars)
                yield self._case(f"{name} with its bools flipped", replace(example, scalars=flipped), tuned)
            if self._optional:
                yield self._case(f"{name} without {', '.join(self._optional)}", example.without(self._optional), tuned)
        yield self._case(f"the input at {tuned}, after other sizes", self._example(tuned, 0, device))

    def dry_run(self, shape: Shape) -> None:
        """Makes the timing case if it is small. That is quick, and it reveals most mistakes in an op file."""
        self._costs.flops(shape)
        if self._costs.traffic(shape) <= _LARGEST_DRY_RUN_BYTES:
            self.timing_case(shape, "strict", torch.device("cpu"))

    def _with_other_scalars(self, example: Example, seen: Sequence[Scalars]) -> Iterator[Case]:
        """A row serves every value of a scalar, and calls without an optional tensor, whatever `example` makes."""
        given = dict(zip(example.declared.scalars, example.scalars, strict=True))

        def varied(changes: Mapping[str, float | None]) -> tuple[str, Example]:
            name = "the timing input with " + ", ".join(f"{name}={value}" for name, value in changes.items())
            scalars = tuple(value if (other := changes.get(key)) is None else other for key, value in given.items())
            return name, replace(example, scalars=scalars).without(changes)

        switches: dict[str, bool | None] = {name: not x for name, x in given.items() if isinstance(x, bool)}
        switches |= dict.fromkeys(self._optional)
        for count in range(1, len(switches) + 1) if len(switches) <= _MOST_COMBINED else (1, len(switches)):
            for switched in itertools.combinations(switches, count):
                title, changed = varied({name: switches[name] for name in switched})
                try:
                    yield self._case(title, changed)
                except InputError:  # a reference may want two tensors together, but must take a call with neither
                    if set(self._optional).isdisjoint(switched) or set(self._optional) == set(switched):
                        raise
        truths = example.truths
        for index, (name, value) in enumerate(given.items()):
            for other in _other_values(value, is_varied=any(each[index] != value for each in seen)):
                with contextlib.suppress(InputError):  # the reference does not take this value
                    title, changed = varied({name: other})
                    case = self._case(title, changed)
                    # If the result is the same, the reference ignores the scalar, and a kernel may rely on it.
                    if case.judge(truths).fault and _is_fair(case, changed.rounded, truths):
                        yield replace(case, may_refuse=True)

    def _case(self, name: str, example: Example, tuned: Shape | None = None) -> Case:
        """A case in the range of a `tuned` shape may be trivial, as a sum of one term is."""
        device = example.inputs[0].device
        pairs = zip(example.tolerances, self._tightenings_at(tuned or example.shape, device), strict=True)
        judge = functools.partial(_judge, [each.tightened(*how) for each, how in pairs], example.truths)
        return Case(name, example.inputs, judge, scalars=example.scalars)

    def _tightenings_at(self, shape: Shape, device: torch.device) -> list[Tightening]:
        if shape not in self._tightenings:
            first = self._example(shape, 0, device)
            errors = trivial_errors(first, (self._example(shape, seed, device) for seed in _HARD_SEEDS))
            self._tightenings[shape] = tightenings_for(first, errors)
            if FIXED not in errors[0] and not self._follows_its_inputs(first):
                del self._tightenings[shape]
                raise checks_nothing(first, FIXED)
        return self._tightenings[shape]

    def _follows_its_inputs(self, example: Example) -> bool:
        """If every seed gives one example, a fixed output fails only where the gate alters an input or a scalar."""
        judge, inputs = self._case("", example).judge, example.inputs
        for index in (index for index, x in enumerate(inputs) if x.is_floating_point()):
            changed = replace(example, inputs=(*inputs[:index], altered(inputs[index]), *inputs[index + 1 :]))
            with contextlib.suppress(InputError):  # the reference may refuse such values
                if judge(changed.truths).fault:
                    return True
        return any(case.judge(example.truths).fault for case in self._with_other_scalars(example, ()))


def _is_fair(case: Case, rounded: Tensors, usual: Tensors) -> bool:
    """A scalar is out of the op's domain if it makes the reference itself inaccurate, NaN or infinite."""
    verdict, pairs = case.judge(rounded), zip(rounded, usual, strict=True)
    is_finite = all(bool((x.double().isfinite() | ~before.isfinite()).all()) for x, before in pairs)
    return is_finite and not verdict.fault and (verdict.error or 0) <= _REFERENCES_SHARE


def _other_values(value: float, *, is_varied: bool) -> list[float]:
    """A near value, and those at which kernels take short cuts or overflow. Bools are flipped instead."""
    if isinstance(value, bool):
        return []
    if isinstance(value, float):
        others = [0.75 * value or 0.5, 0.0, 1.0, -value or -1.0, 100 * value]
    elif is_varied:  # it may have to agree with the tensors, as a length does
        others = [0, 1]
    else:
        others = [x for x in (value - 1 if value > 1 else value + 1, 0, 1, -value or -1, 2 * value) if abs(x) < 1 << 63]
    return [other for other in dict.fromkeys(others) if other != value]


def _judge(tolerances: Sequence[Tolerance], truths: Tensors, results: Tensors) -> Verdict:
    verdicts = (each.judge(found, truth) for each, found, truth in zip(tolerances, results, truths, strict=True))
    return max(verdicts, key=lambda verdict: math.inf if verdict.error is None else verdict.error)
