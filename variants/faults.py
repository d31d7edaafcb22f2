"""Decides from the text of an error whether the machine or the kernel is at fault.

Only the text can be relied on, because a fault may be wrapped in any exception, or be read from an old trial log.
"""

import re

from tuner.variants.errors import Declined, KernelError, MachineError

_ADVICE = {
    r"No space left on device|Disk quota exceeded": "free some disk space",
    r"failed to map segment|No usable temporary directory|Cannot create temporary file": (
        "set $TMPDIR to a folder that can be written to and allows execution"
    ),
    r"Read-only file system|Input/output error|open files in system|File too large": "check the disks and ulimit -a",
    r"version `[^']+' not found": "install the system library that it needs, or search again on this machine",
    r"cannot open shared object file": "install the system library that it needs",
    r"virtual memory exhausted|cc1plus: out of memory|Killed signal terminated": "free some memory",
    r"driver version is insufficient|compiled with an unsupported toolchain|requires a newer CUDA driver"
    r"|not supported in the installed CUDA driver|device kernel image is invalid": (
        "update NVIDIA's driver, or name an older nvcc in $CUDACXX"
    ),
    r"no kernel image is available": "use code that was built for this GPU",
    r"no CUDA-capable device|device.* is.* busy or unavailable|uncorrectable ECC|system not yet initialized"
    r"|unsupported display driver|forward compatibility was attempted|CUDA driver is a stub": (
        "see what nvidia-smi says"
    ),
}
_NO_MEMORY = re.compile(r"out of memory|(can't|cannot|unable to) allocate|MemoryError|bad_alloc|_ALLOC_FAILED", re.I)
_TRITON_REFUSES = re.compile(r"\b(OutOfResources|PTXASError|CompileTimeAssertionFailure|CompilationError): ")
_ASKED = re.compile(r"to allocate ([0-9]+\.?[0-9]*) (bytes|[KMGTPE]iB)")
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def machine_fault(message: str) -> MachineError | None:
    """Returns a MachineError with advice if no kernel could have caused this message, and otherwise None."""
    for words, advice in _ADVICE.items():
        if re.search(words, message):
            return MachineError(f"{message}; {advice}")
    return None


def error_for(message: str) -> KernelError | MachineError:
    return machine_fault(message) or (Declined if does_not_compile(message) else KernelError)(message)


def does_not_compile(message: str) -> bool:
    """Whether Triton refused a kernel before launching it. That is routine for a config, and harms no process."""
    return bool(_TRITON_REFUSES.search(message))


def lacks_memory(message: str) -> bool:
    """Whether an allocation failed. The kernel or the machine may be at fault, depending on the size."""
    return bool(_NO_MEMORY.search(message))


def bytes_asked(message: str) -> float:
    """The size of the allocation that failed, as torch and NumPy report it, or else 0."""
    found = _ASKED.search(message)
    return float(found[1]) * 1024.0 ** _UNITS.index(found[2]) if found else 0
