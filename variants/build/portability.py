"""What is added to a compiler's command, so that its binary loads wherever torch's wheels do.

Those need glibc 2.28, the C++ library of GCC 8, and no OpenMP runtime besides their own libgomp. Left alone, the linker
would ask for the newest version of each symbol that the building machine has.
"""

import functools
import re
from pathlib import Path

from tuner.variants.build.recipe import Recipe
from tuner.variants.build.toolchain import Compiler, find_cxx, has_library

_SOURCES = Path(__file__).absolute().parents[1] / "include" / "tuner" / "link"
_UNVERSIONED, _STAND_INS, _EXPORTS = "tuner_unversioned.so", "tuner_stand_ins.o", "tuner_exports.map"
# glibc 2.28 has the unversioned functions in these libraries, and in libpthread, whose name the stand-in library bears.
_OLD_HOMES = ("-l:libdl.so.2", "-l:librt.so.1", "-lm")
_USES_OPENMP = re.compile(r"\bomp[ \t]+(?!simd|declare[ \t]+simd)\w|\bomp_\w|\bomp\.h\b|\b_OPENMP\b")

# Templates of the C++ library must not be exported either, or the process's own copy would be mixed with the binary's.
LINKER_FILES = {_EXPORTS: "{ local: _Z*; };\n"}


@functools.cache
def linker_inputs() -> tuple[tuple[str, str, tuple[str, ...]], ...]:
    """The name, C source and flags of each file that the host's compiler makes, to link every binary with."""

    def of(name: str, header: str, *flags: str) -> tuple[str, str, tuple[str, ...]]:
        return name, (_SOURCES / header).read_text(encoding="utf-8"), ("-x", "c", "-fPIC", *flags)

    return (
        of(_UNVERSIONED, "unversioned.h", "-shared", "-nostdlib", "-Wl,-soname,libpthread.so.0"),
        # With -fno-plt, a call through a stand-in takes one jump, as a call through the PLT would.
        of(_STAND_INS, "stand_ins.h", "-c", "-O2", "-fno-plt", "-fno-lto", "-ffunction-sections", "-fdata-sections"),
    )


def portable_flags(recipe: Recipe, compiler: Compiler) -> list[str]:
    """The recipe's flags as this compiler needs them, and those that link its binary for older systems."""
    flags = list(recipe.flags)
    if recipe.target.platform == "cpu" and "clang" in compiler.version and not _uses_openmp(recipe):
        flags = [*("-fopenmp-simd" if flag == "-fopenmp" else flag for flag in flags), "-lgomp"]
    # A file that is not given to the linker itself would be compiled, because of the recipe's -x.
    linker = [_STAND_INS, "--push-state", "--no-as-needed", _UNVERSIONED, *_OLD_HOMES, "--pop-state"]
    driver = []
    # An extension shares objects and exceptions with torch, so it must share the C++ library too. Fedora and Red Hat
    # have the static one in a package of its own.
    if not recipe.torch and has_library(find_cxx(), "libstdc++.a"):
        driver.append("-static-libstdc++")
        linker += ["--exclude-libs=libstdc++.a", f"--version-script={_EXPORTS}"]
    if recipe.target.is_gpu:
        flags += [f"-Xcompiler={each}" for each in driver] + [f"-Xlinker={each}" for each in linker]
    else:
        flags += driver + [f"-Wl,{each}" for each in (*linker, "--gc-sections")]
    return [*flags, "-lgcc"]  # the static one, for helpers such as float16's conversions, which an old libgcc_s lacks


def _uses_openmp(recipe: Recipe) -> bool:
    """Whether a user's source does, or asks for it with a flag. clang must then link its own runtime, libomp."""
    own = (text for name, text in recipe.files.items() if not name.startswith("tuner/"))
    return recipe.flags.count("-fopenmp") > 1 or any(map(_USES_OPENMP.search, own))
