"""The inputs that a user's op is checked on, and what its reference makes of them."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import torch

from tuner.variants.ops.custom.entries import Entry
from tuner.variants.ops.custom.signature import CustomSignature, Declared
from tuner.variants.ops.custom.tolerance import Pair, Tolerance, automatic_tolerance
from tuner.variants.spec.absent import or_none, stand_in
from tuner.variants.spec.precision import dtype_name
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Scalars, Tensors, as_tuple

FEW_ELEMENTS = 64  # a smaller result says too little about its own scale, so the results of several seeds are pooled
_POOLED_SEEDS = 6


@dataclass(frozen=True)
class Example:
    """Each property has an item for each *result*: the outputs, and then the mutated inputs."""

    declared: CustomSignature
    shape: Shape
    inputs: Tensors
    scalars: Scalars

    @functools.cached_property
    def truths(self) -> Tensors:
        """The reference's results, given its floating tensors in float64."""
        results = _widened(self._results(_widened(self.inputs), "reference, given float64,"))
        if all(x.is_floating_point() and x.isnan().all() for x in results) and sum(x.numel() for x in results) > 1:
            message = f"gives only NaN at {self.shape}: make valid inputs in example()"
            raise self.declared.file["reference"].error(message)
        return results

    @functools.cached_property
    def rounded(self) -> Tensors:
        """The reference's results in the op's own dtype."""
        results = self._results(self.inputs, "reference")
        for each, x in zip(self.declared.results, results, strict=True):
            if x.dtype != each.dtype:
                message = f"returns {each.name} as {dtype_name(x.dtype)}, and OUTPUTS makes it {dtype_name(each.dtype)}"
                raise self.declared.file["reference"].error(message)
        return results

    @functools.cached_property
    def tolerances(self) -> list[Tolerance]:
        declared, pairs = self.declared, zip(self.truths, self.rounded, strict=True)  # both check the reference
        if given := declared.file.tolerance(declared.precision):
            return [Tolerance(each.name, each.dtype, *given) for each in declared.results]
        tolerances = []
        for result, pair in zip(declared.results, pairs, strict=True):
            is_pooled = result.dtype.is_floating_point and pair[0].numel() < FEW_ELEMENTS
            others = _small_results(declared, self.shape, self.inputs[0].device)[result.name] if is_pooled else []
            tolerances.append(automatic_tolerance(declared, result, self.shape, [pair, *others]))
        return tolerances

    def without(self, names: Collection[str]) -> "Example":
        """The same example with these optional tensors absent."""
        pairs = zip(self.declared.inputs, self.inputs, strict=True)
        return replace(self, inputs=tuple(stand_in(x) if each.name in names else x for each, x in pairs))

    def _results(self, inputs: Tensors, name: str) -> Tensors:
        declared, reference, copies = self.declared, self.declared.file["reference"], [x.clone() for x in inputs]
        given = declared.form.in_declared_order([*map(or_none, copies), *self.scalars])
        returned = reference.run(lambda f: f(*given), name)
        outputs = as_tuple(returned) if declared.returned else ()
        _check_sizes(reference, outputs, declared.returned, self.shape)
        for each, before, after in zip(declared.inputs, inputs, copies, strict=True):
            if not each.mutated and not have_same_bytes(before, after):
                raise each.entry.error('is changed by the reference, so give it "mutated": True')
        return tuple(x.detach() for x in (*outputs, *(copies[index] for index in declared.mutated)))


def make_example(declared: CustomSignature, shape: Shape, seed: int, device: torch.device) -> Example:
    example, form = declared.file["example"], declared.form
    if empty := declared.first_empty(shape):
        raise empty.entry.error(f"is {empty.size_at(shape)} at {shape}, which has no elements")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if example.value:
            made = list(as_tuple(example.run(lambda f: f(**shape))))
        else:
            made = [_normal(declared, each, shape) for each in declared.inputs]
        # A row also serves calls that give an optional tensor, so the gate needs one. It leaves them out itself.
        for each, position in zip(declared.inputs, form.tensors, strict=True):
            if each.optional and position < len(made) and made[position] is None:
                if not each.dtype.is_floating_point:
                    raise example.error(f"returns None as {each.name}: give a tensor, which the gate also leaves out")
                made[position] = _normal(declared, each, shape)
    if form.scalars and len(made) != len(form.names):
        raise example.error(f"returns {len(made)} values, and must return {', '.join(form.names)}")
    tensors = [made[position] for position in form.tensors] if form.scalars else made
    _check_sizes(example, tensors, declared.inputs, shape)
    inputs = tuple(_as_input(example, each, x, device) for each, x in zip(declared.inputs, tensors, strict=True))
    scalars = (_as_scalar(example, name, kind, made[form.names.index(name)]) for name, kind in declared.scalars.items())
    return Example(declared, shape, inputs, tuple(scalars))


def _normal(declared: CustomSignature, tensor: Declared, shape: Shape) -> torch.Tensor:
    """A float64 kernel must not get away with reading its inputs as float32."""
    return torch.randn(tensor.size_at(shape), dtype=torch.promote_types(declared.precision.dtype, torch.float32))


@functools.lru_cache(maxsize=16)
def _small_results(declared: CustomSignature, shape: Shape, device: torch.device) -> dict[str, list[Pair]]:
    """The pairs of several seeds, for each result that is small."""
    pooled: dict[str, list[Pair]] = {}
    for example in (make_example(declared, shape, seed, device) for seed in range(_POOLED_SEEDS)):
        for result, truth, rounded in zip(declared.results, example.truths, example.rounded, strict=True):
            if truth.numel() < FEW_ELEMENTS:
                pooled.setdefault(result.name, []).append((truth, rounded))
    return pooled


def _as_input(example: Entry, declared: Declared, x: torch.Tensor, device: torch.device) -> torch.Tensor:
    if x.dtype != declared.dtype and not (x.is_floating_point() and declared.dtype.is_floating_point):
        found = f"returns {declared.name} as {dtype_name(x.dtype)}"
        raise example.error(f"{found}, and INPUTS makes it {dtype_name(declared.dtype)}")
    return x.detach().to(device, declared.dtype, copy=True, memory_format=torch.contiguous_format)


def _as_scalar(example: Entry, name: str, wanted: Any, value: Any) -> Any:
    accepted = {float: Real, int: Integral, bool: bool}[wanted]
    if not issubclass(type(value), accepted) or isinstance(value, bool) != (wanted is bool):
        found = f"a tensor of {dtype_name(value.dtype)}" if torch.is_tensor(value) else type(value).__name__
        raise example.error(f"returns {name} as {found}, and INPUTS makes it {wanted.__name__}")
    if wanted is int and not -(1 << 63) <= int(value) < 1 << 63:
        raise example.error(f"returns {name} as {value}, which does not fit in 64 bits")
    return wanted(value)


def _check_sizes(function: Entry, made: Sequence[object], declared: list[Declared], shape: Shape) -> None:
    found = [tuple(x.shape) if isinstance(x, torch.Tensor) else type(x).__name__ for x in made]
    if found != (wanted := [each.size_at(shape) for each in declared]):
        raise function.error(f"returns {found} at {shape}, and {', '.join(x.name for x in declared)} must be {wanted}")


def _widened(tensors: Tensors) -> Tensors:
    return tuple(x.double() if x.is_floating_point() else x for x in tensors)


def have_same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(one.flatten().view(torch.uint8), other.flatten().view(torch.uint8))
