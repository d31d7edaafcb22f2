"""The gate of a user's op: its reference, run in float64, judges each kernel on the file's example inputs."""

import functools
import math
import warnings
from collections.abc import Iterator

import torch

from tuner.variants.errors import OpFileWarning
from tuner.variants.ops.custom.binding import CustomBinding
from tuner.variants.ops.custom.op_file import PRECISION, Dimensions, OpFile
from tuner.variants.ops.custom.signature import CustomSignature, size_at
from tuner.variants.ops.custom.tolerance import FIXED, ZEROS, Tolerance, trivial_errors
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case, Gate, Verdict
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors, as_tuple

EXTRA_SEEDS = 3  # how many further inputs a finalist must pass
_LARGEST_DRY_RUN_BYTES = 1 << 24
_ROUND_SIZE, _RAGGED_SIZES = 64, (37, 19, 11, 7, 5, 3, 2, 13)


class CustomGate(Gate):
    def __init__(self, file: OpFile, signature: CustomSignature, binding: CustomBinding, costs: Costs) -> None:
        self._file, self._signature, self._binding, self._costs = file, signature, binding, costs
        self._inputs, self._outputs = signature.declared_inputs, signature.declared_outputs
        self._declared = tuple(Tolerance(name, *file.tolerance) for name in self._outputs)
        self._tolerances: dict[Shape, tuple[Tolerance, ...]] = {}
        self._example = file.function_of_axes("example")
        count = len(signature.axes)
        round_shape, ragged_shape = (
            "x".join(map(str, each)) for each in ([_ROUND_SIZE] * count, _RAGGED_SIZES[:count])
        )
        # With more than three axes, the round shape would be too large.
        self.check_shapes = (round_shape, ragged_shape) if count <= 3 else (ragged_shape,)

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        return self._case("the timing input", shape, seed, device)

    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        return (self._case(f"the input of seed {seed}", shape, seed, device) for seed in range(1, EXTRA_SEEDS + 1))

    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        shape = self._signature.shape_of(*inputs)
        return _judge(self._tolerances_at(shape, inputs[0].device), self._exact(inputs, shape), outputs).error or 0.0

    def dry_run(self, shape: Shape) -> None:
        """Makes the timing case if it is small. That is quick, and it reveals most mistakes in an op file."""
        self._costs.flops(shape)
        if self._costs.traffic(shape) <= _LARGEST_DRY_RUN_BYTES:
            self.timing_case(shape, "strict", torch.device("cpu"))

    def _example_inputs(self, shape: Shape, seed: int, device: torch.device) -> Tensors:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if example := self._example:
                made = self._file.run_user_code("example", lambda: example(**shape))
            else:
                made = [torch.randn(size_at(each, shape)) for each in self._inputs.values()]
        made = self._check_sizes("example", made, self._inputs, shape)
        for name, x in zip(self._inputs, made, strict=True):
            if x.dtype != PRECISION.dtype:
                self._warn(
                    "example",
                    f"returns {name} as {x.dtype}, and it is cast to {PRECISION}: every kernel gets it as {PRECISION}, "
                    f"and a call that passes {x.dtype} goes to the reference",
                )
        return tuple(x.detach().to(device, PRECISION.dtype).contiguous() for x in made)

    def _exact(self, inputs: Tensors, shape: Shape) -> Tensors:
        results = self._file.run_user_code(
            "reference, given float64,", lambda: self._binding.reference(*(x.double() for x in inputs))
        )
        results = self._check_sizes("reference", results, self._outputs, shape)
        for name, x in zip(self._outputs, results, strict=True):
            if not x.is_floating_point():
                self._warn("reference", f"returns {name} as {x.dtype}, and every kernel must return it as {PRECISION}")
            if bool(x.isnan().any()):
                raise self._file.error_about(
                    "reference", f"gives NaN at {shape}: define example() to make valid inputs"
                )
        return tuple(x.detach().double() for x in results)

    def _warn(self, name: str, message: str) -> None:
        warnings.warn(str(self._file.error_about(name, message)), OpFileWarning, stacklevel=1)

    def _check_sizes(self, name: str, results: object, declared: dict[str, Dimensions], shape: Shape) -> Tensors:
        results = as_tuple(results)
        found = [tuple(x.shape) if isinstance(x, torch.Tensor) else type(x).__name__ for x in results]
        if found != (wanted := [size_at(each, shape) for each in declared.values()]):
            raise self._file.error_about(
                name, f"returns {found} at {shape}, and {', '.join(declared)} must be {wanted}"
            )
        return results

    def _case(self, name: str, shape: Shape, seed: int, device: torch.device) -> Case:
        inputs = self._example_inputs(shape, seed, device)
        judge = functools.partial(_judge, self._tolerances_at(shape, device), self._exact(inputs, shape))
        return Case(name, inputs, judge)

    def _tolerances_at(self, shape: Shape, device: torch.device) -> tuple[Tolerance, ...]:
        """Each output's tolerance. It is TOLERANCE, tightened if that would pass a trivial answer such as zeros."""
        if shape not in self._tolerances:
            made = (self._example_inputs(shape, seed, device) for seed in range(EXTRA_SEEDS + 1))
            trivial = trivial_errors(self._declared, self._inputs, ((each, self._exact(each, shape)) for each in made))
            loose = any(error <= 1 for errors in trivial for error in errors.values())
            self._tolerances[shape] = self._tightened(shape, device, trivial) if loose else self._declared
        return self._tolerances[shape]

    def _tightened(self, shape: Shape, device: torch.device, trivial: list[dict[str, float]]) -> tuple[Tolerance, ...]:
        inputs = self._example_inputs(shape, 0, device)
        exact, rounded = (
            self._exact(inputs, shape),
            self._file.run_user_code("reference", lambda: self._binding.baseline(*inputs)),
        )
        least = list(map(Tolerance.least_scale, self._declared, rounded, exact))
        for what in (ZEROS, FIXED):
            if all(errors.get(what, math.inf) <= min(scale, 1) for errors, scale in zip(trivial, least, strict=True)):
                raise self._file.error_about(
                    "reference",
                    f"gives {what} for every input at {shape}, to within rounding, so no TOLERANCE could tell a right "
                    "kernel from a wrong one: define example() to make inputs that matter",
                )
        tolerances = tuple(map(Tolerance.tightened, self._declared, trivial, least))
        for each in tolerances:
            if each.too_loose_for:
                self._warn("TOLERANCE", f"{each.remark().removeprefix('TOLERANCE ')} at {shape}")
        return tolerances


def _judge(tolerances: tuple[Tolerance, ...], exact: Tensors, outputs: Tensors) -> Verdict:
    verdicts = (each.judge(found, truth) for each, found, truth in zip(tolerances, outputs, exact, strict=True))
    return max(verdicts, key=lambda verdict: math.inf if verdict.error is None else verdict.error)
