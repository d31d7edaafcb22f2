"""A variant that is ready to run: a shared library, a driver, an op file's function, or the baseline."""

import contextlib
import copy
import ctypes
import functools
import operator
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tuner.variants import faults
from tuner.variants.errors import InputError, KernelError, MachineError
from tuner.variants.load import archive
from tuner.variants.load.cuda_graphs import replayed
from tuner.variants.load.devices import Device
from tuner.variants.load.host import Allocate, Host, products_are_exact
from tuner.variants.load.op_module import run_text
from tuner.variants.load.shared_library import SharedLibrary, integers, load_library
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Flags, Layout, Tensors, alone_if_one, as_tuple

Plan = Callable[..., Tensors]
LARGEST_KEPT = 1 << 28  # bytes
# What torch's own compiled code allocates with on the host. It takes less than half the time of `empty_strided`.
_empty: Callable[..., torch.Tensor] = vars(torch._C._dynamo.guards)["_empty_strided_cpu"]


class _Kept(threading.local):
    """A thread's workspace on the host. A call there is over when it returns, and new memory would fault."""

    workspace = torch.empty(0, dtype=torch.uint8, device="cpu")

    def of(self, size: int) -> torch.Tensor:
        if self.workspace.numel() < size:
            self.workspace = torch.empty(size, dtype=torch.uint8, device="cpu")
        return self.workspace


_kept = _Kept()


@dataclass(frozen=True, eq=False)
class Code:
    """What a binary holds. With none of the three, it stands for the baseline."""

    library: SharedLibrary | None = None
    driver: Callable[..., None] | None = None  # which may launch the library
    function: Callable[..., Any] | None = None  # of an op file
    params: Mapping[str, Any] = field(default_factory=dict)


@functools.lru_cache(maxsize=64)
def _unpacked(binary: bytes) -> Code:
    entries, members = archive.unpack(binary)
    library = load_library(members[archive.LIBRARY]) if archive.LIBRARY in members else None
    try:
        if archive.DRIVER in members:
            names: dict[str, Any] = {"__name__": "tuner_driver"}
            exec(compile(members[archive.DRIVER], archive.DRIVER, "exec"), names)
            return Code(library, driver=names["run"], params=entries["params"])
        if library or "family" not in entries:
            return Code(library)
        families = run_text(members[archive.OP_FILE].decode(), archive.OP_FILE)["FAMILIES"]
        return Code(function=families[entries["family"]]["function"], params=entries["params"])
    except Exception as error:
        raise faults.failure(f"the archive's Python does not load: {error!r}") from error


@contextlib.contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except (KernelError, MachineError, torch.AcceleratorError, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise faults.failure(f"the {what} failed: {type(error).__name__}: {error}") from error


class Kernel:
    """Call it with the op's inputs to get the op's outputs. With no binary it is the baseline."""

    def __init__(self, op: Op, binary: bytes | None, device: Device) -> None:
        self.op, self.binary, self.device = op, binary, device
        is_archive = archive.kind_of(binary) == "python"
        self.code = _unpacked(binary) if is_archive else Code(None if binary is None else load_library(binary))

    def __call__(self, *inputs: torch.Tensor, **flags: bool) -> Any:
        inputs = tuple(tensor.resolve_neg() for tensor in inputs)
        return alone_if_one(self.with_flags(flags).plan(*inputs)(*inputs))

    def with_flags(self, flags: Flags) -> "Kernel":
        flagged = copy.copy(self)
        flagged.op = self.op.with_flags(flags)
        return flagged

    @property
    def is_baseline(self) -> bool:
        return not (self.code.library or self.code.driver or self.code.function)

    def supports(self, shape: Shape) -> bool:
        return self.code.library is None or bool(self.code.library.supports(integers(shape.sizes)))

    def plan(self, *inputs: torch.Tensor, allocate: Allocate = torch.empty_strided) -> Plan:
        """Does the work that depends only on the inputs' sizes and strides, and on the thread count."""
        op, place = self.op, self.device.place
        shape = op.signature.shape_of(*inputs)
        if stray := [tensor.device for tensor in inputs if tensor.device != place]:
            raise InputError(f"the variant runs on {place} tensors, and an input is on {stray[0]}")
        for tensor, dtype in zip(inputs, op.signature.input_dtypes, strict=True):
            if tensor.dtype != dtype:
                raise InputError(f"the variant takes {dtype}, not {tensor.dtype}")
        if self.is_baseline or 0 in shape.sizes:
            return op.binding.baseline
        if not self.supports(shape):
            raise InputError(f"the variant does not support shape {shape}")
        if self.code.driver:
            return self._driven(self.code.driver, inputs, allocate)
        if self.code.function:
            return self._called(self.code.function, op.signature.outputs(*inputs))
        assert self.code.library is not None
        return self._native(self.code.library, shape, inputs, allocate)

    def _native(self, library: SharedLibrary, shape: Shape, inputs: Tensors, allocate: Allocate) -> Plan:
        op, device, place = self.op, self.device, self.device.place
        operands = op.signature.operands(*inputs)
        reorder = operator.itemgetter(*op.signature.operand_order) if op.signature.operand_order else None
        pairs = zip(operands, reorder(inputs) if reorder else inputs, strict=True)
        copies = any(operand.data_ptr() != tensor.data_ptr() for operand, tensor in pairs)
        copies |= op.signature.checks_alignment
        dims, threads = integers(shape.sizes), device.threads()
        strides = integers(op.signature.strides(*operands) + op.signature.further_strides(*inputs))
        layouts = op.signature.outputs(*inputs)
        scratch = library.workspace(dims, threads)
        pack = struct.Struct(f"{len(inputs) + len(layouts)}P").pack
        run, address_of, on_host = library.run, torch.Tensor.data_ptr, device.kind != "cuda"
        plain = on_host and allocate is torch.empty_strided
        host_stream = ctypes.c_void_p(device.stream()) if device.kind == "emulator" else None
        keeps = plain and scratch <= LARGEST_KEPT

        def call(*given: torch.Tensor) -> Tensors:
            if copies:
                given = op.signature.operands(*given)
            elif reorder:
                given = reorder(given)
            outputs: Tensors = ()
            for size, stride, dtype in layouts:
                outputs += (
                    _empty(size, stride, dtype) if plain else allocate(size, stride, dtype=dtype, device=place),
                )
            address = None
            if scratch:
                # torch's allocator hands this out again only to later work on the same stream.
                workspace = _kept.of(scratch) if keeps else allocate((scratch,), (1,), dtype=torch.uint8, device=place)
                address = ctypes.c_void_p(workspace.data_ptr())
            buffers = pack(*map(address_of, given + outputs))
            if on_host:
                status = run(buffers, dims, strides, address, host_stream, threads)
            else:
                with device.current():
                    status = run(buffers, dims, strides, address, ctypes.c_void_p(device.stream()), threads)
            if status:
                raise library.failure(status)
            return outputs

        return call

    def _driven(self, driver: Callable[..., None], inputs: Tensors, allocate: Allocate) -> Plan:
        """The driver sees the tensors with the dimensions that the C interface has."""
        op, device, code = self.op, self.device, self.code
        layouts, flat = op.signature.outputs(*inputs), op.signature.output_operands(*inputs)
        flags = op.signature.kernel_flags

        def work(*tensors: torch.Tensor) -> None:
            host = Host(code.params, flags, code.library, device, allocate)
            with host._driving():
                driver(host, *tensors)

        def call(*given: torch.Tensor) -> Tensors:
            outputs = tuple(allocate(size, stride, dtype=dtype, device=device.place) for size, stride, dtype in layouts)
            views = [x.as_strided(layout.size, layout.stride) for x, layout in zip(outputs, flat, strict=True)]
            with _blamed("driver"):
                if code.params.get("replay"):
                    replayed(
                        (code.driver, op.precision, *flags.values(), products_are_exact(device.place)),
                        work,
                        device,
                        op.signature.operands(*given),
                        views,
                    )
                else:
                    work(*op.signature.operands(*given), *views)
            return outputs

        return call

    def _called(self, function: Callable[..., Any], layouts: tuple[Layout, ...]) -> Plan:
        op, device, params = self.op, self.device, self.code.params
        wanted = [(layout.size, layout.dtype, device.place) for layout in layouts]

        def call(*given: torch.Tensor) -> Tensors:
            with _blamed("function"), torch.no_grad(), torch._C._DisableAutocast(), device.current():
                outputs = tuple(x.contiguous() for x in as_tuple(function(*op.signature.operands(*given), **params)))
            if (found := [(tuple(x.shape), x.dtype, x.device) for x in outputs]) != wanted:
                raise KernelError(f"the function returned {found}, and the op's outputs are {wanted}")
            return outputs

        return call
