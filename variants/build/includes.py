"""Gathers every file that a source includes, as a compiler would find them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tuner.variants.errors import BuildError

MOST_BYTES = 1 << 26  # of all the files together, which travel with every build
OWN_FOLDER = "source"  # of a user's files in a recipe, so that none can replace one of ours
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"/][^"]*)"|<([^>/][^>]*)>)', re.MULTILINE)  # none absolute

Files = dict[str, str]  # texts by their paths


def with_includes(files: Files, roots: Sequence[Path], folders: Sequence[str] = (".",)) -> Files:
    """Adds every file that these include. One that is found nowhere is left for the compiler to find or to report.

    `folders` are those of the compiler's -I flags. A path stands for the file in the first of the `roots` that has it.
    """
    files, waiting, size = dict(files), list(files), 0
    while waiting:
        includer = waiting.pop()
        for quoted, bracketed in _INCLUDE.findall(files[includer]):
            searched = [str(Path(includer).parent), *folders] if quoted else folders
            names = (os.path.normpath(Path(folder, quoted or bracketed)) for folder in searched)
            places = ((name, root / name) for name in names if not name.startswith("../") for root in roots)
            name, path = next(((name, path) for name, path in places if name in files or path.is_file()), ("", None))
            if path and name not in files:
                if (size := size + path.stat().st_size) > MOST_BYTES:
                    raise BuildError(f"with {path}, the included files exceed the limit of {MOST_BYTES >> 20} MiB")
                files[name] = read_source(path)
                waiting.append(name)
    return files


def own_sources(source: Path, include_folders: Sequence[Path], text: str | None = None) -> tuple[str, Files, list[str]]:
    """A user's source, its files and its -I folders, by their paths in a recipe. A `text` replaces the source's own.

    The files keep their places relative to each other, so an include such as "../common.h" still works.
    """
    first, *folders = (os.path.normpath(each.absolute()) for each in (source, *include_folders, source.parent))
    files = with_includes({first: read_source(source) if text is None else text}, [Path("/")], folders)
    top = os.path.commonpath([*(Path(name).parent for name in files), *folders])
    moved = {name: str(OWN_FOLDER / Path(name).relative_to(top)) for name in (*files, *folders)}
    return moved[first], {moved[name]: text for name, text in files.items()}, [moved[name] for name in folders]


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
