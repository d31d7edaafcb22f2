"""A digest of the modules that an op file imports, so that a change to a helper counts as a change to the op."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import sys
from pathlib import Path

from tuner.variants.load.op_module import PREFIX
from tuner.variants.ops.custom.op_file import OpFile

_CODE = (".py", ".so")


@functools.lru_cache(maxsize=64)
def imported_packages(file: OpFile) -> frozenset[str]:
    """Those that the file or its local modules import themselves, besides torch and the standard library."""
    names = {each.__name__ for each in file.names.values() if inspect.ismodule(each)}
    for text in file.source.members.values():
        with contextlib.suppress(SyntaxError, ValueError):
            names |= _imported_by(text)
    return frozenset(name.partition(".")[0] for name in names if not name.startswith(PREFIX)) - _never_followed(file)


def _never_followed(file: OpFile) -> set[str]:
    return {"torch", *sys.stdlib_module_names, *file.source.local_names}


def imports_digest(file: OpFile) -> str:
    """Returns an empty string if the file imports only torch and the standard library. It imports nothing itself.

    The digest covers every file of each imported package. A package's own imports are followed only if it is the
    user's code, and not installed in site-packages. Local modules are left out, since they are part of the op's source.
    """
    wanted, seen = set(imported_packages(file)), _never_followed(file)
    digests = {}
    while wanted:
        package = wanted.pop().partition(".")[0]
        if package in seen or package.startswith(PREFIX):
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
    """The modules that this source imports anywhere, including inside functions."""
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
