"""Imports one module as soon as the program has imported another."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def import_after(awaited: str, follower: str) -> None:
    """Imports `follower` now if `awaited` has been imported, and otherwise right after the program imports it."""
    if sys.modules.get(awaited) is not None:
        importlib.import_module(follower)
    else:
        sys.meta_path.insert(0, _Watcher(awaited, follower))


class _Watcher:
    """Lets the other import finders find the awaited module, and makes their loader import the follower next."""

    def __init__(self, awaited: str, follower: str) -> None:
        self._awaited, self._follower = awaited, follower
        self._asking = False  # prevents recursion, since this finder is among those that it asks

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._awaited or self._asking:
            return None
        self._asking = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # the same loader may load every module of a zip archive
                importlib.import_module(self._follower)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
