"""What nvcc makes of the CUDA families of the solves, the inverse and the backward pass."""

import itertools
import re

import pytest

from tests.support.nvcc import TARGETS, compiled_together, opcodes, spilling
from tests.variants.ops.dense_cuda.parts import OPS, shape_for, variant
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.spec.family import family_of
from tuner.variants.spec.targets import get_target


@pytest.fixture(autouse=True)
def _tools(nvcc):
    if not find_cuda_tool("nvdisasm"):
        pytest.skip("needs nvdisasm, which the test extra has")


def examine(variants, target):
    compiled = compiled_together(variants, target)
    assert (spilling(compiled), "warning" in compiled.remarks) == ([], False)
    assert not any(kernel.static_shared_bytes for kernel in compiled.kernels)  # the constraints count on that
    kernels = opcodes(compiled.sass)
    assert kernels
    for symbol, code in kernels.items():
        assert code["DFMA" if "kernelId" in symbol else "FFMA"] >= 8, symbol
        # Neither a generic address, nor a number narrowed to float32, nor the read-only path, which would not see
        # what a first pass has written.
        assert not [opcode for opcode in code if re.match(r"(LD|ST)\b|F2F\.F32\.F64|LDG.*CONSTANT", opcode)], symbol
        assert any(opcode.startswith("LDS.128") for opcode in code), symbol


@pytest.mark.parametrize(
    ("chosen", "target"),
    [
        (variant("cholesky_solve/tiled/edge=32,threads=128,rounds=1"), "sm_80"),
        (variant("solve_triangular/vector/edge=32,threads=128", "float64"), "sm_90"),
        (variant("cholesky_backward/resident/edge=32,threads=128", "float64"), "sm_100"),
    ],
    ids=str,
)
def test_a_sample_has_its_instructions_and_no_spill(chosen, target):
    examine([chosen], target)


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("are_solves", [True, False], ids=["solves", "symmetric"])
def test_no_starting_point_spills(target, are_solves):
    sizes = list(itertools.product((1, 4096), (8, 16, 32, 64, 128, 256, 2048), (1, 8, 256)))
    ops = [op for op in OPS if ("k" in op.axes) == are_solves]
    starts = {
        (op, each): each
        for op in ops
        for size in sizes
        for each in op.starting_variants(shape_for(op, *size), get_target(target))
    }
    examine([each for each in starts.values() if family_of(each).template], target)
