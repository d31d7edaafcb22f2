"""Where torch is installed, and its version. Nothing here imports torch, so that build workers need not."""

import functools
import importlib.util
import runpy
from pathlib import Path

from tuner.variants.errors import MachineError


def torch_folder() -> Path:
    if not ((spec := importlib.util.find_spec("torch")) and spec.origin):
        raise MachineError("torch is not installed here")
    return Path(spec.origin).parent


@functools.cache
def torch_version() -> str:
    """As `torch.__version__`, which names the build too, as in 2.14.0+cu130."""
    return str(runpy.run_path(str(torch_folder() / "version.py"))["__version__"])


def why_other_torch(needed: str | None) -> str | None:
    """torch's C++ interface changes with each release, so an extension runs only on the torch that it was built for."""
    if needed in (None, torch_version()):
        return None
    return f"is an extension for torch {needed}, and this is torch {torch_version()}"
