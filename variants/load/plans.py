"""A *plan* is a function from an op's inputs to its outputs, prepared for one set of sizes, strides and threads.

Whatever depends only on those is worked out when the plan is made, so that each call does as little as possible.
"""

import contextlib
import ctypes
import operator
import struct
import threading
from collections.abc import Callable, Iterator

import torch

from tuner.variants import faults
from tuner.variants.errors import KernelError, MachineError
from tuner.variants.load.contents import Contents
from tuner.variants.load.cuda_graphs import run_from_graph
from tuner.variants.load.devices import Device
from tuner.variants.load.host import Allocate, Host, float32_products_are_exact
from tuner.variants.load.shared_library import int64_array
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors, as_tuple

Plan = Callable[..., Tensors]
_LARGEST_REUSED_WORKSPACE = 1 << 28  # bytes
# torch's own compiled code allocates on the CPU with this. It takes less than half the time of `empty_strided`.
_empty_on_cpu: Callable[..., torch.Tensor] = vars(torch._C._dynamo.guards)["_empty_strided_cpu"]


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


def native_plan(contents: Contents, op: Op, device: Device, shape: Shape, inputs: Tensors, allocate: Allocate) -> Plan:
    """Calls a shared library through the C interface."""
    shared_library, torch_device = contents.shared_library, device.torch_device
    assert shared_library is not None
    operands = op.signature.operands(*inputs)
    reorder = operator.itemgetter(*op.signature.operand_order) if op.signature.operand_order else None
    pairs = zip(operands, reorder(inputs) if reorder else inputs, strict=True)
    # Operands that are views start at the inputs' own addresses, so a call need not make them.
    needs_operands = any(operand.data_ptr() != tensor.data_ptr() for operand, tensor in pairs)
    needs_operands |= op.signature.checks_alignment
    dims, threads = int64_array(shape.sizes), device.threads()
    strides = int64_array(op.signature.strides(*operands) + op.signature.further_strides(*inputs))
    layouts = op.signature.outputs(*inputs)
    workspace_bytes = shared_library.workspace(dims, threads)
    pack = struct.Struct(f"{len(inputs) + len(layouts)}P").pack
    run, address_of, on_host = shared_library.run, torch.Tensor.data_ptr, device.kind != "cuda"
    allocates_directly = on_host and allocate is torch.empty_strided
    host_stream = ctypes.c_void_p(device.stream()) if device.kind == "emulator" else None
    reuses_workspace = allocates_directly and workspace_bytes <= _LARGEST_REUSED_WORKSPACE

    def call(*given: torch.Tensor) -> Tensors:
        if needs_operands:
            given = op.signature.operands(*given)
        elif reorder:
            given = reorder(given)
        outputs: Tensors = ()
        for size, stride, dtype in layouts:
            if allocates_directly:
                outputs += (_empty_on_cpu(size, stride, dtype),)
            else:
                outputs += (allocate(size, stride, dtype=dtype, device=torch_device),)
        address = None
        if workspace_bytes:
            if reuses_workspace:
                workspace = _thread_workspace.at_least(workspace_bytes)
            else:
                # This may be freed while a GPU still uses it. torch gives it only to later work on the same stream.
                workspace = allocate((workspace_bytes,), (1,), dtype=torch.uint8, device=torch_device)
            address = ctypes.c_void_p(workspace.data_ptr())
        buffers = pack(*map(address_of, given + outputs))
        if on_host:
            status = run(buffers, dims, strides, address, host_stream, threads)
        else:
            with device.current():
                status = run(buffers, dims, strides, address, ctypes.c_void_p(device.stream()), threads)
        if status:
            raise shared_library.launch_error(status)
        return outputs

    return call


def driver_plan(contents: Contents, op: Op, device: Device, inputs: Tensors, allocate: Allocate) -> Plan:
    """Calls a driver, which sees the tensors with the dimensions that the C interface has."""
    driver, torch_device = contents.driver, device.torch_device
    assert driver is not None
    layouts, operand_layouts = op.signature.outputs(*inputs), op.signature.output_operands(*inputs)
    flags = op.signature.kernel_flags

    def work(*tensors: torch.Tensor) -> None:
        host = Host(contents.params, flags, contents.shared_library, device, allocate)
        with host._running_driver():
            driver(host, *tensors)

    def call(*given: torch.Tensor) -> Tensors:
        outputs = tuple(allocate(size, stride, dtype=dtype, device=torch_device) for size, stride, dtype in layouts)
        views = [x.as_strided(layout.size, layout.stride) for x, layout in zip(outputs, operand_layouts, strict=True)]
        with _wrapping_errors_of("driver"):
            operands = op.signature.operands(*given)
            if contents.params.get("replay"):
                key = (driver, op.precision, *flags.values(), float32_products_are_exact(torch_device))
                run_from_graph(key, work, device, operands, views)
            else:
                work(*operands, *views)
        return outputs

    return call


def function_plan(contents: Contents, op: Op, device: Device, inputs: Tensors) -> Plan:
    """Calls a function from a user's op file, and checks the sizes, dtypes and devices of what it returns."""
    function, params = contents.function, contents.params
    assert function is not None
    wanted = [(layout.size, layout.dtype, device.torch_device) for layout in op.signature.outputs(*inputs)]

    def call(*given: torch.Tensor) -> Tensors:
        with _wrapping_errors_of("function"), torch.no_grad(), torch._C._DisableAutocast(), device.current():
            outputs = tuple(x.contiguous() for x in as_tuple(function(*op.signature.operands(*given), **params)))
        if (found := [(tuple(x.shape), x.dtype, x.device) for x in outputs]) != wanted:
            raise KernelError(f"the function returned {found}, and the op's outputs are {wanted}")
        return outputs

    return call


@contextlib.contextmanager
def _wrapping_errors_of(what: str) -> Iterator[None]:
    """Raises an exception from a variant's Python again as a KernelError or a MachineError."""
    try:
        yield
    except (KernelError, MachineError, torch.AcceleratorError, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise faults.error_for(f"the {what} failed: {type(error).__name__}: {error}") from error
