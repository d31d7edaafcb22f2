"""Finds the fastest accurate kernel for each shape and device, and serves the winners from one table."""

import importlib
from typing import TYPE_CHECKING

from tuner.runtime.import_hook import after_import as _after_import

if TYPE_CHECKING:
    from tuner.runtime.loading import load_dispatch
    from tuner.store.errors import TableError

__all__ = ["TableError", "load_dispatch"]

_HOMES = {"TableError": "tuner.store.errors", "load_dispatch": "tuner.runtime.loading"}

# An exported program names our operator, and must load after no more than `import tuner`.
_after_import("torch", lambda: importlib.import_module("tuner.runtime.graphs.schema"))


def __getattr__(name: str) -> object:
    """Imports on first use, so that `tuner --help` and build workers do not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
