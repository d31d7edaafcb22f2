"""The emulator runs what nvcc compiles, and accepts every correct way to share memory."""

import pytest
import torch

from tests.support.parts import CHOLESKY, DATAFLOW, FUSED, PERSISTENT, RESIDENT, blocked, shape
from tests.variants.emulator.units import COMMON_NAMES, LaunchError, Unit, compile_with_nvcc, ordinary_recipe, source
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Emulator


@pytest.fixture(scope="module")
def unit():
    return Unit(source("features.cu"), defines=COMMON_NAMES)


def counter():
    return torch.zeros((), dtype=torch.int32)


@pytest.mark.parametrize(
    ("kernel", "threads"),
    [
        ("static_shared", 64),
        ("barriers", 70),
        ("warp_functions", 64),
        ("groups", 64),
        ("atomics", 64),
        ("harmless_overlaps", 64),
        ("blocks_wait", 64),
    ],
)
def test_a_kernel_passes_its_own_assertions_under_many_schedules(unit, kernel, threads):
    done = counter()
    for _ in range(8):
        unit.launch(kernel, 19, threads, done=done)
    assert done == 8 * 19 * threads


def test_threads_and_blocks_have_three_axes(unit):
    sizes = (2, 3, 4, 3, 5, 7)
    seen = torch.zeros(sizes, dtype=torch.int32)
    unit.launch("indices", (4, 3, 2), (7, 5, 3), done=counter(), seen=seen)
    places = torch.cartesian_prod(*map(torch.arange, sizes))
    assert torch.equal(seen.flatten(), (places * 10 ** torch.arange(5, -1, -1)).sum(1))


@pytest.mark.parametrize(
    ("grid", "block"),
    [((1, 65536), 1), ((1, 1, 65536), 1), (2**31, 1), ((1, 0), 1), (1, (1, 1, 65)), (1, (33, 32)), (1, (1, 1, 0))],
)
def test_a_size_beyond_the_limits_of_cuda_is_refused(unit, grid, block):
    with pytest.raises(LaunchError, match="impossible size"):
        unit.launch("groups", grid, block, done=counter())


@pytest.mark.parametrize("count", [256, 40_000])
def test_every_extern_shared_array_is_the_same_memory(unit, count):
    unit.launch("dynamic_shared", 18, 64, 4 * count, done=(done := counter()), count=count)
    assert done == 18 * 64


def test_intrinsics_and_printf(unit, capfd):
    unit.launch("arithmetic", 1, 2, done=(done := counter()), one=1)
    unit.library.fflush(None)
    assert done == 2
    assert "__shared__ in a string, from thread 1\n" in capfd.readouterr().out


def test_host_code_can_launch_with_chevrons(unit):
    assert unit.library.host_program() == 0


@pytest.mark.parametrize("name", ["features.cu", pytest.param("numbers.cu", marks=pytest.mark.full)])
def test_nvcc_takes_the_same_source(nvcc, tmp_path, name):
    assert compile_with_nvcc(nvcc, source(name), tmp_path).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "variant",
    [RESIDENT, *(pytest.param(each, marks=pytest.mark.full) for each in (blocked(), FUSED, PERSISTENT, DATAFLOW))],
    ids=str,
)
def test_kernels_that_use_the_shared_headers_pass_the_checks(variant):
    evaluator = Evaluator(Experiment(CHOLESKY, shape("2x200"), "strict"), Emulator())
    binary = build(ordinary_recipe(recipe_for(variant, Emulator().target).files))
    finding = evaluator.check_at(binary, shape("2x40" if variant == RESIDENT else "2x200"))
    assert finding.ok, finding.message
