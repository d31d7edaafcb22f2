"""A *plan* is a function from an op's inputs to its outputs, prepared for one set of sizes, strides and threads.

Whatever depends only on those is worked out when the plan is made, so that each call does as little as possible.
The plans here must run while their device is current, which `Kernel.plan` sees to.
"""

import ctypes
import operator
import struct
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from tuner.variants import faults
from tuner.variants.errors import KernelError, MachineError
from tuner.variants.load.contents import Contents
from tuner.variants.load.cuda_graphs import run_from_graph
from tuner.variants.load.devices import Allocate, Device
from tuner.variants.load.emulated_buffers import checked_run, span, spans_of
from tuner.variants.load.host import Host, as_a_driver, float32_products_are_exact, half_products_work
from tuner.variants.load.shared_library import SharedLibrary, int64_array
from tuner.variants.spec.op import Op
from tuner.variants.spec.signature import Layout, Scalars, Tensors

Plan = Callable[..., Tensors]
# The `acquire` and `release` of what keeps a kernel's calls apart. The first is given False, so that it never waits.
Turn = tuple[Callable[[bool], bool], Callable[[], None]]
TORCH_FAULTS = (torch.AcceleratorError, torch.OutOfMemoryError)
PASSED_ON = (KernelError, MachineError, *TORCH_FAULTS)  # these reach the caller as they are
LARGEST_REUSED_WORKSPACE = 1 << 28  # bytes


class _ThreadWorkspace(threading.local):
    """Each thread reuses one workspace on the CPU, because new memory would cost page faults at every call.

    That is safe because a kernel on the CPU has finished by the time that its call returns.
    """

    memory = torch.empty(0, dtype=torch.uint8, device="cpu")

    def at_least(self, size: int) -> torch.Tensor:
        if self.memory.numel() < size:
            self.memory = torch.empty(size, dtype=torch.uint8, device="cpu")
        return self.memory


_thread_workspace = _ThreadWorkspace()


class Launch(NamedTuple):
    """A call of the C interface for inputs of certain sizes and strides, as plain data.

    A plan that does nothing else has this as its attribute `launch`, and the native cache then repeats it.
    `buffers` holds the addresses of the operands and the outputs, and then each scalar as a double or an int64.
    """

    run: int  # the address of the library's entry
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    order: Sequence[int]  # which input each operand is
    needs_operands: bool  # false if they are views, which start at the inputs' own addresses and so need not be made
    outputs: tuple[Layout, ...]
    zeroed: tuple[int, ...]  # the outputs that must hold zeros
    scalar_types: tuple[str, ...]
    workspace_bytes: int
    threads: int
    gpu: int | None
    # The rest is for a user's kernel.
    mutated: tuple[int, ...]
    alignment: int  # of each input's address. If it is more than 1, no two inputs may overlap either.
    turn: Turn | tuple[None, None] = (None, None)
    on_status: Callable[[int], None] | None = None  # raises the error for a status after which Python must not run it

    @classmethod
    def of(
        cls, library: SharedLibrary, op: Op, device: Device, dims: Sequence[int], inputs: Tensors, threads: int
    ) -> "Launch":
        signature = op.signature
        strides, needs_operands = signature.kernel_strides(*inputs)
        return cls(
            library.run_address,
            tuple(dims),
            tuple(strides),
            signature.operand_order or range(len(inputs)),
            needs_operands,
            signature.outputs(*inputs),
            signature.zeroed,
            signature.scalar_types,
            library.workspace(int64_array(dims), threads),
            threads,
            device.index,
            signature.mutated,
            signature.alignment or 1,
        )


def native_plan(
    shared_library: SharedLibrary, launch: Launch, op: Op, device: Device, inputs: Tensors, allocate: Allocate
) -> Plan:
    """Calls a shared library through the C interface."""
    order, needs_operands, layouts, zeroed, scalar_types, workspace_bytes, threads = launch[3:10]
    dims, strides, count = int64_array(launch.dims), int64_array(launch.strides), len(inputs)
    empty, reorder = device.allocator(allocate), operator.itemgetter(*order) if list(order) != sorted(order) else None
    needs_copies = op.copy_test(inputs) if op.signature.alignment else None
    scalar_formats = "".join("d" if each == "float" else "q" for each in scalar_types)
    pack = struct.Struct(f"{count + len(layouts)}P{scalar_formats}").pack
    run: Callable[..., int] = shared_library.run
    if shared_library.is_emulated:
        spans = spans_of("input", op.signature.operands(*inputs))
        spans |= {f"output {number}": span(*each) for number, each in enumerate(layouts)}
        run = checked_run(shared_library, spans, workspace_bytes)
    address_of, on_host = torch.Tensor.data_ptr, device.kind != "cuda"
    pointer, current_stream = ctypes.c_void_p, device.stream
    host_stream = pointer(current_stream()) if device.kind == "emulator" else None
    reuses_workspace = on_host and allocate is torch.empty_strided and workspace_bytes <= LARGEST_REUSED_WORKSPACE

    def call(*given: Any) -> Tensors:
        given, scalars = given[:count], given[count:]
        if needs_operands or (needs_copies and needs_copies(given)):
            given = op.signature.operands(*given)
        elif reorder:
            given = reorder(given)
        outputs: Tensors = ()
        for size, stride, dtype in layouts:
            outputs += (empty(size, stride, dtype),)
        for index in zeroed:
            outputs[index].zero_()
        address = None
        if workspace_bytes:
            if reuses_workspace:
                workspace = _thread_workspace.at_least(workspace_bytes)
            else:
                # This may be freed while a GPU still uses it. torch gives it only to later work on the same stream.
                workspace = empty((workspace_bytes,), (1,), torch.uint8)
            address = pointer(workspace.data_ptr())
        buffers = pack(*map(address_of, given + outputs), *scalars)
        stream = host_stream if on_host else pointer(current_stream())
        if status := run(buffers, dims, strides, address, stream, threads):
            raise shared_library.launch_error(status)
        return outputs

    return call


def driver_plan(contents: Contents, op: Op, device: Device, inputs: Tensors, allocate: Allocate) -> Plan:
    """Calls a driver, which sees the tensors with the dimensions that the C interface has."""
    driver, torch_device = contents.driver, device.torch_device
    assert driver is not None
    layouts, operand_layouts = op.signature.outputs(*inputs), op.signature.output_operands(*inputs)
    flags, empty, count = op.signature.kernel_flags, device.allocator(allocate), len(inputs)
    # This is decided here and not in the driver, because published rows hold their own copies of that.
    multiplies_halves = str(contents.params.get("engine")).endswith("_f16")
    multiplies_float32 = op.precision.dtype == torch.float32 and not multiplies_halves
    replays = bool(contents.params.get("replay"))

    def work(scalars: Scalars, *tensors: torch.Tensor) -> None:
        host = Host(contents.params, flags, scalars, contents.shared_library, device, empty)
        try:
            as_a_driver(driver, host, *tensors)
        finally:
            host.join()

    def call(*given: Any) -> Tensors:
        if multiplies_halves and not half_products_work():
            return as_a_driver(op.binding.baseline, *given)
        outputs = tuple([empty(*layout) for layout in layouts])
        views = [x.as_strided(layout.size, layout.stride) for x, layout in zip(outputs, operand_layouts, strict=True)]
        try:
            operands, scalars = op.signature.operands(*given[:count]), given[count:]
            # A driver that cannot trust its products calls torch's own routine, which a graph may be unable to hold.
            if replays and (not multiplies_float32 or float32_products_are_exact(torch_device)):
                key = driver, op.precision, *flags.values(), *scalars
                run_from_graph(key, partial(work, scalars), device, operands, views)
            else:
                work(scalars, *operands, *views)
        except PASSED_ON:
            raise
        except (Exception, SystemExit) as error:
            raise wrapped("driver", error) from error
        return outputs

    return call


def wrapped(what: str, error: BaseException) -> KernelError | MachineError:
    return faults.error_for(f"the {what} failed: {type(error).__name__}: {error}")
