"""By the emulator's counts, the CUDA families of `matmul` use memory well in each of the four layouts."""

import itertools
from dataclasses import replace

import pytest

from benchmarks.counting_build import counting, take_sites
from benchmarks.cuda_traffic import Traffic
from tests.variants.ops.matmul_cuda.parts import DIRECT, HALVES, TINY, op_of, operands
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Emulator
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.dense.matrices import in_other_order
from tuner.variants.spec.shape import Shape


@pytest.mark.full
@pytest.mark.parametrize(
    ("chosen", "size"), [(TINY, (64, 4, 4, 4)), (DIRECT, (1, 8, 32, 512)), (HALVES, (1, 64, 64, 64))], ids=str
)
def test_no_layout_wastes_sectors_or_has_many_conflicts(chosen, size):
    op, recipe = op_of(chosen), counting(recipe_for(chosen, Emulator().target))
    kernel, library = Kernel(op, build(recipe), Emulator()), build(replace(recipe, archived={}))
    for a, b in itertools.product(*((x, in_other_order(x)) for x in operands(chosen, *size))):
        kernel(a, b)
        found = Traffic(chosen, Shape(op.axes, size), tuple(take_sites(kernel.contents.shared_library.handle, library)))
        assert found.sectors.least >= (a.nbytes + b.nbytes) / 32
        assert found.sectors.ratio < 1.05
        assert found.wavefronts.ratio < 1.25
