"""The operator that an op file REPLACES, and the local modules that may define it.

torch lets a process define an operator only once. So unlike other local modules, those are imported under their own
names, and shared with the program.
"""

import ast
import importlib.abc
import importlib.machinery
import linecache
import re
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import Path

OPERATOR = re.compile(r"[A-Za-z_]\w*::[A-Za-z_]\w*(\.\w+)?", re.ASCII)


def literal(text: str, name: str) -> str | None:
    """The string that an op file assigns to a name. Running the file instead would import its packages."""
    try:
        statements, found = ast.parse(text).body if name in text else (), None
    except (SyntaxError, ValueError):  # running the file reports that
        return None
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value) if target == name:
                found = value.value if isinstance(value, ast.Constant) and isinstance(value.value, str) else None
    return found


def replaced_operator(text: str) -> str | None:
    name = literal(text, "REPLACES")
    return name.removesuffix(".default") if name and OPERATOR.fullmatch(name) else None


class OperatorLibrary(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds local modules where nothing else does: beside the op file if that is here, and else in their own text."""

    def __init__(self, text: str, modules: Mapping[str, str], path: str) -> None:
        self._texts, self._folders = modules, [str(Path(path).absolute().parent)] if Path(path).is_file() else []
        namespace = (replaced_operator(text) or "aten").partition("::")[0]
        mentioning = (at for at, own in modules.items() if re.search(rf"\b{namespace}\b", f"{at} {own}"))
        self.names = set() if namespace == "aten" else {_module_name(at).partition(".")[0] for at in mentioning}
        if self.names:
            sys.meta_path.append(self)

    def require_unchanged(self) -> None:
        """The op's kernels were checked against the operator as this text defines it."""
        for path, text in self._texts.items():
            name = _module_name(path)
            file = name.partition(".")[0] in self.names and getattr(sys.modules.get(name), "__file__", None)
            is_source = file and file.endswith(".py") and Path(file).is_file()
            if is_source and ast.dump(ast.parse(Path(str(file)).read_bytes())) != ast.dump(ast.parse(text)):
                raise ImportError(f"{file} is not the {path} that the op was tuned with: tune the op again")

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        stem = fullname.replace(".", "/")
        is_package = any(each.startswith(f"{stem}/") for each in self._texts)
        if not is_package and f"{stem}.py" not in self._texts:
            return None
        beside = importlib.machinery.PathFinder.find_spec(fullname, self._folders) if path is None else None
        origin = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        return beside or importlib.machinery.ModuleSpec(fullname, self, origin=origin, is_package=is_package)

    def exec_module(self, module: types.ModuleType) -> None:
        path = str(module.__spec__ and module.__spec__.origin)
        text, module.__file__ = self._texts.get(path, ""), f"<op file>/{path}"
        linecache.cache[module.__file__] = len(text), None, text.splitlines(keepends=True), module.__file__
        exec(compile(text, module.__file__, "exec", dont_inherit=True), vars(module))


def _module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
