"""The source of a user's op, and the digests of it that make the op's version.

Its imports are followed, so that a change to a helper counts as a change to the op. Modules in and below its folder
become part of its source. Other packages stay where they are, and get a digest. Exported programs hold a version, and
may run under another Python.
"""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from tuner.variants.errors import InputError
from tuner.variants.load.op_module import PREFIX, OpSource

LARGEST_FILE = 1 << 20  # bytes
MOST_MODULES = 200
_NEVER_FOLLOWED = {"torch", *sys.stdlib_module_names}
_CODE = (".py", ".so")
_PYTHONS = ((3, 11), (3, 12), (3, 13))  # those in which the text of `ast.dump` changed
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def read_source(path: Path) -> OpSource:
    text, folder = _read(path), path.parent
    modules: dict[str, str] = {}
    wanted = list(_imports(text, package=()))
    while wanted:
        parts = wanted.pop()
        if not parts or parts[0] in (*_NEVER_FOLLOWED, "tuner", path.stem):
            continue
        wanted.append(parts[:-1])  # its package is imported first
        stem = "/".join(parts)
        name = next((each for each in (f"{stem}/__init__.py", f"{stem}.py") if (folder / each).is_file()), None)
        if name and name not in modules:
            if len(modules) == MOST_MODULES:
                raise InputError(f"{path}: it imports more local modules than the limit of {MOST_MODULES}")
            modules[name] = _read(folder / name)
            wanted += _imports(modules[name], package=Path(name).parent.parts)
    return OpSource(text, tuple(sorted(modules.items())))


def imported_packages(source: OpSource, names: Mapping[str, object]) -> frozenset[str]:
    """Those that the file or its local modules import themselves, besides torch and the standard library."""
    found = {each.__name__.partition(".")[0] for each in names.values() if inspect.ismodule(each)}
    found |= {parts[0] for text in source.members.values() for parts in _imports(text)}
    return frozenset(name for name in found if not name.startswith(PREFIX)) - _NEVER_FOLLOWED - source.local_names


def imports_digest(source: OpSource, packages: frozenset[str]) -> str:
    """Covers every file of each package, and is empty if there is no package. It imports nothing itself.

    A package's own imports are followed only if it is the user's code, and not installed in site-packages.
    """
    wanted = set(packages)
    digests: dict[str, str] = {}
    while wanted := wanted - digests.keys() - _NEVER_FOLLOWED - source.local_names:
        package, digest = wanted.pop(), hashlib.sha256()
        for path in _files_of(package):
            with contextlib.suppress(OSError):  # importing it will say what is wrong
                digest.update(content := path.read_bytes())
                if path.suffix == ".py" and not {"site-packages", "dist-packages"} & set(path.parts):
                    wanted |= {parts[0] for parts in _imports(content)}
        digests[package] = digest.hexdigest()
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest() if digests else ""


def digest_of(source: OpSource, dump: Callable[[ast.AST], str] = ast.dump) -> str:
    """It is equal for files that differ only in comments, layout and FAMILIES."""
    kept = [node for node in ast.parse(source.text).body if not re.match(r"FAMILIES\b", ast.unparse(node))]
    kept += [node for _, text in source.modules for node in tree_of(text).body]
    return hashlib.sha256("".join(map(dump, kept)).encode()).hexdigest()


def digests_in_every_python(source: OpSource) -> tuple[str, ...]:
    return tuple(digest_of(source, partial(_dump, python=python)) for python in _PYTHONS)


def _dump(node: object, python: tuple[int, int]) -> str:
    """`ast.dump` as that Python has it: 3.12 adds `type_params`, and 3.13 leaves out empty lists."""
    if isinstance(node, list):
        return f"[{', '.join(_dump(each, python) for each in node)}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, _DEFINITIONS):
        fields["type_params"] = fields.get("type_params", []) if python >= (3, 12) else None
    shown = (
        f"{name}={_dump(value, python)}"
        for name, value in fields.items()
        if (value is not None or (name == "value" and isinstance(node, ast.Constant | ast.MatchSingleton)))
        and (value != [] or python < (3, 13))
    )
    return f"{type(node).__name__}({', '.join(shown)})"


def tree_of(text: str | bytes) -> ast.Module:
    """It is empty if the text does not parse. Running the text will then report that, with the line."""
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _imports(text: str | bytes, package: tuple[str, ...] | None = None) -> Iterator[tuple[str, ...]]:
    """The parts of every dotted name that the text may import as a module, including inside functions.

    Relative imports are left out unless the text's `package` is given.
    """
    for node in ast.walk(tree_of(text)):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not (node.level and package is None):
            start = package[: max(len(package) + 1 - node.level, 0)] if node.level and package else ()
            module = node.module.split(".") if node.module else ()
            yield from ((*start, *module, alias.name) for alias in node.names)


def _read(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: it is larger than the limit of {LARGEST_FILE >> 20} MiB")
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{path}: save it as UTF-8: {error}") from None


def _files_of(package: str) -> list[Path]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return []
    if spec and spec.submodule_search_locations:
        folders = map(Path, spec.submodule_search_locations)
        return sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in _CODE)
    return [Path(spec.origin)] if spec and spec.origin else []
