"""Builds a torch extension, so that its variants do not each pay for torch's headers.

There are several *ways* to build one, and the quickest is tried first. The last is the way that torch would take.
"""

import contextlib
import hashlib
import os
import sysconfig
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from tuner.variants.build import cache_folder, cuda_halves
from tuner.variants.build.flags import preprocessor_flags
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.build.toolchain import cuda_header_flags, find_cxx, find_nvcc, library_header_flags, run_tool
from tuner.variants.errors import MachineError
from tuner.variants.load.torch_install import torch_folder, why_other_torch

OUTPUT = "variant.so"
_HEADER = "tuner/plain/torch.h"
_MOST_PRECOMPILED = 4  # each takes from 500 to 800 MB
# Most extensions include one of these, and use only the third of it that `_HEADER` has.
_LARGE_HEADERS = [f"torch/{name}.h" for name in ("extension", "torch", "all", "script", "python")]
_LEFT_OUT = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
_AS_TORCH_BUILDS = [f"-D__CUDA_NO_{name}__" for name in _LEFT_OUT]

# Each step is a file to make in the way's folder, and the command that makes it. The way goes on once that is done.
Steps = Generator[tuple[str, Sequence[str]], None, None]


def ways(recipe: Recipe, command: Sequence[str]) -> Iterator[Callable[[Path], Steps]]:
    """`command` would compile and link the recipe if it needed no torch. Each way takes its folder."""
    if reason := why_other_torch(recipe.torch):
        raise MachineError(f"a build worker must have the search's own torch: the variant {reason}")
    libraries = ("c10", "torch_cpu", *(("c10_cuda", "torch_cuda") if recipe.target.is_gpu else ()))
    linking = [f"-L{torch_folder() / 'lib'}", *(f"-l{name}" for name in libraries)]
    command = [*command, *header_flags(recipe), *linking]
    light = replace(recipe, files={**dict.fromkeys(_LARGE_HEADERS, ""), **recipe.files})
    own = {name: text for name, text in recipe.files.items() if not name.startswith(("tuner/", TRANSLATION_UNIT))}
    if recipe.target.is_gpu and (host_files := cuda_halves.host_half(own)):
        yield partial(_in_halves, light, command, own, host_files)
    yield partial(_whole, light, command)
    # Python's own symbols are found in the process that loads it.
    yield partial(_whole, recipe, [*command, "-DTUNER_ALL_OF_TORCH", "-ltorch_python", *_linker_flag(recipe, "undefs")])


def header_flags(recipe: Recipe) -> list[str]:
    if not recipe.torch:
        return []
    include = torch_folder() / "include"
    folders = (include, include / "torch/csrc/api/include", sysconfig.get_path("include"))
    flags = ["-DTORCH_EXTENSION_NAME=extension", *(flag for each in folders for flag in ("-isystem", str(each)))]
    return [*flags, "-DTUNER_FOR_GPU", *_AS_TORCH_BUILDS] if recipe.target.is_gpu else flags


def precompiled_headers() -> list[Path]:
    return list(cache_folder().glob("headers/*.gch"))


def _whole(recipe: Recipe, command: Sequence[str], folder: Path) -> Steps:
    recipe.write(folder)
    if not recipe.target.is_gpu:
        command = yield from _with_precompiled_header(recipe, command, folder)
    yield OUTPUT, command


def _in_halves(
    recipe: Recipe, command: Sequence[str], own: dict[str, str], host_files: dict[str, str], folder: Path
) -> Steps:
    wrapper = recipe.files[TRANSLATION_UNIT]
    replace(recipe, files={**recipe.files, **host_files}).write(folder)
    cuda_headers = [*cuda_header_flags(find_nvcc(recipe.target)), *library_header_flags()]
    flags = [*preprocessor_flags(recipe.flags), *header_flags(recipe), *cuda_headers]
    host = [*find_cxx().command, "-O2", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-w", *flags, "-c"]
    yield "host.o", (yield from _with_precompiled_header(recipe, [*host, TRANSLATION_UNIT], folder))

    symbols = run_tool(("nm", "--undefined-only", "--demangle", "host.o"), folder).stdout.splitlines()
    unit, device_files = cuda_halves.device_half(own, wrapper, (line.split(maxsplit=1)[-1] for line in symbols))
    replace(recipe, files={**device_files, TRANSLATION_UNIT: unit}).write(folder)
    # From CUDA 13 on, the stub of a template is by default private to its unit.
    stubs = ["-static-global-template-stub=false"] if "template-stub" in run_tool((command[0], "--help")).stdout else []
    # Both halves have the file's variables, and the host's come first.
    yield OUTPUT, [*command, *stubs, "-Xlinker=host.o", *_linker_flag(recipe, "defs"), *_linker_flag(recipe, "muldefs")]


def _linker_flag(recipe: Recipe, keyword: str) -> list[str]:
    return [f"{'-Xlinker=' if recipe.target.is_gpu else '-Wl,'}-z,{keyword}"]


def _with_precompiled_header(
    recipe: Recipe, command: Sequence[str], folder: Path
) -> Generator[tuple[str, Sequence[str]], None, Sequence[str]]:
    """Returns the command with torch's headers, which are compiled first unless the cache has them for its flags."""
    text, flags = recipe.files[_HEADER], [each for each in command if not each.startswith(("-I.", "-Isource", "-l"))]
    flags.remove(TRANSLATION_UNIT)
    key = hashlib.sha256(repr((text, flags, recipe.torch, find_cxx())).encode()).hexdigest()[:40]
    header = cache_folder() / "headers" / f"{key}.h"
    header.parent.mkdir(exist_ok=True)
    compiled = header.with_suffix(".h.gch")  # a compiler looks for it there, and without it reads the header
    with FileLock(header.with_suffix(".lock")):  # waiting is quicker than compiling it too, and takes no memory
        if not compiled.exists():
            header.write_text(text, encoding="utf-8")
            yield compiled.name, [*flags, "-c", "-x", "c++-header", str(header)]
            (folder / compiled.name).replace(compiled)
            _drop_old_headers()
        with contextlib.suppress(OSError):
            os.utime(compiled)
    return [*command, "-include", str(header)]


def _drop_old_headers() -> None:
    with contextlib.suppress(FileNotFoundError):  # another build is doing the same
        for old in sorted(precompiled_headers(), key=lambda each: each.stat().st_mtime)[:-_MOST_PRECOMPILED]:
            old.unlink()
