"""Makes the inputs that a user's op is checked on, and runs its reference on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch

from tuner.variants.ops.custom.binding import CustomBinding
from tuner.variants.ops.custom.declarations import Declarations, DeclaredTensor
from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.spec.precision import dtype_name
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Scalars, Tensors, as_tuple


@dataclass(frozen=True)
class Example:
    shape: Shape
    inputs: Tensors
    scalars: Scalars


class Examples:
    """Its methods return *results*: the outputs, and then the mutated inputs."""

    def __init__(self, file: OpFile, declared: Declarations, binding: CustomBinding, dtype: torch.dtype) -> None:
        self._file, self._declared, self._binding, self._dtype = file, declared, binding, dtype
        self._example = file.function_of_axes("example")

    def make(self, shape: Shape, seed: int, device: torch.device) -> Example:
        file, declared, form = self._file, self._declared, self._declared.form
        if empty := declared.first_empty(shape):
            table = "INPUTS" if empty in declared.inputs else "OUTPUTS"
            raise file.error_about(table, f"is {empty.size_at(shape)} at {shape}, which has no elements", empty.name)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if example := self._example:
                made = as_tuple(file.run_user_code("example", lambda: example(**shape)))
            else:  # a float64 kernel must not get away with reading its inputs as float32
                drawn = torch.promote_types(self._dtype, torch.float32)
                made = tuple(torch.randn(each.size_at(shape), dtype=drawn) for each in declared.inputs)
        if form.scalars and len(made) != len(form.names):
            raise file.error_about("example", f"returns {len(made)} values, and must return {', '.join(form.names)}")
        tensors = [made[position] for position in form.tensors] if form.scalars else made
        self._check_sizes("example", tensors, declared.inputs, shape)
        inputs = tuple(self._as_input(each, x, device) for each, x in zip(declared.inputs, tensors, strict=True))
        return Example(shape, inputs, tuple(self._as_scalar(form.names[at], made[at]) for at in form.scalars))

    def truth(self, example: Example) -> Tensors:
        """The reference's results, given its floating tensors in float64."""
        results = _widened(self._results("reference, given float64,", example, _widened(example.inputs)))
        if all(x.is_floating_point() and x.isnan().all() for x in results) and sum(x.numel() for x in results) > 1:
            advice = "make valid inputs in example()"
            raise self._file.error_about("reference", f"gives only NaN at {example.shape}: {advice}")
        return results

    def rounded(self, example: Example) -> Tensors:
        """The reference's results in the op's own dtype."""
        results = self._results("reference", example, example.inputs)
        for declared, x in zip(self._declared.results, results, strict=True):
            if x.dtype != (wanted := declared.dtype(self._dtype)):
                found = f"returns {declared.name} as {dtype_name(x.dtype)}"
                raise self._file.error_about("reference", f"{found}, and OUTPUTS makes it {dtype_name(wanted)}")
        return results

    def _results(self, name: str, example: Example, inputs: Tensors) -> Tensors:
        file, declared = self._file, self._declared
        copies = [x.clone() for x in inputs]
        outputs = file.run_user_code(name, lambda: self._binding.reference(*copies, *example.scalars))
        self._check_sizes("reference", outputs, declared.outputs, example.shape)
        for each, before, after in zip(declared.inputs, inputs, copies, strict=True):
            if not each.mutated and not have_same_bytes(before, after):
                raise file.error_about("INPUTS", 'is changed by the reference, so give it "mutated": True', each.name)
        return tuple(x.detach() for x in (*outputs, *(copies[index] for index in declared.form.mutated)))

    def _as_input(self, declared: DeclaredTensor, x: torch.Tensor, device: torch.device) -> torch.Tensor:
        dtype = declared.dtype(self._dtype)
        if x.dtype != dtype and not (x.is_floating_point() and dtype.is_floating_point):
            found = f"returns {declared.name} as {dtype_name(x.dtype)}"
            raise self._file.error_about("example", f"{found}, and INPUTS makes it {dtype_name(dtype)}")
        return x.detach().to(device, dtype, copy=True, memory_format=torch.contiguous_format)

    def _as_scalar(self, name: str, value: Any) -> float | int | bool:
        wanted: Any = self._declared.scalars[name]
        accepted = {float: Real, int: Integral, bool: bool}[wanted]
        if not isinstance(value, accepted) or isinstance(value, bool) != (wanted is bool):
            found = f"a tensor of {dtype_name(value.dtype)}" if torch.is_tensor(value) else type(value).__name__
            raise self._file.error_about("example", f"returns {name} as {found}, and INPUTS makes it {wanted.__name__}")
        scalar: float | int | bool = wanted(value)
        if wanted is int and not -(1 << 63) <= scalar < 1 << 63:
            raise self._file.error_about("example", f"returns {name} as {value}, which does not fit in 64 bits")
        return scalar

    def _check_sizes(self, name: str, made: Sequence[object], declared: list[DeclaredTensor], shape: Shape) -> None:
        found = [tuple(x.shape) if isinstance(x, torch.Tensor) else type(x).__name__ for x in made]
        if found != (wanted := [each.size_at(shape) for each in declared]):
            names = ", ".join(each.name for each in declared)
            raise self._file.error_about(name, f"returns {found} at {shape}, and {names} must be {wanted}")


def _widened(tensors: Tensors) -> Tensors:
    return tuple(x.double() if x.is_floating_point() else x for x in tensors)


def have_same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(one.flatten().view(torch.uint8), other.flatten().view(torch.uint8))
