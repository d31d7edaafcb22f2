"""What nvcc makes of the CUDA families of `matmul`."""

import itertools
import re

import pytest

from tests.support.nvcc import TARGETS, compiled_together, opcodes, spilling
from tests.support.starting_points import PRODUCTS_ASKED_AT
from tests.variants.ops.cholesky.test_disassembly import COPIES, PRODUCTS
from tests.variants.ops.matmul_cuda.parts import DIRECT, OPS, TINY, WARPGROUPS
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target


@pytest.fixture(autouse=True)
def _tools(nvcc):
    if not find_cuda_tool("nvdisasm"):
        pytest.skip("needs nvdisasm, which the test extra has")


def examine(variants, target):
    compiled = compiled_together(variants, target)
    assert (spilling(compiled), re.findall("warning|serialized", compiled.remarks)) == ([], [])
    assert not any(kernel.static_shared_bytes for kernel in compiled.kernels)  # the constraints count on that
    used = {opcode for code in opcodes(compiled.sass).values() for opcode in code}
    # Neither a generic address, nor a number narrowed to float32, nor a global atomic, which has no fixed order.
    assert not [opcode for opcode in used if re.match(r"(LD|ST|RED|ATOMG?)\b|F2F\.F32\.F64", opcode)]
    asked = {value for each in variants for value in each.params.values()}
    for name, pattern in (PRODUCTS | COPIES).items():
        assert any(re.match(pattern, opcode) for opcode in used) == (name in asked), name
    return compiled


def test_a_sample_has_its_instructions_and_no_spill():
    sass = examine([TINY, DIRECT, WARPGROUPS], "sm_90").sass
    assert "WARPGROUP.DEPBAR.LE gsb0, 0x1" in sass  # after a chunk, one group of products stays in flight


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_no_starting_point_spills(target):
    sizes = list(itertools.product(*PRODUCTS_ASKED_AT))
    starts = {each for op in OPS for s in sizes for each in op.starting_variants(Shape(op.axes, s), get_target(target))}
    examine(sorted(filter(has_binary, starts), key=lambda each: (each.id, each.dtype)), target)
