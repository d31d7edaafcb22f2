"""Opens a variant's binary, which is a shared library or an archive, and loads the code in it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.variants import faults
from tuner.variants.errors import KernelError
from tuner.variants.load import archive
from tuner.variants.load.autotuned import Pinned
from tuner.variants.load.extensions import Extension, load_extension
from tuner.variants.load.op_module import OpSource, run_source
from tuner.variants.load.shared_library import SharedLibrary, load_shared_library
from tuner.variants.load.torch_install import why_other_torch


@dataclass(frozen=True, eq=False)
class Contents:
    """The code that a binary holds. A binary with no shared library, driver or function stands for the baseline."""

    shared_library: SharedLibrary | None = None
    driver: Callable[..., None] | None = None  # it may launch the shared library
    function: Callable[..., Any] | None = None  # the function of a family in a user's op file
    params: Mapping[str, Any] = field(default_factory=dict)  # the variant's parameters, for the driver or the function
    pinned: Pinned | None = None  # the config of an autotuned Triton kernel that the function launches
    extension: Extension | None = None  # then the function is its operator, which takes the family's `arguments`


def contents_of(binary: bytes | None, gpu: int | None) -> Contents:
    """`gpu` is the index of the GPU that is to run the code, if one is."""
    if binary is None:
        return Contents()
    if archive.kind_of(binary) == "python":
        return _contents_of_archive(binary, gpu)
    return Contents(load_shared_library(binary, gpu))


@functools.lru_cache(maxsize=64)
def _contents_of_archive(binary: bytes, gpu: int | None) -> Contents:
    manifest, members = archive.unpack(binary)
    if needed := archive.needed_torch(binary):
        if reason := why_other_torch(needed):
            raise KernelError(f"the binary {reason}")
        extension = load_extension(members[archive.SHARED_LIBRARY], gpu)
        return Contents(function=extension.run, extension=extension)
    shared_library = None
    if archive.SHARED_LIBRARY in members:
        shared_library = load_shared_library(members[archive.SHARED_LIBRARY], gpu)
    try:
        if archive.DRIVER in members:
            names: dict[str, Any] = {"__name__": "tuner_driver"}
            exec(compile(members[archive.DRIVER], archive.DRIVER, "exec"), names)
            return Contents(shared_library, driver=names["run"], params=manifest["params"])
        if shared_library or "family" not in manifest:
            return Contents(shared_library)
        source, family = OpSource.in_archive(members), manifest["family"]
        entries = run_source(source, archive.OP_FILE)["FAMILIES"][family]
        if "autotuned" in entries:
            pinned = Pinned(source, family, manifest["params"])
            return Contents(function=pinned.launcher, pinned=pinned)
        return Contents(function=entries["function"], params=manifest["params"])
    except Exception as error:
        raise faults.error_for(f"the archive's Python does not load: {error!r}") from error
