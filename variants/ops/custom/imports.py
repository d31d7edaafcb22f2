"""A digest of the modules that an op file imports, so that a change to a helper counts as a change to the op."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import sys
from pathlib import Path

from tuner.variants.ops.custom.op_file import OpFile

_CODE = (".py", ".so")


def imports_digest(file: OpFile) -> str:
    """Empty for a file that imports only torch and the standard library. Nothing is imported to work it out.

    It covers the whole of each package. What a package imports in turn is followed only for the user's own.
    """
    wanted = _imported_by(file.text) | {each.__name__ for each in file.names.values() if inspect.ismodule(each)}
    seen = {"torch", *sys.stdlib_module_names}
    digests = {}
    while wanted:
        package = wanted.pop().partition(".")[0]
        if package in seen:
            continue
        seen.add(package)
        digest = digests[package] = hashlib.sha256()
        for path in _files_of(package):
            with contextlib.suppress(OSError, SyntaxError, ValueError):  # importing it will say what is wrong
                digest.update(content := path.read_bytes())
                if path.suffix == ".py" and not {"site-packages", "dist-packages"} & set(path.parts):
                    wanted |= _imported_by(content)
    listed = sorted((package, digest.hexdigest()) for package, digest in digests.items())
    return hashlib.sha256(repr(listed).encode()).hexdigest() if listed else ""


def _imported_by(source: str | bytes) -> set[str]:
    """Imports inside functions count too."""
    names: set[str] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return names


def _files_of(package: str) -> list[Path]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return []
    if spec and spec.submodule_search_locations:
        folders = map(Path, spec.submodule_search_locations)
        return sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in _CODE)
    return [Path(spec.origin)] if spec and spec.origin else []
