"""Instruction sets that a variant can be built for, and their limits."""

import functools
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tuner.variants.errors import InputError

Platform = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Target:
    name: str
    platform: Platform  # only families for this platform can be built for it
    flags: tuple[str, ...]
    vector_bytes: int = 0  # CPU: the size of its widest SIMD vector
    registers: int = 0  # CPU: vector registers
    capability: int = 0  # CUDA: 90 for compute capability 9.0
    shared_bytes: int = 0  # CUDA: the most shared memory that one block can have

    @property
    def is_emulator(self) -> bool:
        return self.name == "emulator"

    @property
    def is_gpu(self) -> bool:
        return self.platform == "cuda" and not self.is_emulator

    def has(self, feature: str) -> bool:
        """Whether the target has a kind of instruction, such as `wgmma`. The emulator has them all."""
        first, last = _FEATURES[feature]
        return self.is_emulator or first <= self.capability <= last

    def blocks_that_fit(self, shared_bytes: int) -> int:
        """How many blocks fit in the shared memory of one SM. The NVIDIA driver reserves 1 KiB for each block."""
        return (self.shared_bytes + 1024) // (shared_bytes + 1024)

    def runs(self, other: str) -> bool:
        """Whether a device of this target can run a binary built for `other`."""
        if other == self.name:
            return True
        if self.name in _X86:
            return other in _X86[_X86.index(self.name) :]
        built = re.fullmatch(r"sm_([0-9]{2,3})", other)
        if not built or not self.name.startswith("sm_") or int(built[1]) in _ARCHITECTURE_SPECIFIC:
            return False
        older = cuda_target(int(built[1]))
        same_major = older.capability // 10 == self.capability // 10 and older.capability <= self.capability
        return same_major and older.shared_bytes <= self.shared_bytes


# Each extension is named as both the compiler and /proc/cpuinfo name it.
_AVX2 = ("-mavx2", "-mfma")
CPU_TARGETS = {
    target.name: target
    for target in (
        Target("avx512", "cpu", (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"), 64, 32),
        Target("avx2", "cpu", _AVX2, 32, 16),
        Target("sse2", "cpu", (), 16, 16),
        Target("neon", "cpu", (), 16, 32),
    )
}
_X86 = ("avx512", "avx2", "sse2")  # a CPU with one of these can also run the later ones
_ARCHITECTURE_SPECIFIC = (90, 100)  # these are built as sm_90a and sm_100a, which run on no other capability
# The first and the last capability that has each feature.
_FEATURES = {"mma": (80, 999), "async": (80, 999), "bulk": (90, 999), "wgmma": (90, 90), "tcgen05": (100, 100)}
# The most shared memory for one block, by capability. Capabilities that are not listed have 99 KiB.
_SHARED_KIB = {70: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}


@functools.cache
def cpu_info() -> dict[str, str]:
    """The first processor's entry in /proc/cpuinfo."""
    try:
        with Path("/proc/cpuinfo").open(errors="replace") as file:
            entry = file.read(1 << 13).partition("\n\n")[0]
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in entry.splitlines())}


def host_target() -> Target:
    """The widest instruction set of this CPU."""
    if platform.machine() in ("aarch64", "arm64"):
        return CPU_TARGETS["neon"]
    present = {f"-m{flag}" for flag in cpu_info().get("flags", "").split()}
    return next(CPU_TARGETS[name] for name in _X86 if present.issuperset(CPU_TARGETS[name].flags))


def cuda_target(capability: int) -> Target:
    arch = f"{capability}a" if capability in _ARCHITECTURE_SPECIFIC else str(capability)
    flags = (f"-gencode=arch=compute_{arch},code=sm_{arch}",)
    shared = _SHARED_KIB.get(capability, 99) * 1024
    return Target(f"sm_{capability}", "cuda", flags, capability=capability, shared_bytes=shared)


def get_target(name: str) -> Target:
    name = name.strip().lower()
    if name == "cpu":
        return host_target()
    if name in CPU_TARGETS:
        return CPU_TARGETS[name]
    if name == "emulator":
        flags = _AVX2 if host_target().runs("avx2") else ()
        return Target(name, "cuda", flags, capability=90, shared_bytes=_SHARED_KIB[90] * 1024)
    if match := re.fullmatch(r"sm_?([0-9]{2,3})a?", name):
        return cuda_target(int(match[1]))
    raise InputError(f"unknown target {name!r}: use cpu, {', '.join(CPU_TARGETS)}, emulator, or a GPU such as sm_90")
