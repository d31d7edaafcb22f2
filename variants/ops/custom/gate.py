"""The gate of a user's op: its reference, run in float64, judges each kernel on the file's example inputs."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.custom import trivial_answers
from tuner.variants.ops.custom.automatic_tolerance import FEW_ELEMENTS, automatic_tolerance
from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.examples import Example, Examples
from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.ops.custom.range_shapes import shapes_towards
from tuner.variants.ops.custom.tolerance import Tolerance
from tuner.variants.ops.custom.trivial_answers import FIXED, ZEROS, Solved, Tightening, passes_anyway
from tuner.variants.spec.altered import altered
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case, Gate, Verdict
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

EXTRA_SEEDS = 3  # how many further inputs a finalist must pass
_POOLED_SEEDS = 6
_REFERENCES_SHARE = 0.5  # of the tolerance, that the reference may use up on a scalar that the gate has made up
_MOST_COMBINED_BOOLS = 4  # with more bools than this, each is flipped alone
_LARGEST_DRY_RUN_BYTES = 1 << 24
_ADVICE = "so no TOLERANCE could tell a right kernel from a wrong one: define example() to make inputs that matter"
_ROUND_SIZE, _RAGGED_SIZES = 64, (37, 19, 11, 7, 5, 3, 2, 13)


class CustomGate(Gate):
    wants_same_bits = False  # so that a kernel may use atomics

    def __init__(
        self, file: OpFile, declared: Declarations, examples: Examples, costs: Costs, precision: Precision
    ) -> None:
        self._file, self._declared, self._examples, self._costs = file, declared, examples, costs
        self._dtype, self._given = precision.dtype, file.tolerance(precision)
        self._tightenings: dict[Shape, list[Tightening]] = {}
        self._pooled = functools.lru_cache(maxsize=4)(self._small_results)
        count = len(declared.axes)
        round_shape, ragged_shape = (
            "x".join(map(str, each)) for each in ([_ROUND_SIZE] * count, _RAGGED_SIZES[:count])
        )
        # With more than three axes, the round shape would be too large.
        self.check_shapes = (round_shape, ragged_shape) if count <= 3 else (ragged_shape,)

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        return self._case("the timing input", self._examples.make(shape, seed, device))

    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        seen = []
        for seed in range(1, EXTRA_SEEDS + 1):
            example = self._examples.make(shape, seed, device)
            seen.append(example.scalars)
            yield self._case(f"the input of seed {seed}", example)
        if self._declared.scalars:
            yield from self._with_other_scalars(self._examples.make(shape, 0, device), seen)

    def range_cases(
        self, tuned: Shape, end: Shape, supports: Callable[[Shape], bool], accuracy: Accuracy, device: torch.device
    ) -> Iterator[Case]:
        low, high = self._costs.range_ends(tuned)
        for seed, shape in enumerate(shapes_towards(tuned, end, low if end == high else high, supports)):
            example = self._examples.make(shape, seed, device)
            yield self._case(f"the input at {shape}", example, tuned)
            if any(isinstance(value, bool) for value in example.scalars):
                flipped = tuple(not value if isinstance(value, bool) else value for value in example.scalars)
                yield self._case(
                    f"the input at {shape} with its bools flipped", replace(example, scalars=flipped), tuned
                )
        yield self._case(f"the input at {tuned}, after other sizes", self._examples.make(tuned, 0, device))

    def dry_run(self, shape: Shape) -> None:
        """Makes the timing case if it is small. That is quick, and it reveals most mistakes in an op file."""
        self._costs.flops(shape)
        if self._costs.traffic(shape) <= _LARGEST_DRY_RUN_BYTES:
            self.timing_case(shape, "strict", torch.device("cpu"))

    def _with_other_scalars(self, example: Example, seen: Sequence[Sequence[object]]) -> Iterator[Case]:
        """A row serves every value of a scalar, whichever values `example` happens to make."""
        given = dict(zip(self._declared.scalars, example.scalars, strict=True))

        def case_with(**changes: float) -> Case:
            name = "the timing input with " + ", ".join(f"{name}={value}" for name, value in changes.items())
            return self._case(name, replace(example, scalars=tuple((given | changes).values())))

        bools = [name for name, value in given.items() if isinstance(value, bool)]
        for count in range(1, len(bools) + 1) if len(bools) <= _MOST_COMBINED_BOOLS else (1,):
            for flipped in itertools.combinations(bools, count):
                yield case_with(**{name: not given[name] for name in flipped})
        truths = self._examples.truth(example)
        for index, (name, value) in enumerate(given.items()):
            if name in bools:
                continue
            for other in _other_values(value, is_varied=any(each[index] != value for each in seen)):
                with contextlib.suppress(InputError):  # the reference does not take this value
                    case = case_with(**{name: other})
                    # If the result is the same, the reference ignores the scalar, and a kernel may rely on it.
                    if case.judge(truths).fault and self._is_fair(case, replace(example, scalars=case.scalars), truths):
                        yield replace(case, may_refuse=True)

    def _is_fair(self, case: Case, example: Example, usual: Tensors) -> bool:
        """A scalar is out of the op's domain if it makes the reference itself inaccurate, NaN or infinite."""
        rounded = self._examples.rounded(example)
        verdict = case.judge(rounded)
        pairs = zip(rounded, usual, strict=True)
        is_finite = all(bool((x.double().isfinite() | ~before.isfinite()).all()) for x, before in pairs)
        return is_finite and not verdict.fault and (verdict.error or 0) <= _REFERENCES_SHARE

    def _case(self, name: str, example: Example, tuned: Shape | None = None) -> Case:
        """A case in the range of a `tuned` shape may be trivial, as a sum of one term is."""
        inputs, truths, tolerances, _ = self._solved(example)
        tightenings = self._tightenings_at(tuned or example.shape, inputs[0].device)
        tolerances = tuple(each.tightened(*how) for each, how in zip(tolerances, tightenings, strict=True))
        return Case(name, inputs, functools.partial(_judge, tolerances, truths), scalars=example.scalars)

    def _solved(self, example: Example) -> Solved:
        declared, truths = self._declared, self._examples.truth(example)
        rounded = self._examples.rounded(example)  # this also checks the dtypes that the reference returns
        if self._given:
            given = (Tolerance(each.name, each.dtype(self._dtype), *self._given) for each in declared.results)
            return Solved(example.inputs, truths, tuple(given), example.scalars)
        tolerances = []
        for index, result in enumerate(declared.results):
            pairs = [(rounded[index], truths[index])]
            if result.is_floating and truths[index].numel() < FEW_ELEMENTS:
                pairs += self._pooled(example.shape, example.inputs[0].device)[index]
            tolerances.append(automatic_tolerance(declared, result, self._dtype, example.shape, pairs))
        return Solved(example.inputs, truths, tuple(tolerances), example.scalars)

    def _small_results(self, shape: Shape, device: torch.device) -> list[list[tuple[torch.Tensor, torch.Tensor]]]:
        """For each result that is small, the reference's values and the truth for several seeds."""
        pooled: list[list[tuple[torch.Tensor, torch.Tensor]]] = [[] for _ in self._declared.results]
        for seed in range(_POOLED_SEEDS):
            example = self._examples.make(shape, seed, device)
            for pairs, *pair in zip(
                pooled, self._examples.rounded(example), self._examples.truth(example), strict=True
            ):
                if pair[0].numel() < FEW_ELEMENTS:
                    pairs.append((pair[0], pair[1]))
        return pooled

    def _tightenings_at(self, shape: Shape, device: torch.device) -> list[Tightening]:
        """How far each result's tolerance must be tightened, so that it passes no trivial answer such as zeros."""
        if shape not in self._tightenings:
            solved = (self._solved(self._examples.make(shape, seed, device)) for seed in range(EXTRA_SEEDS + 1))
            errors = trivial_answers.trivial_errors(self._declared, solved)
            is_loose = any(error <= 1 for each in errors for error in each.values())
            self._tightenings[shape] = (
                self._tighten(shape, device, errors) if is_loose else [Tightening()] * len(errors)
            )
            if FIXED not in errors[0] and not self._follows_its_inputs(self._examples.make(shape, 0, device)):
                del self._tightenings[shape]
                raise self._checks_nothing(FIXED, shape)
        return self._tightenings[shape]

    def _follows_its_inputs(self, example: Example) -> bool:
        """If every seed gives one example, a fixed output fails only where the gate alters an input or a scalar."""
        judge = self._case("", example).judge
        for index, x in enumerate(example.inputs):
            if not x.is_floating_point():
                continue
            inputs = (*example.inputs[:index], altered(x), *example.inputs[index + 1 :])
            with contextlib.suppress(InputError):  # the reference may refuse such values
                if judge(self._examples.truth(replace(example, inputs=inputs))).fault:
                    return True
        fixed = self._examples.truth(example)
        return any(case.judge(fixed).fault for case in self._with_other_scalars(example, ()))

    def _checks_nothing(self, what: str, shape: Shape) -> InputError:
        message = f"gives {what} for every input at {shape}, to within rounding, {_ADVICE}"
        return self._file.error_about("reference", message)

    def _tighten(self, shape: Shape, device: torch.device, errors: list[dict[str, float]]) -> list[Tightening]:
        file, example = self._file, self._examples.make(shape, 0, device)
        _, truths, tolerances, _ = self._solved(example)
        least = list(map(Tolerance.least_factor, tolerances, self._examples.rounded(example), truths))
        for what in (ZEROS, FIXED):
            if all(map(functools.partial(passes_anyway, what), errors, least)):
                raise self._checks_nothing(what, shape)
        for result, of_result, factor in zip(self._declared.results, errors, least, strict=True):
            if result.mutated and passes_anyway(trivial_answers.copy_of(result.name), of_result, factor):
                message = f"leaves {result.name} as it was at {shape}, to within rounding, {_ADVICE}"
                raise file.error_about("reference", f"{message}, and update it in place")
        tightenings = list(map(trivial_answers.tightening_for, errors, least))
        for tolerance, how in zip(tolerances, tightenings, strict=True):
            if how.too_loose_for:
                remark = f"{tolerance.tightened(*how).remark().removeprefix('TOLERANCE ')} at {shape}"
                file.warn_about("TOLERANCE", remark if self._given else f"is not given, and {remark}")
        return tightenings


def _other_values(value: float, *, is_varied: bool) -> list[float]:
    """A near value, and those at which kernels take short cuts or overflow."""
    if isinstance(value, float):
        others = [0.75 * value or 0.5, 0.0, 1.0, -value or -1.0, 100 * value]
    elif is_varied:  # it may have to agree with the tensors, as a length does
        others = [0, 1]
    else:
        others = [value - 1 if value > 1 else value + 1, 0, 1, -value or -1, 2 * value]
    return [
        other
        for other in dict.fromkeys(others)
        if other != value and (isinstance(other, float) or abs(other) < 1 << 63)
    ]


def _judge(tolerances: tuple[Tolerance, ...], truths: Tensors, results: Tensors) -> Verdict:
    verdicts = (each.judge(found, truth) for each, found, truth in zip(tolerances, results, truths, strict=True))
    return max(verdicts, key=lambda verdict: math.inf if verdict.error is None else verdict.error)
