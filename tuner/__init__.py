"""Finds the fastest accurate kernel for each shape and device, and serves the winners from one table."""

import importlib
from typing import TYPE_CHECKING

from tuner.program.startup.sitecustomize import join_late as _join_late
from tuner.runtime.import_hook import import_after as _import_after

if TYPE_CHECKING:
    from tuner.runtime.loading import load_dispatch
    from tuner.store.errors import TableError

__all__ = ["TableError", "load_dispatch"]

_HOMES = {"TableError": "tuner.store.errors", "load_dispatch": "tuner.runtime.loading"}

# An exported program names our operator, and must load after no more than `import tuner`.
_import_after("torch", "tuner.runtime.operators.schema")
_join_late()  # torch would do so too, but perhaps halfway through a module of ours, or in one of our commands


def __getattr__(name: str) -> object:
    """Imports on first use, so that `tuner --help` and build workers do not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
