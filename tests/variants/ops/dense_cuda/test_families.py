"""The CUDA families of the solves, the inverse and the backward pass, beyond the sizes that their gates check."""

import random
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.commands import run
from tests.support.parts import edited, launched
from tests.variants.ops.dense_cuda.parts import (
    OPS,
    SAMPLE,
    assert_agrees,
    call_for,
    largest_n,
    op_of,
    shape_for,
    variant,
)
from tests.variants.ops.test_sanitizers import sanitized
from tuner.variants import load_variant
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import KernelError
from tuner.variants.load.devices import Emulator
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import family_of, has_binary
from tuner.variants.spec.targets import get_target

TILED, _, VECTOR, _, _, INVERSE, BACKWARD, *_ = SAMPLE
DRIVEN = [each for each in SAMPLE if family_of(each).driver]
FAULTS = {
    "a tile is used before it is solved": (TILED, "tiled.cuh", "__syncthreads();  // this level", "//"),
    "the second pass starts early": (TILED, "tiled.cuh", "__syncthreads();  // shared memory is free", "//"),
    "elements are used before they are solved": (VECTOR, "vector.cuh", "__syncthreads();  // this level", "//"),
    "W is overwritten while in use": (INVERSE, "cholesky_inverse.cuh", "__syncthreads();  // W is", "//"),
    "a row of W is read before it is whole": (BACKWARD, "cholesky_backward.cuh", "__syncwarp();  // row j", "//"),
}


def scattered(x, draw):
    """The same values, row-major, column-major, or with gaps along every axis and an odd offset."""
    gapped = x.new_empty([2 * size + 1 for size in x.shape])[1::2, 1::2, 1::2].copy_(x)
    return draw.choice([x.contiguous(), x.mT.contiguous().mT, gapped])


@pytest.mark.parametrize("chosen", SAMPLE, ids=str)
@pytest.mark.builds(recipes=lambda chosen: [recipe_for(chosen, Emulator().target)])
def test_any_size_and_layout_agrees_with_torch_and_with_the_footprint(chosen):
    kernel, op, draw = load_variant(chosen, device="emulator"), op_of(chosen), random.Random(0)
    torch.manual_seed(0)
    largest, footprint = largest_n(chosen), family_of(chosen).footprint
    for n in (1, largest, largest - 1, *(draw.randint(2, largest) for _ in range(5))):
        batch = draw.randint(1, 2 + 100 // n)
        k = draw.choice((1, 3) if chosen.family == "vector" else (1, 33, 300 if n < 64 else 70))
        inputs, flags, expected = call_for(op, batch, n, k)
        if footprint:
            launched(kernel)
        result = kernel(*(scattered(x, draw) for x in inputs), **flags)
        assert_agrees(result, expected)
        assert "k" in op.axes or torch.equal(result, result.mT)
        assert not footprint or launched(kernel)[0] == footprint(chosen.params, shape_for(op, batch, n, k))


@pytest.mark.parametrize("chosen", [each for each in SAMPLE if "k" in op_of(each).axes], ids=str)
@pytest.mark.parametrize(("groups", "width"), [(9, 5), (2, 40)])
def test_tiles_cross_the_groups_of_a_broadcast_matrix(chosen, groups, width):
    kernel, op = load_variant(chosen, device="emulator"), op_of(chosen)
    inputs, flags, expected = call_for(op, 1, 37, groups * width)
    place = int(op.name == "solve_triangular")  # of the right-hand sides

    def in_groups(x):
        return x[0].unflatten(1, (groups, width)).transpose(0, 1)

    for b in (in_groups(inputs[place]).contiguous(), in_groups(inputs[place]).mT.contiguous().mT):
        assert_agrees(kernel(*inputs[:place], b, *inputs[place + 1 :], **flags), in_groups(expected))


@pytest.mark.parametrize("op", OPS, ids=repr)
@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_86", "sm_90"])
def test_every_shape_has_a_starting_point_of_ours(op, target):
    for n in (1, 8, 17, 33, 65, 100, 128, 129, 256, 257, 513, 5000):
        for k in (1, 2, 9, 1000):
            shape = shape_for(op, 100_000 if n <= 128 else 1, n, k)
            assert any(map(has_binary, op.starting_variants(shape, get_target(target)))), shape


@pytest.mark.parametrize("chosen", DRIVEN, ids=str)
def test_a_program_that_lets_torch_round_products_does_not_round_a_drivers(chosen):
    kernel, (inputs, flags, expected) = load_variant(chosen, device="emulator"), call_for(op_of(chosen), 2, 100, 40)
    torch.set_float32_matmul_precision("medium")
    try:
        with _Products() as products:
            result = kernel(*inputs, **flags)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.float32 not in products.dtypes
    assert_agrees(result, expected)


@pytest.mark.parametrize("name", ["cholesky_inverse", "cholesky_backward"])
def test_a_driver_multiplies_little_more_than_it_must(name):
    chosen, n = variant(f"{name}/blocked/width=32"), 512
    kernel, (inputs, _, _) = load_variant(chosen, device="cpu"), call_for(op_of(chosen), 1, n, n)
    with _Products() as products:
        kernel(*inputs)
    assert products.flops == pytest.approx(2 * n**3 / 3, rel=0.12)


class _Products(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.flops, self.dtypes = 0, set()

    def __torch_dispatch__(self, function, types, arguments, options=None):
        if "mm" in function.name():
            left, right = arguments[-2:]
            self.flops += 2 * left.numel() * right.shape[-1]
            self.dtypes.add(left.dtype)
        return function(*arguments, **(options or {}))


@pytest.mark.full
@pytest.mark.parametrize("fault", FAULTS)
def test_the_emulator_shows_a_missing_barrier(fault):
    chosen, *edit = FAULTS[fault]
    op, emulator = op_of(chosen), Emulator()
    kernel = Kernel(op, build(edited(recipe_for(chosen, emulator.target), *edit)), emulator)
    inputs, flags, expected = call_for(op, 12, 100, 3)
    is_global = fault == "the second pass starts early"  # a race in global memory shows only in the result
    error, said = (AssertionError, "not close") if is_global else (KernelError, "is in a race")
    with pytest.raises(error, match=said):
        assert_agrees(kernel(*inputs, **flags), expected)


@pytest.mark.full
@pytest.mark.parametrize("chosen", [each for each in SAMPLE if not family_of(each).driver], ids=str)
def test_no_access_strays_outside_a_buffer_or_shared_memory(chosen, tmp_path):
    recipe, main = recipe_for(chosen, get_target("emulator")), Path(__file__).with_name("sanitized_main.cpp")
    command = sanitized(recipe, tmp_path, 12, main)
    assert run([*command, chosen.id, largest_n(chosen), op_of(chosen).precision.itemsize]).stdout == "done\n"


def test_where_products_may_be_rounded_a_blocked_cholesky_solve_is_torchs_own(monkeypatch):
    """On a GPU, two of torch's triangular solves would then use TF32."""
    chosen = variant("cholesky_solve/blocked/kernel=tiled,width=32,passes=2,replay=0")
    inputs, _, expected = call_for(op_of(chosen), 2, 70, 5)
    monkeypatch.setattr("tuner.variants.load.host.float32_products_are_exact", lambda device: False)
    monkeypatch.delattr(torch.linalg, "solve_triangular")
    assert_agrees(load_variant(chosen, device="emulator")(*inputs), expected)
