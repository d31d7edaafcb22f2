"""Calls a function as soon as the program has imported a module.

Every Python under `tuner run` loads this file by its path, and may be old or lack our package. So it uses only old
syntax and the modules that Python has loaded anyway.
"""

import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Watcher:
    """An import finder that finds nothing itself, but sees the end of each import that matters."""

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Callable[[], object]]] = []
        self._asking: set[str] = set()  # prevents recursion, since this finder is among those that it asks
        self._unfinished = 0  # the watched imports that have begun and not ended

    def after_import(self, name: str, function: "Callable[[], object]") -> None:
        """The function runs once, and at once if it can.

        One of our own modules may be what imports `name`, and the function then waits until that one is whole too.
        """
        self._waiting.append((name, function))
        self._call_those_due()
        if self._waiting and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        is_ours = name.split(".")[0] == "tuner"
        if name in self._asking or not any(is_ours or name == awaited for awaited, _ in self._waiting):
            return None
        self._asking.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, type):
            spec.loader.exec_module = self._watched(spec.loader.exec_module)
        return spec

    def _watched(self, execute: "Callable[[object], None]") -> "Callable[[object], None]":
        def exec_module(module: object) -> None:
            self._unfinished += 1
            try:
                execute(module)
            finally:
                self._unfinished -= 1
            self._call_those_due()

        return exec_module

    def _call_those_due(self) -> None:
        for name, function in list(self._waiting):
            if not self._unfinished and sys.modules.get(name) is not None:
                try:
                    self._waiting.remove((name, function))
                except ValueError:  # another thread has taken it, or an import in an earlier function has
                    continue
                function()


after_import = _Watcher().after_import
