"""The compiler flags for a target, and for a user's plain function."""

from collections.abc import Iterator, Sequence

from tuner.variants.spec.targets import Target

_HOST = ("-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-fno-strict-aliasing")
_INSTRUCTION_SETS = ("-march", "-mcpu", "-arch", "--gpu-architecture", "-gencode", "--generate-code")
_WITH_A_VALUE = ("-D", "-U", "-I", *_INSTRUCTION_SETS)  # the value may be the next word
# GCC's own umbrella flags also link in code that flushes subnormal numbers to zero for the whole process.
_UNSAFE_MATH = ("-fassociative-math", "-freciprocal-math", "-fno-signed-zeros", "-fno-trapping-math")
_SPELLED_OUT = {
    "-funsafe-math-optimizations": _UNSAFE_MATH,
    "-ffast-math": (*_UNSAFE_MATH, "-ffinite-math-only"),
    "-Ofast": ("-O3", *_UNSAFE_MATH, "-ffinite-math-only"),
}
# The compiler then reports each access to the emulator's front_end/hooks.h. With -Wp, the linker does not hear of it,
# and so does not add the sanitizers' own libraries. Without these flags the same kernel runs sooner and unchecked.
EMULATOR_CHECKS = (
    "-Wp,-fsanitize=thread",
    "-Wp,-fsanitize=alignment",
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
)
_EMULATOR = (
    "-O1",  # it builds sooner than -O2, and never loads what the source does not
    "-ffp-contract=off",
    "-fcf-protection=none",
    "-pthread",
    "-w",
    # Code that no launch reaches is dropped, so it may use what the emulator lacks. Any other gap fails the build.
    "-ffunction-sections",
    "-fdata-sections",
    "-Wl,--gc-sections,-z,defs",
)


def target_flags(target: Target) -> tuple[str, ...]:
    if target.platform == "cpu":
        return (*_HOST, "-O2", "-ffp-contract=fast", "-fopenmp", *target.flags)
    limit = f"-DTUNER_SHARED_BYTES={target.shared_bytes}"
    if target.is_emulator:
        return (limit, *_HOST, *_EMULATOR, *EMULATOR_CHECKS, *target.flags)
    host = "-Xcompiler=-fPIC,-fvisibility=hidden"
    return (limit, "-x", "cu", "-O3", "--expt-relaxed-constexpr", "--cudart=static", host, *target.flags)


def own_flags(given: Sequence[str], target: Target) -> tuple[str, ...]:
    """A family's own flags, as this target's compiler gets them. The emulator takes only the preprocessor's."""
    flags = [flag for flag in _joined(given) if not names_an_instruction_set(flag)]
    if target.is_emulator:
        return preprocessor_flags(flags)
    if target.platform == "cuda":
        return tuple(flags)
    # Plain loops are written for a compiler that vectorises them, and GCC does that in earnest only from -O3.
    return ("-O3", *(each for flag in flags for each in _SPELLED_OUT.get(flag, (flag,))))


def preprocessor_flags(flags: Sequence[str]) -> tuple[str, ...]:
    """Those of nvcc's that the host's compiler takes too."""
    return tuple(flag for flag in flags if flag.startswith(("-D", "-U", "-I", "-std=")))


def names_an_instruction_set(flag: str) -> bool:
    return flag.partition("=")[0] in _INSTRUCTION_SETS


def _joined(flags: Sequence[str]) -> Iterator[str]:
    words = iter(flags)
    for flag in words:
        if flag in _WITH_A_VALUE:
            flag += ("=" if flag in _INSTRUCTION_SETS else "") + next(words, "")
        yield flag
