"""What is asked of the NVIDIA driver directly. Build workers ask too, so this imports no torch."""

import ctypes
import functools
import re

from tuner.variants.errors import MachineError

CudaVersion = tuple[int, int]  # major and minor
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING


def version() -> str:
    """The driver's own version, such as 570.124.06."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    text = ctypes.create_string_buffer(80)
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlSystemGetDriverVersion(text, len(text))
        nvml.nvmlShutdown()
    return text.value.decode() or "unknown"


@functools.cache
def cuda_version() -> CudaVersion | None:
    """The CUDA that the driver implements, or None if there is no driver. Asking does not initialise CUDA.

    The library that answers is the one that a kernel would load, so a forward-compatibility package counts.
    """
    number = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except (OSError, AttributeError):
        return None
    return (number.value // 1000, number.value % 1000 // 10) if status == 0 and number.value else None


def new_stream(index: int) -> int:
    """The handle of a new stream on that GPU, which does not synchronise with the default stream."""
    cuda, device, context, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
    status = (
        cuda.cuDeviceGet(ctypes.byref(device), index)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        or cuda.cuCtxPushCurrent_v2(context)
    )
    if status == 0:
        status = cuda.cuStreamCreate(ctypes.byref(stream), _NON_BLOCKING)
        cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    if status or not stream.value:
        raise MachineError(f"the NVIDIA driver made no stream, with status {status}")
    return stream.value


@functools.lru_cache
def cuda_of(toolchain: str) -> CudaVersion | None:
    """The CUDA in a compiler's version as rows record it, such as "nvcc V13.0.88 with g++ 12.2.0"."""
    found = re.match(r"nvcc V([0-9]{1,3})\.([0-9]{1,3})\b", toolchain)
    return (int(found[1]), int(found[2])) if found else None


def why_too_new(built: CudaVersion | None, driver: CudaVersion | None) -> str | None:
    """Why the driver cannot run what was built with that CUDA. It is None if it can, or if either is not known.

    A driver runs every minor version of its own major one, provided that a binary holds no PTX. Ours hold none.
    """
    if built is None or driver is None or built[0] <= driver[0]:
        return None
    return f"CUDA {built[0]}.{built[1]}, and the NVIDIA driver has only CUDA {driver[0]}.{driver[1]}"
