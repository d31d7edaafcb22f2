"""The CUDA families of `matmul` on the emulator, beyond what the gate checks."""

import itertools
import math
import random

import pytest
import torch

from tests.support.nvcc import TARGETS
from tests.support.parts import edited, launched
from tests.variants.ops.dense_cuda.test_families import scattered
from tests.variants.ops.matmul_cuda.parts import (
    DIRECT,
    FLOAT64,
    HALVES,
    OPS,
    TINY,
    WARPGROUPS,
    assert_is_product,
    op_of,
    operands,
    tiled,
)
from tuner.variants import load_variant
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import KernelError
from tuner.variants.load.devices import Emulator
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import family_of, has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

# Sizes of 1, ragged edges, several blocks, more than eight rows of tiles, several panels, and few slices and many.
SIZES = {
    "tiny": ((1, 1, 1, 1), (301, 3, 1, 3), (70, 2, 9, 2), (3, 8, 7, 64), (2, 22, 23, 1)),
    "direct": ((1, 1, 1, 1), (3, 70, 33, 65), (1, 530, 40, 1), (2, 1, 5, 300), (1, 3, 25, 9001)),
    "tiled": ((1, 1, 1, 1), (2, 70, 33, 300), (1, 530, 70, 3), (1, 5, 9, 801)),
}
FAULTS = {
    "a copy is read before it is whole": (TINY, "tiny.cuh", "__syncthreads();  // the copies"),
    "a panel is overwritten while in use": (DIRECT, "direct.cuh", "__syncthreads();  // the last panels"),
    "a row is packed before it is scaled": (HALVES, "pack.cuh", "__syncwarp();  // the row"),
    "the sums overwrite a stage in use": (HALVES, "tiled.cuh", "__syncthreads();  // every warp"),
}


def each_of(quick, full=()):
    def decorate(test):
        variants = [*quick, *(pytest.param(each, marks=pytest.mark.full) for each in full)]
        return pytest.mark.parametrize("variant", variants, ids=str)(pytest.mark.builds(device="emulator")(test))

    return decorate


on_tensor_cores = each_of([HALVES], [WARPGROUPS, tiled("tcgen05")])


def edited_kernel(variant, *edit):
    return Kernel(op_of(variant), build(edited(recipe_for(variant, Emulator().target), *edit)), Emulator())


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@each_of([TINY, DIRECT, HALVES], [WARPGROUPS, *FLOAT64])
def test_any_size_and_layout_agrees_with_torch_and_with_the_footprint(variant):
    kernel, draw = load_variant(variant, device="emulator"), random.Random(0)
    for size in SIZES[variant.family]:
        a, b = (scattered(x, draw) for x in operands(variant, *size))
        launched(kernel)
        assert_is_product(result := kernel(a, b), a, b)
        assert launched(kernel)[0] == family_of(variant).footprint(variant.params, Shape(op_of(variant).axes, size))
        assert torch.equal(kernel(a, b), result)  # the emulator draws another order of blocks and warps

        a, b = draw.choice([(a[:1].expand_as(a), b), (a, b[:1].expand_as(b)), (a[..., :1].expand_as(a), b)])
        c = scattered(torch.randn_like(result), draw)
        assert_is_product(kernel(a, b, c, -0.5, 3.0, addend=True), a, b, c, -0.5, 3.0)


@each_of([TINY, DIRECT, HALVES], [WARPGROUPS, tiled("tcgen05")])
def test_infinities_and_nan_reach_only_their_own_rows_and_columns(variant):
    size = (2, 9, 8, 21) if variant is TINY else (1, 70, 40, 530)
    a, b = operands(variant, *size)
    a[:, 1, 3], a[:, -1, -1], a[:, 4], b[:, 5, 2], b[:, 3, 6] = math.inf, math.nan, 0, -math.inf, 0
    result = load_variant(variant, device="emulator")(a, b)
    assert (result[0, 1, 0].isinf(), result[0, 1, 6].isnan(), result[0, 4, 2].isnan()) == (True, True, True)
    assert_is_product(result, a, b)


@on_tensor_cores
@pytest.mark.parametrize("octaves", [10, 14, 20, 60])
def test_a_rows_small_elements_count_where_they_meet_large_ones(variant, octaves):
    a, b = operands(variant, 1, 40, 70, 50)
    scales = 2 ** torch.linspace(-octaves, octaves, 50)
    a, b = a * scales, b / scales[:, None]
    assert_is_product(load_variant(variant, device="emulator")(a, b), a, b)


@on_tensor_cores
def test_rows_and_columns_at_both_ends_of_the_range(variant):
    kernel, (a, b) = load_variant(variant, device="emulator"), operands(variant, 1, 9, 9, 40)
    for left, right in ((2.0**-140, 2.0**120), (2.0**125, 2.0**-125), (2.0**-55, 2.0**-55), (2.0**60, 2.0**60)):
        assert_is_product(kernel(a * left, b * right), a * left, b * right)
    largest = torch.full_like(a, torch.finfo(a.dtype).max)
    assert_is_product(kernel(largest, b * 2.0**-30), largest, b * 2.0**-30)
    assert kernel(largest, b.abs() + 1).isposinf().all()


@pytest.mark.full
def test_ordinary_inputs_stay_on_the_tensor_cores():
    """This kernel marks each square that it would have computed again."""
    call = "Exact::multiply(product, part, shared().again);"
    kernel = edited_kernel(HALVES, "tiled.cuh", call, "*product.result(0).at(part.i, part.j) = 12345;")
    a, b = operands(HALVES, 1, 70, 100, 200)
    sparse, graded = a.relu().tril(-3), a * 2.0 ** torch.linspace(-100, 100, 70)[:, None]
    for x in (a, sparse, graded, (4 * a).softmax(-1), a * (2 * a).exp()):
        assert_is_product(kernel(x, b), x, b)
    a[0, 40, 0] = math.inf
    assert (kernel(a, b)[0] == 12345).nonzero().tolist() == [[32, j] for j in (0, 32, 64, 96)]


@pytest.mark.full
@pytest.mark.parametrize("fault", FAULTS)
def test_the_emulator_shows_a_missing_barrier(fault):
    variant, *edit = FAULTS[fault]
    kernel = edited_kernel(variant, *edit, "//")
    with pytest.raises(KernelError, match="is in a race"):
        kernel(*operands(variant, *((40, 4, 4, 4) if variant is TINY else (2, 64, 64, 200))))


@pytest.mark.parametrize("op", OPS, ids=repr)
@pytest.mark.parametrize("target", TARGETS)
def test_every_shape_has_a_few_starting_points(op, target):
    for sizes in itertools.product((1, 5000), *[(1, 20, 100, 4000)] * 3):
        starts = list(filter(has_binary, op.starting_variants(Shape(op.axes, sizes), get_target(target))))
        assert 1 <= len(starts) <= 4, sizes
        assert min(sizes[1:]) < 4000 or "tiled" in {each.family for each in starts}
