"""Builds CUDA source for the emulator so that it counts its requests to memory, and reads the counts back."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from tuner import variants
from tuner.variants.build.flags import EMULATOR_CHECKS
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.errors import BuildError

_EMULATOR = Path(variants.__file__).parent / "emulator"
_FLOATS, _SCALARS_BODY = "tuner/cuda/floats.cuh", "T at[Count];"
_FLAGS = (
    "-g1",
    "-O2",  # for the counter: the kernel itself is not optimised
    "-fno-exceptions",
    "-fno-defer-pop",  # the hooks know a function by its stack pointer
    # With -Wp, the linker does not hear of the sanitizer, and so does not add its library.
    "-Wp,-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "-fsanitize-coverage=trace-pc",
    "-finstrument-functions",
)


@dataclass(frozen=True)
class Frame:
    function: str  # without its scope and its arguments; a lambda has the name of the function that it is written in
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function} {self.file}:{self.line}"


@dataclass(frozen=True)
class Site:
    """One kind of access on one line, reached by one chain of calls."""

    memory: str  # shared or global
    kind: str  # load, store, ldmatrix, cp.async, bulk, atomic or poll
    width: int  # the bytes of one lane
    frames: tuple[Frame, ...]  # the access first, and the kernel last
    requests: int
    taken: int  # wavefronts of shared memory, or sectors of global memory
    least: int  # what the same requests would take with no bank conflict, or with no unused byte between theirs

    @property
    def excess(self) -> int:
        return self.taken - self.least

    @property
    def where(self) -> str:
        return " < ".join(map(str, self.frames))


def unchecked(recipe: Recipe) -> Recipe:
    """The same build for the emulator, but the compiler does not report the kernel's accesses to its checks."""
    return replace(recipe, flags=tuple(flag for flag in recipe.flags if flag not in EMULATOR_CHECKS))


def counting(recipe: Recipe) -> Recipe:
    """The counting form of a built-in family's recipe for the emulator."""
    paths = (path for path in _EMULATOR.rglob("*") if path.suffix in (".h", ".cuh"))
    emulator = {path.relative_to(_EMULATOR).as_posix(): path.read_text(encoding="utf-8") for path in sorted(paths)}
    files = {**emulator, **recipe.files}
    files[TRANSLATION_UNIT] = '#include "counting/instructions.h"\n' + files[TRANSLATION_UNIT]
    if _FLOATS in files:
        if files[_FLOATS].count(_SCALARS_BODY) != 1:
            raise BuildError(f"{_FLOATS} must have `{_SCALARS_BODY}` once, as the body of Scalars")
        files[_FLOATS] = files[_FLOATS].replace(_SCALARS_BODY, f"{_SCALARS_BODY} EMULATOR_ASSIGN_WHOLE")
    # Only the system's headers have /include/ in their paths.
    not_kernel = "-finstrument-functions-exclude-file-list=" + ",".join(["/include/", *emulator])
    return replace(recipe, files=files, flags=(*unchecked(recipe).flags, *_FLAGS, not_kernel))


def take_sites(library: ctypes.CDLL, binary: bytes) -> list[Site]:
    """What a loaded counting build has counted since it was last asked, with the largest excess first."""
    library.emulator_take_counts.restype = ctypes.c_char_p
    rows = [line.split() for line in library.emulator_take_counts().decode().splitlines()]
    frames = _frames({int(offset) for row in rows for offset in row[6:]}, binary)
    totals: dict[tuple[str, str, int, tuple[Frame, ...]], list[int]] = {}
    for memory, kind, width, *numbers in rows:
        chain = (frames[int(offset)] for offset in reversed(numbers[3:]))
        key = (memory, kind, int(width), tuple(frame for frame in chain if frame.file != Path(_FLOATS).name))
        totals[key] = [total + int(more) for total, more in zip(totals.get(key, [0] * 3), numbers[:3], strict=True)]
    sites = (Site(*key, *total) for key, total in totals.items())
    return sorted(sites, key=lambda site: (-site.excess, -site.taken))


def _frames(offsets: Collection[int], binary: bytes) -> dict[int, Frame]:
    """Each offset is a return address, so its call ends one byte earlier."""
    if not (addr2line := shutil.which("addr2line")):
        raise BuildError("no addr2line: install binutils")
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        Path(file.name).write_bytes(binary)
        command = [addr2line, "--functions", "--demangle", "--basenames", "--exe", file.name]
        asked = "".join(f"{offset - 1:x}\n" for offset in offsets)
        lines = subprocess.run(command, input=asked, capture_output=True, text=True, check=True).stdout.splitlines()
    places = (place.split()[0].rpartition(":") for place in lines[1::2])
    return {
        offset: Frame(_bare_name(function), file, int(line) if line.isdigit() else 0)
        for offset, function, (file, _, line) in zip(offsets, lines[::2], places, strict=True)
    }


def _bare_name(demangled: str) -> str:
    name, removed = demangled, 1
    while removed:
        name, removed = re.subn(r"<[^<>(){}]*>|\([^(){}]*\)|\{[^<>(){}]*\}", "", name)
    words = [word for word in re.findall(r"\w+", name) if word != "const"]
    is_lambda = "{lambda" in demangled and len(words) > 1
    while is_lambda and words[-1] == "operator":
        words.pop()
    return words[-1] if words else demangled
