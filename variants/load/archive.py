"""The binary of a `python` row: a zip of Python source, a manifest, and perhaps a shared library.

Published tables hold these, so a change to the members or to `Host` needs a new version number.
"""

import contextlib
import functools
import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

from tuner.variants.errors import KernelError

VERSION = 1
MANIFEST, DRIVER, OP_FILE, SHARED_LIBRARY = "manifest.json", "driver.py", "op.py", "kernel.so"
TORCH = "torch"  # a key of the manifest of an extension: see `needed_torch`
MODULES = "modules/"  # the folder of an op file's local modules
_LARGEST = 1 << 28  # bytes, unpacked


def kind_of(binary: bytes | None) -> str:
    """The `kind` of a row with this binary: no binary, an archive, or a bare shared library."""
    if binary is None:
        return "builtin"
    return "python" if binary.startswith(b"PK") else "native"


def has_op_file(binary: bytes | None) -> bool:
    """Whether the binary belongs to a user's op. Only its list of members is read."""
    return OP_FILE in _members(binary)


def has_shared_library(binary: bytes | None) -> bool:
    return kind_of(binary) == "native" or SHARED_LIBRARY in _members(binary)


@functools.lru_cache(maxsize=256)
def needed_torch(binary: bytes | None) -> str | None:
    """The version of torch that an extension is linked to. Any other shared library has the C interface instead."""
    with contextlib.suppress(KernelError):  # loading it will say what is wrong
        return unpack(binary)[0].get(TORCH) if binary and SHARED_LIBRARY in _members(binary) else None
    return None


def _members(binary: bytes | None) -> list[str]:
    try:
        return zipfile.ZipFile(io.BytesIO(binary)).namelist() if binary and kind_of(binary) == "python" else []
    except zipfile.BadZipFile:
        return []


def manifest(**entries: object) -> str:
    return json.dumps({"version": VERSION, **entries}, sort_keys=True)


def pack(texts: Mapping[str, str], shared_library: bytes | None) -> bytes:
    """Makes an archive. The same members always give the same bytes."""
    members = {name: text.encode() for name, text in texts.items()}
    if shared_library:
        members[SHARED_LIBRARY] = shared_library
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in sorted(members):
            archive.writestr(zipfile.ZipInfo(name), members[name])
    return buffer.getvalue()


def unpack(binary: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns the manifest and every member. Nothing is written to disk."""
    try:
        with zipfile.ZipFile(io.BytesIO(binary)) as archive:
            if sum(each.file_size for each in archive.infolist()) > _LARGEST:
                raise ValueError(f"it holds more than the limit of {_LARGEST >> 20} MiB")
            members = {name: archive.read(name) for name in archive.namelist()}
        entries = json.loads(members[MANIFEST])
        version = entries["version"]
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise KernelError(f"the archive does not open: {error}") from None
    if version != VERSION:
        raise KernelError(f"the archive has version {version}, and this package reads {VERSION}")
    return entries, members
