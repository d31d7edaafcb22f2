"""Calls a torch extension. Its library defines an operator, which is then run as a user's Python function is."""

import contextlib
import ctypes
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tuner.variants.errors import KernelError, NotStarted
from tuner.variants.load.devices import Allocate, Device, Gpu
from tuner.variants.load.emulated_faults import with_line
from tuner.variants.load.shared_library import open_library
from tuner.variants.spec.family import Variant, family_of
from tuner.variants.spec.private_torch import changing_results
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Layout, Signature, Tensors

# torch's functions that make a tensor for a kernel to write.
_FACTORIES = {f"{new}{name}" for new in ("", "new_") for name in ("empty", "empty_strided", "zeros", "ones", "full")}
_FACTORIES |= {"empty_like", "zeros_like", "ones_like", "full_like", "clone"}
_numbers = itertools.count()


class Extension:
    def __init__(self, binary: bytes) -> None:
        self.binary, self.handle = binary, open_library(binary, hashlib.sha256(binary).hexdigest())
        if not hasattr(self.handle, "tuner_register"):
            raise KernelError("the binary does not load: it is no extension")
        space = f"tuner_extension_{next(_numbers)}"  # new each time, because defining an operator twice is fatal
        self.handle.tuner_register(space.encode())
        self.run: Callable[..., list[torch.Tensor] | None] = getattr(torch.ops, space).run.default


@functools.cache
def load_extension(binary: bytes, gpu: int | None) -> Extension:
    """Each GPU gets a copy of its own, as with any library."""
    return Extension(binary)


def extension_function(
    extension: Extension,
    variant: Variant,
    signature: Signature,
    shape: Shape,
    like: Tensors,
    device: Device,
    allocate: Allocate,
) -> Callable[..., Tensors]:
    """Returns a function from the op's inputs, in their declared order, to its outputs."""
    plain, form, layouts = family_of(variant).plain, signature.form, signature.outputs(*like)
    assert plain is not None
    assert form is not None
    dims, scratch = family_of(variant).dims(variant.params, shape), plain.scratch_sizes(variant.params, shape)
    # The operator's arguments are picked from one list: the inputs, the tensors that are made for the call, and dims.
    made: dict[str, tuple[Layout, bool]] = {}  # each with whether it is zeroed
    passed_outputs: dict[int, int] = {}
    for each in plain.arguments:
        if each.origin == "scratch":
            made[each.name] = Layout.contiguous(scratch[each.name], getattr(torch, each.type)), each.zeroed
        elif each.origin == "tensor" and (number := each.position - len(like)) >= 0:
            made[each.name] = layouts[number], number in signature.zeroed
            passed_outputs[number] = len(form.names) + list(made).index(each.name)
    names = [*form.names, *made]
    places = [
        len(names) + each.position if each.origin == "size" else names.index(each.name)
        for each in plain.arguments
        if each.origin not in ("constant", "word")
    ]
    run, torch_device = extension.run, device.torch_device

    def call(*inputs: Any) -> Tensors:
        values = [*inputs]
        for (size, _, dtype), is_zeroed in made.values():
            values.append((torch.zeros if is_zeroed else torch.empty)(size, dtype=dtype, device=torch_device))
        values += dims
        if (outputs := run(*[values[place] for place in places])) is None:
            raise NotStarted("a size or a scalar does not fit its parameter")
        if len(passed_outputs) == len(layouts):
            outputs = []
        for number in sorted(passed_outputs):
            outputs.insert(number, values[passed_outputs[number]])
        return tuple(outputs)

    if allocate is not torch.empty_strided:
        call = _guarded(call, extension, form.names, allocate)
    if device.kind == "emulator":
        return _naming_lines(call, extension)
    return on_default_stream(call, device) if isinstance(device, Gpu) else call


def _guarded(
    call: Callable[..., Tensors], extension: Extension, names: tuple[str, ...], allocate: Allocate
) -> Callable[..., Tensors]:
    """The tensors that the extension makes come from `allocate` too, and the emulator is told where all of them end."""
    watch = getattr(extension.handle, "emulator_watch", None)
    labels: list[bytes] = []  # the emulator keeps their addresses

    def watched(label: str, x: torch.Tensor) -> torch.Tensor:
        if watch and x.numel():
            labels.append(label.encode())
            watch(labels[-1], ctypes.c_void_p(x.data_ptr()), ctypes.c_size_t(x.nbytes))
        return x

    def moved(operator: str, x: object) -> object:
        if operator not in _FACTORIES or type(x) is not torch.Tensor or not (x.numel() and x.is_contiguous()):
            return x
        guarded = allocate(x.shape, x.stride(), dtype=x.dtype, device=x.device)
        return watched(f"{operator}{tuple(x.shape)}", guarded if "empty" in operator else guarded.copy_(x))

    def guarded_call(*inputs: Any) -> Tensors:
        for name, x in zip(names, inputs, strict=True):
            if isinstance(x, torch.Tensor):
                watched(name, x)
        try:
            with changing_results(moved):
                return call(*inputs)
        finally:
            if watch:
                extension.handle.emulator_stop_watching()

    return guarded_call


def _naming_lines(call: Callable[..., Tensors], extension: Extension) -> Callable[..., Tensors]:
    def named(*inputs: Any) -> Tensors:
        try:
            return call(*inputs)
        except RuntimeError as error:
            error.args = (with_line(str(error), extension.handle, extension.binary),)
            raise

    return named


def on_default_stream(call: Callable[..., Tensors], gpu: Gpu) -> Callable[..., Tensors]:
    """A launch may name no stream, between calls of torch's that use the current one. So the two are made the same."""

    def ordered(*inputs: Any) -> Tensors:
        if not gpu.stream():
            return call(*inputs)
        if not gpu.can_capture():
            raise NotStarted("an extension runs on the default stream, whose work no CUDA graph can hold")
        with _visiting_default_stream(gpu) as own:
            outputs = call(*inputs)
        for x in outputs:
            x.record_stream(own)  # or else torch would reuse its memory as soon as the default stream had done with it
        return outputs

    return ordered


@contextlib.contextmanager
def _visiting_default_stream(gpu: Gpu) -> Iterator[Any]:
    own, default = gpu.cuda.current_stream(gpu.index), gpu.cuda.default_stream(gpu.index)
    default.wait_stream(own)
    try:
        with gpu.cuda.stream(default):
            yield own
    finally:
        own.wait_stream(default)
