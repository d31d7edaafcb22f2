"""A shared library behind the C interface of tuner/abi.h."""

import ctypes
import hashlib
import itertools
import os
import re
import struct
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from tuner.variants import faults
from tuner.variants.errors import Declined, KernelError, MachineError
from tuner.variants.load.emulated_faults import with_line

ABI_VERSION = 1
ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5, ctypes.c_int)  # the type of tuner_run
_UNSUPPORTED = -1  # the status kUnsupported
_OLD_DRIVER = 35  # cudaErrorInsufficientDriver
_MALFORMED = re.compile(r"undefined symbol|ELF|file too short")  # how the loader reports a malformed binary
_NOT_EXECUTABLE = re.compile(r"failed to map segment|Permission denied|not permitted")  # and a folder that forbids code
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_loaded: dict[tuple[str, int | None], "SharedLibrary"] = {}  # by digest and GPU
_load_numbers = itertools.count(1)


class SharedLibrary:
    def __init__(self, binary: bytes, digest: str, gpu: int | None) -> None:
        pointer, integer = ctypes.c_void_p, ctypes.c_int
        self._origin, self._is_for_gpu = (binary, digest, gpu), gpu is not None
        self.copies, self.in_use = [self], threading.Lock()  # see isolation.py
        shared_library = self.handle = open_library(binary, digest)
        try:
            if (version := shared_library.tuner_abi_version()) != ABI_VERSION:
                raise KernelError(f"the binary has ABI version {version}, and this package reads {ABI_VERSION}")
            self.supports, self.workspace = shared_library.tuner_supports, shared_library.tuner_workspace
            self.run, self.describe = shared_library.tuner_run, shared_library.tuner_describe
        except AttributeError as error:
            raise KernelError(f"the binary does not load: {error}") from None
        self.run_address = ctypes.cast(self.run, pointer).value or 0
        self.supports.argtypes = [pointer]
        self.workspace.argtypes, self.workspace.restype = [pointer, integer], ctypes.c_int64
        # Setting `run.argtypes` would add half a microsecond to each call. So callers must wrap pointers in c_void_p.
        self.describe.argtypes, self.describe.restype = [integer], ctypes.c_char_p
        self.is_emulated = hasattr(shared_library, "emulator_place_buffers")
        if hasattr(shared_library, "tuner_serve_one_device"):  # see tuner/remembered.h
            shared_library.tuner_serve_one_device()

    def copy(self) -> "SharedLibrary":
        """Loads the binary again, with static variables of its own."""
        return SharedLibrary(*self._origin)

    def launch_error(self, status: int) -> KernelError | MachineError:
        if status == _UNSUPPORTED:
            return Declined("the kernel does not support the call's sizes or scalars")
        message = (self.describe(status) or b"").decode(errors="replace")
        if self._is_for_gpu and status == _OLD_DRIVER:  # a user's template may have words of its own for it
            message = "CUDA driver version is insufficient for CUDA runtime version"
        if self.is_emulated:
            message = with_line(message, self.handle, self._origin[0])
        return faults.error_for(f"the launch failed with status {status}: {message}")

    def raise_own_error(self, status: int) -> None:
        """Raises unless the kernel declined the call or the machine is at fault, in which cases torch stands in."""
        if not isinstance(error := self.launch_error(status), Declined | MachineError):
            raise error


def open_library(binary: bytes, digest: str) -> ctypes.CDLL:
    try:
        return _open(binary, digest)
    except OSError as error:
        message = f"the binary does not load: {error}"
        otherwise = KernelError if _MALFORMED.search(str(error)) else MachineError
        raise faults.machine_fault(message) or otherwise(message) from None


def _open(binary: bytes, digest: str) -> ctypes.CDLL:
    """A file is tried first, because debuggers and profilers cope better with one. The loaded code outlives either."""
    try:
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:  # it is private, so nobody can swap the file
            path = Path(folder) / f"{digest}.so"
            path.write_bytes(binary)
            return ctypes.CDLL(str(path))
    except OSError as from_file:
        if from_file.errno is None and not _NOT_EXECUTABLE.search(str(from_file)):
            raise  # the loader has refused the binary itself
        try:
            return _open_from_memory(binary)
        except OSError as from_memory:
            raise OSError(f"{from_file}, and from memory: {from_memory}") from None


def _open_from_memory(binary: bytes) -> ctypes.CDLL:
    """For a temporary folder that is read-only, full or mounted `noexec`."""
    with file_in_memory() as file:
        file.write(binary)
        file.flush()
        # The loader gives back an earlier library if the path is the same text, and descriptors are reused. So each
        # load spells the path differently, with its own number written in separators.
        separators = "".join("./" if bit == "1" else "/" for bit in f"{next(_load_numbers):b}")
        return ctypes.CDLL(f"/proc/self/fd/{separators}{file.fileno()}")


def file_in_memory() -> BinaryIO:
    # Some builds of Python lack os.memfd_create, although their machine's glibc has the function.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"tuner", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "wb")


def load_shared_library(binary: bytes, gpu: int | None = None) -> SharedLibrary:
    """Each GPU gets a copy of its own, so whatever the library keeps in static variables belongs to one device."""
    key = hashlib.sha256(binary).hexdigest(), gpu
    return _loaded.get(key) or _loaded.setdefault(key, SharedLibrary(binary, *key))


def int64_array(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}q", *values)
