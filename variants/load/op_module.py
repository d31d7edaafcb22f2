"""Runs a user's op file, and the *local modules* that it imports from its own folder, from their text alone.

Local modules are imported under a package name of our own. They therefore neither hide nor share state with modules of
the same name in the program, or in another op.
"""

import builtins
import functools
import hashlib
import importlib.abc
import importlib.machinery
import itertools
import linecache
import sys
import traceback
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tuner.variants.errors import InputError
from tuner.variants.load import archive
from tuner.variants.load.operator_library import OperatorLibrary

PREFIX = "tuner_op_"  # of the name of every module that is made here
_run_numbers = itertools.count()


@dataclass(frozen=True)
class OpSource:
    text: str
    modules: tuple[tuple[str, str], ...] = ()  # the path of each local module from the op file's folder, and its text

    @classmethod
    def in_archive(cls, members: Mapping[str, bytes]) -> Self:
        names = sorted(name for name in members if name.startswith(archive.MODULES))
        modules = tuple((name.removeprefix(archive.MODULES), members[name].decode()) for name in names)
        return cls(members[archive.OP_FILE].decode(), modules)

    @property
    def members(self) -> dict[str, str]:
        """The files that an archive holds it in."""
        return {archive.OP_FILE: self.text} | {archive.MODULES + path: text for path, text in self.modules}

    @functools.cached_property
    def local_names(self) -> frozenset[str]:
        """The top-level names under which the local modules are imported."""
        return frozenset(path.partition("/")[0].removesuffix(".py") for path, _ in self.modules)

    def file_name(self, module_path: str = "") -> str:
        """What tracebacks and `inspect` call the op file, or one of its modules."""
        stem = PREFIX + hashlib.sha256(repr(self).encode()).hexdigest()[:16]
        return f"{stem}/{module_path}" if module_path else f"{stem}.py"


class Run(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """One execution of an op file, with its own copy of each local module."""

    def __init__(self, source: OpSource, path: str) -> None:
        """`path` is for messages."""
        self._source, self._texts = source, dict(source.modules)
        self._library = OperatorLibrary(source.text, self._texts, path)
        name = f"{PREFIX}{next(_run_numbers)}"
        self._package = f"{name}_modules"
        self.modules: list[types.ModuleType] = []  # the op file, and then each local module that has been imported
        op_file = sys.modules[name] = types.ModuleType(name)
        if source.modules:
            sys.meta_path.insert(0, self)
        try:
            self._execute(op_file, source.text, source.file_name())
            self._library.require_unchanged()
        except (Exception, SystemExit) as error:
            raise located_error(path, error) from error
        self.names: Mapping[str, Any] = vars(op_file)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, inside = fullname.partition(".")
        if package != self._package:
            return None
        stem = inside.replace(".", "/")
        if not stem or any(each.startswith(f"{stem}/") for each in self._texts):
            return importlib.machinery.ModuleSpec(fullname, self, origin=f"{stem}/__init__.py", is_package=True)
        if f"{stem}.py" in self._texts:
            return importlib.machinery.ModuleSpec(fullname, self, origin=f"{stem}.py")
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        path = str(module.__spec__ and module.__spec__.origin)
        self._execute(module, self._texts.get(path, ""), self._source.file_name(path))

    def _execute(self, module: types.ModuleType, text: str, file_name: str) -> None:
        """Workers and serving programs have no file, so the text goes into `linecache`, where Triton finds it."""
        module.__file__ = file_name
        linecache.cache[file_name] = (len(text), None, text.splitlines(keepends=True), file_name)
        if self._texts:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        self.modules.append(module)
        exec(compile(text, file_name, "exec", dont_inherit=True), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> object:
        top_name = name.partition(".")[0]
        if level or top_name not in self._source.local_names - self._library.names:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top_name}"]


@functools.lru_cache(maxsize=64)
def run_source(source: OpSource, path: str) -> Mapping[str, Any]:
    """Returns the op file's top-level names."""
    return Run(source, path).names


def place_of(error: BaseException, path: str) -> str | None:
    """The innermost line of an op file or its modules that the error passed through. `path` is the op file's."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    for file, line in reversed(places):
        if file.startswith(PREFIX):
            module = file.partition("/")[2]
            return f"{Path(path).parent / module if module else path}, line {line}"
    return None


def located_error(path: str, error: BaseException, context: str = "") -> InputError:
    """Turns an exception from the code of an op file or its modules into an error that names the file and line."""
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    return InputError(f"{place_of(error, path) or path}: {context}{type(error).__name__}: {message}")
