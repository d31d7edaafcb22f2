"""Builds recipes with ninja, through a cache that needs no lock."""

import contextlib
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.variants import faults
from tuner.variants.build import cache_folder, extensions
from tuner.variants.build.extensions import OUTPUT
from tuner.variants.build.includes import OWN_FOLDER
from tuner.variants.build.portability import LINKER_FILES, linker_inputs, portable_flags
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.build.toolchain import Compiler, compiler_for, find_cxx, find_ninja, library_header_flags
from tuner.variants.errors import BuildError, MachineError
from tuner.variants.load import archive

TIME_LIMIT_S = 300
_STATUS = "ninja has run "
_FAILED = re.compile(r"^FAILED: .*\n.*\n", re.MULTILINE)  # its second line is the command
# The wrapper's own errors, which no other way to build would mend.
_REFUSED = re.compile(r"is a parameter of the family|wrong count of arguments|, so it must be a")
_KEY_DIGITS, _DIGEST_BYTES = 40, 32
_ABANDONED_AFTER_S = 24 * 3600

Command = Sequence[str]


def build(recipe: Recipe) -> bytes:
    """Returns the recipe's binary. Its shared library comes from the cache, if an undamaged copy is there."""
    if recipe.archived:
        return archive.pack(recipe.archived, build(replace(recipe, archived={})) if recipe.files else None)
    (library,) = build_libraries([recipe])
    if isinstance(library, BuildError):
        raise library
    return library


def build_libraries(recipes: Sequence[Recipe]) -> list[bytes | BuildError]:
    """Each recipe's shared library, or why it has none. Those that the cache lacks are built as one ninja graph."""
    entries = [_entry(recipe) for recipe in recipes]
    try:
        cached = {entry: library for entry in entries if (library := _read(entry))}
        missing = {entry: recipe for entry, recipe in zip(entries, recipes, strict=True) if entry not in cached}
        found = cached | (_build(missing) if missing else {})
    except OSError as error:
        raise MachineError(f"cannot build in {cache_folder()}: {error.strerror or error}") from None
    return [found[entry] for entry in entries]


def prune_cache(days: float) -> int:
    """Deletes the builds that have not been used for this many days, and returns their number."""
    deleted = 0
    for entry in [*cache_folder().glob(f"{'[0-9a-f]' * _KEY_DIGITS}.so"), *extensions.precompiled_headers()]:
        with contextlib.suppress(FileNotFoundError):
            if time.time() - entry.stat().st_mtime > days * 24 * 3600:
                entry.unlink()
                deleted += 1
    return deleted


def _read(entry: Path) -> bytes | None:
    """Returns None if the entry is missing or damaged. An entry is a shared library followed by its SHA-256."""
    try:
        stored = entry.read_bytes()
    except FileNotFoundError:
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)  # `prune_cache` reads this as the time of the last use
    binary, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def _entry(recipe: Recipe) -> Path:
    compiler = compiler_for(recipe.target)
    changed = Path(compiler.command[0]).stat().st_mtime_ns  # a wrapper can be edited and still give the same version
    digest = replace(recipe, archived={}).digest
    parts = (digest, recipe.target.name, compiler, changed, _command(recipe), linker_inputs(), LINKER_FILES)
    return cache_folder() / f"{hashlib.sha256(repr(parts).encode()).hexdigest()[:_KEY_DIGITS]}.so"


def _command(recipe: Recipe) -> Command:
    compiler = compiler_for(recipe.target)
    flags = recipe.flags if recipe.target.is_emulator else portable_flags(recipe, compiler)
    if recipe.target.is_gpu and any(name.startswith(f"{OWN_FOLDER}/") for name in recipe.files):
        flags = [*flags, *library_header_flags()]
    # The source comes before any library, or the linker would find no use for that library.
    return [*compiler.command, *sorted([*flags, "-I.", "-shared", TRANSLATION_UNIT], key=lambda x: x[:2] == "-l")]


def _build(recipes: Mapping[Path, Recipe]) -> dict[Path, bytes | BuildError]:
    """Fills these entries of the cache."""
    results: dict[Path, bytes | BuildError] = {}
    with _scratch_folder() as scratch:
        outputs = {entry: scratch / entry.stem / OUTPUT for entry in recipes}
        failures, commands = {}, {}
        for entry, recipe in recipes.items():
            folder = outputs[entry].parent
            if not recipe.torch:
                _prepare(folder, recipe)
                recipe.write(folder)
                commands[outputs[entry]] = _command(recipe)
            elif failure := _build_extension(recipe, folder):
                failures[outputs[entry]] = failure
        failures |= _compile(scratch, commands) if commands else {}
        for entry, output in outputs.items():
            if output in failures:
                results[entry] = BuildError(recipes[entry].explained(failures[output]))
            else:
                results[entry] = library = output.read_bytes()
                output.write_bytes(library + hashlib.sha256(library).digest())
                output.replace(entry)
    return results


def _prepare(folder: Path, recipe: Recipe) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, content in ({} if recipe.target.is_emulator else _linker_files(find_cxx())).items():
        (folder / name).write_bytes(content)


def _build_extension(recipe: Recipe, folder: Path) -> str | None:
    """Makes its library in the folder, or returns the compiler's message from the last way that was tried."""
    failure = None
    for way in extensions.ways(recipe, _command(recipe)):
        _prepare(folder, recipe)
        with contextlib.closing(way(folder)) as steps:
            results = (_compile(folder.parent, {folder / name: command}) for name, command in steps)
            failure = next((message for each in results for message in each.values()), None)
        if failure is None or _REFUSED.search(failure):
            break
    return failure


@functools.cache
def _linker_files(compiler: Compiler) -> dict[str, bytes]:
    """The files that `portable_flags` names. They are small, so each process makes its own."""
    with _scratch_folder() as scratch:
        commands = {}
        for name, source, flags in linker_inputs():
            (folder := scratch / Path(name).stem).mkdir()
            (folder / TRANSLATION_UNIT).write_text(source, encoding="utf-8")
            commands[folder / name] = [*compiler.command, *flags, TRANSLATION_UNIT]
        if failures := _compile(scratch, commands):
            raise BuildError(failures[min(failures)])
        made = {output.name: output.read_bytes() for output in commands}
    return made | {name: text.encode() for name, text in LINKER_FILES.items()}


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    root = cache_folder() / "building"
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    _remove_abandoned(root)
    with tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


def _compile(scratch: Path, commands: Mapping[Path, Command]) -> dict[Path, str]:
    """Makes each output, in a subfolder of its own. Returns the compiler's message for each that failed."""
    # The compiler keeps running if this process is killed, so the time limit is part of its command.
    limit = ["timeout", "--verbose", "--kill-after=5", str(TIME_LIMIT_S)] if shutil.which("timeout") else []
    graph = "rule compile\n  command = $line\n  description = $out\n"
    for output, command in commands.items():
        line = f"cd {output.parent.name} && {shlex.join([*limit, *command])} -o {output.name}"
        graph += f"build {output.relative_to(scratch)}: compile\n  line = {line.replace('$', '$$')}\n"
    (scratch / "build.ninja").write_text(graph, encoding="utf-8")
    done = subprocess.run(
        [find_ninja(), "-k", "0"],
        cwd=scratch,
        env=os.environ | {"NINJA_STATUS": _STATUS},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    # As each command ends, ninja names its output, and then gives what it printed.
    _, *parts = re.split(rf"^{_STATUS}(.*)\n", done.stdout, flags=re.MULTILINE)
    printed = {scratch / name: text for name, text in zip(parts[::2], parts[1::2], strict=True)}
    return {
        output: _compiler_message(printed.get(output, "") + done.stderr)
        for output in commands
        if output not in printed or _FAILED.search(printed[output]) or not output.exists()
    }


def _compiler_message(printed: str) -> str:
    """Drops the lines that ninja adds. If the message blames the machine, that fault is raised."""
    message = re.sub("ninja: build stopped.*", "", _FAILED.sub("", printed)).strip()[:4000]
    for line in message.splitlines():
        if fault := faults.machine_fault(f"cannot build in {cache_folder()}: {line}"):
            raise fault
    return message or "the compiler ended with no message and no binary"


def _remove_abandoned(scratch_root: Path) -> None:
    """Removes the scratch folders of builds that were killed."""
    for folder in scratch_root.iterdir():
        try:
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(folder, ignore_errors=True)
        except FileNotFoundError:
            continue  # its build has just ended
