"""Builds a recipe with ninja, through a cache that needs no lock."""

import contextlib
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import platformdirs

from tuner.variants import faults
from tuner.variants.build.portability import LINKER_FILES, linker_inputs, portable_flags
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.build.toolchain import Compiler, compiler_for, find_cxx, find_ninja
from tuner.variants.errors import BuildError, MachineError
from tuner.variants.load import archive

TIME_LIMIT_S = 300
_OUTPUT = "variant.so"
_KEY_DIGITS, _DIGEST_BYTES = 40, 32
_ABANDONED_AFTER_S = 24 * 3600


def cache_folder() -> Path:
    named = os.environ.get("TUNER_CACHE")
    return Path(named).expanduser().absolute() if named else platformdirs.user_cache_path("variant-tuner")


def build(recipe: Recipe) -> bytes:
    """Returns the recipe's binary. Its shared library comes from the cache, if an undamaged copy is there."""
    if recipe.archived:
        return archive.pack(recipe.archived, build(replace(recipe, archived={})) if recipe.files else None)
    compiler = compiler_for(recipe.target)
    flags = recipe.flags if recipe.target.is_emulator else portable_flags(recipe, compiler)
    # The source comes before any library, or the linker would find no use for that library.
    command = [*compiler.command, *sorted([*flags, "-I.", "-shared", TRANSLATION_UNIT], key=lambda x: x[:2] == "-l")]
    changed = Path(compiler.command[0]).stat().st_mtime_ns  # a wrapper can be edited and still give the same version
    parts = (recipe.digest, recipe.target.name, compiler, changed, command, linker_inputs(), LINKER_FILES)
    key = hashlib.sha256(repr(parts).encode()).hexdigest()
    entry = cache_folder() / f"{key[:_KEY_DIGITS]}.so"
    try:
        return _read(entry) or _build(recipe, command, entry)
    except OSError as error:
        raise MachineError(f"cannot build in {entry.parent}: {error.strerror or error}") from None


def prune_cache(days: float) -> int:
    """Deletes the builds that have not been used for this many days, and returns their number."""
    deleted = 0
    for entry in cache_folder().glob(f"{'[0-9a-f]' * _KEY_DIGITS}.so"):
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


def _build(recipe: Recipe, command: Sequence[str], entry: Path) -> bytes:
    with _scratch_folder() as folder:
        recipe.write(folder)
        if not recipe.target.is_emulator:
            for name, content in _linker_files(find_cxx()).items():
                (folder / name).write_bytes(content)
        try:
            binary = _compile(folder, command, _OUTPUT)
        except BuildError as error:
            raise BuildError(recipe.explained(str(error))) from None
        (folder / _OUTPUT).write_bytes(binary + hashlib.sha256(binary).digest())
        (folder / _OUTPUT).replace(entry)
    return binary


@functools.cache
def _linker_files(compiler: Compiler) -> dict[str, bytes]:
    """The files that `portable_flags` names. They are small, so each process makes its own."""
    files = {name: text.encode() for name, text in LINKER_FILES.items()}
    for name, source, flags in linker_inputs():
        with _scratch_folder() as folder:
            (folder / TRANSLATION_UNIT).write_text(source, encoding="utf-8")
            files[name] = _compile(folder, [*compiler.command, *flags, TRANSLATION_UNIT], name)
    return files


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    root = cache_folder() / "building"
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    _remove_abandoned(root)
    with tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


def _compile(folder: Path, words: Sequence[str], output: str) -> bytes:
    # The compiler keeps running if this process is killed, so the time limit is part of its command.
    limit = ["timeout", "--verbose", "--kill-after=5", str(TIME_LIMIT_S)] if shutil.which("timeout") else []
    command = shlex.join([*limit, *words]).replace("$", "$$")
    rules = f"rule compile\n  command = {command} -o $out\n  description = compile\n"
    (folder / "build.ninja").write_text(f"{rules}build {output}: compile {TRANSLATION_UNIT}\n", encoding="utf-8")
    done = subprocess.run(
        [find_ninja()], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0 or not (folder / output).exists():
        message = _compiler_message(done, command)
        for line in message.splitlines():
            if fault := faults.machine_fault(f"cannot build in {cache_folder()}: {line}"):
                raise fault
        raise BuildError(message)
    return (folder / output).read_bytes()


def _compiler_message(done: subprocess.CompletedProcess[str], command: str) -> str:
    """Returns what the compiler printed, without the lines that ninja adds."""
    noise = ("[1/1]", "FAILED:", "ninja: build stopped", command.replace("$$", "$"))
    lines = [line for line in (done.stdout + done.stderr).splitlines() if not line.startswith(noise)]
    return "\n".join(lines).strip()[:4000] or "the compiler ended with no message and no binary"


def _remove_abandoned(scratch_root: Path) -> None:
    """Removes the scratch folders of builds that were killed."""
    for folder in scratch_root.iterdir():
        try:
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(folder, ignore_errors=True)
        except FileNotFoundError:
            continue  # its build has just ended
