"""Finds the line of a user's source at which a kernel on the emulator stopped."""

import contextlib
import ctypes
import re
import subprocess
import tempfile

_OWN_LINE = re.compile(r"^(?:.*?/building/[^/]+/[^/]+/)(?:\./)*source/(.+:[1-9][0-9]*)", re.MULTILINE)


def with_line(message: str, library: ctypes.CDLL, binary: bytes) -> str:
    """Adds the line to the message of this thread's last launch, if that was stopped inside the user's code."""
    if not hasattr(library, "emulator_take_trace"):
        return message
    trace = (ctypes.c_uint32 * 16)()  # emulator::Trace
    library.emulator_take_trace(trace)
    if not (calls := [f"{offset:x}" for offset in trace[1 : 1 + trace[0]]]):
        return message
    with contextlib.suppress(OSError), tempfile.NamedTemporaryFile(prefix="tuner-") as file:
        file.write(binary)
        file.flush()
        command = ["addr2line", "--inlines", "--exe", file.name, *calls]  # it comes with the linker
        if found := _OWN_LINE.search(subprocess.run(command, capture_output=True, text=True, errors="replace").stdout):
            return f"{message}, at {found[1]}"
    return message
