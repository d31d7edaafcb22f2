"""The emulator's CUB and wmma."""

import math

import pytest
import torch

from tests.variants.emulator.units import LaunchError, Unit, compile_with_nvcc, source


@pytest.fixture(scope="module")
def unit():
    return Unit(source("libraries.cu"))


@pytest.mark.parametrize(
    ("kernel", "block"), [("block_reductions", (35, 2)), ("block_scans", (70,)), ("warps", (64,)), ("products", (32,))]
)
def test_a_kernel_passes_its_own_assertions_under_many_schedules(unit, kernel, block):
    done = torch.zeros((), dtype=torch.int32)
    for _ in range(4):
        unit.launch(kernel, 3, block, done=done)
    assert done == 4 * 3 * math.prod(block)


@pytest.mark.parametrize(
    ("kernel", "said"),
    [
        ("reuses_storage", "is in a race: .* `storage`"),
        ("reads_in_every_thread", "fails the assertion `sum == 64`"),
        ("has_another_size", "for 128 threads in a block of another size"),
        ("has_a_ragged_stride", "stride of 18 elements"),
        ("leaves_lanes_out", "without the whole of its warp"),
    ],
)
def test_a_misuse_is_found(unit, kernel, said):
    with pytest.raises(LaunchError, match=said):
        unit.launch(kernel, 3, 64, done=torch.zeros((), dtype=torch.int32))


@pytest.mark.full
def test_nvcc_compiles_the_same_source(nvcc, tmp_path):
    assert b"block_scans" in compile_with_nvcc(nvcc, source("libraries.cu"), tmp_path)
