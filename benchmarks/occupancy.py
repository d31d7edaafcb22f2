"""How many blocks of a compiled kernel can be resident on one streaming multiprocessor (SM)."""

from tuner.variants.build.disassembly import KernelReport
from tuner.variants.spec.family import Footprint
from tuner.variants.spec.targets import Target


def most_warps(target: Target) -> int:
    if target.capability in (70, 80, 90, 100, 103):
        return 64
    return 32 if target.capability == 75 else 48


def blocks_per_sm(kernel: KernelReport, footprint: Footprint, target: Target) -> int:
    """As far as the SM's registers, shared memory and warps allow."""
    # Each of an SM's four schedulers has 512 registers for each lane, which are allocated in multiples of eight.
    warps = min(4 * (512 // (-(-kernel.registers // 8) * 8)), most_warps(target))
    shared = target.blocks_that_fit(footprint.shared_bytes + kernel.static_shared_bytes)
    return min(warps // -(-footprint.threads // 32), shared, most_warps(target) // 2)
