"""The calls of the CUDA runtime that a launch makes: counted on the emulator, and with nvcc's builds on a stand-in."""

import ctypes
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from tests.support.commands import ROOT, run
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.op_files import add_rows
from tests.support.parts import CHOLESKY, DATAFLOW, ON_THE_EMULATOR, PERSISTENT, WARP, binary_of, largest_n, shape, spd
from tests.support.portability import library_in
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import TRANSLATION_UNIT, recipe_for
from tuner.variants.load import shared_library
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.shared_library import int64_array, load_shared_library
from tuner.variants.ops.registry import BY_NAME
from tuner.variants.spec.family import family_of
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

EMULATOR, SM_90 = get_target("emulator"), get_target("sm_90")
# Its dims are the threads and the shared bytes of a block, and whether to cooperate.
FILLS_THE_GPU = """\
#include "tuner/cuda/launch.cuh"
__global__ void nothing(int) {}
struct Filling : tuner::cuda::Family {
  static bool supports(const int64_t*) { return true; }
  static int run(const tuner::Call& call) {
    tuner::cuda::Launcher launcher(nothing, call.dims[0], call.dims[1], call.stream);
    if (call.dims[2]) launcher.cooperate();
    return launcher(launcher.capacity(1000), 0);
  }
};
TUNER_EXPORT(Filling)
"""


def one_variant_of_each_family():
    for variant in ON_THE_EMULATOR:
        yield pytest.param(
            CHOLESKY, variant, shape(f"2x{min(150, largest_n(variant))}"), id=f"cholesky/{variant.family}"
        )
    for op, *_ in BY_NAME.values():
        if op.name != CHOLESKY.name:
            sizes = Shape.of(op.axes, {axis: 40 if axis == "n" else 2 for axis in op.axes})
            firsts = {each.family: each for each in reversed(op.legal(sizes, EMULATOR)) if family_of(each).template}
            yield from (pytest.param(op, each, sizes, id=f"{op.name}/{name}") for name, each in firsts.items())


def counted(kernel, inputs):
    """The launches of one call, and its calls of the runtime that are neither launches nor fills."""
    library, record = kernel.contents.shared_library.handle, (ctypes.c_int64 * 5)()
    library.emulator_take_record(record)
    library.emulator_take_questions()
    kernel(*inputs)
    library.emulator_take_record(record)
    return record[0], library.emulator_take_questions()


@pytest.mark.parametrize(("op", "variant", "sizes"), list(one_variant_of_each_family()))
def test_a_warm_call_only_launches_and_fills(op, variant, sizes):
    kernel = Kernel(op, binary_of(variant, "emulator"), EmulatedGpu())
    inputs = op.gate.timing_case(sizes, "strict", torch.device("cpu")).inputs
    launches, _ = counted(kernel, inputs)
    assert launches > 0
    assert counted(kernel, inputs) == (launches, 0)


def test_each_gpu_and_each_thread_asks_for_itself():
    kernels, a = [Kernel(CHOLESKY, binary_of(DATAFLOW, "emulator"), EmulatedGpu(index)) for index in (0, 1)], spd(2, 70)

    def asked():
        return [counted(kernel, [a])[1] > 0 for kernel in kernels * 2]

    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(asked).result() == [True, True, False, False]


class StandIn:
    def __init__(self, path):
        self.path, self.library = path, ctypes.CDLL(str(path))
        self.library.stand_in_take_calls.restype = ctypes.c_char_p

    def set(self, **values):
        for name, value in values.items():
            ctypes.c_int.in_dll(self.library, f"stand_in_{name}").value = value

    def build(self, recipe):
        flags = [flag.replace("--cudart=static", "--cudart=none") for flag in recipe.flags]
        return build(replace(recipe, flags=(*flags, "--cudadevrt=none", f"-Xlinker={self.path}")))

    def calls(self, function, *arguments):
        self.library.stand_in_take_calls()
        function(*arguments)
        return self.library.stand_in_take_calls().decode().split(";")[:-1]


@pytest.fixture(scope="module")
def stand_in(nvcc, tmp_path_factory):
    """Its symbols have a version, or a CUDA build of torch would put its own runtime in their place."""
    folder, source = tmp_path_factory.mktemp("runtime"), ROOT / "tests/support/stand_in_runtime.cpp"
    (folder / "versions").write_text("STAND_IN { global: *; };")
    flags = ["-shared", "-Xcompiler=-fPIC", "--cudart=none", "--cudadevrt=none", "-Xlinker=--version-script=versions"]
    run([*nvcc.command, *flags, source, "-o", path := folder / "stand_in.so"], cwd=folder)
    return StandIn(path)


@pytest.fixture(scope="module")
def filling(stand_in):
    recipe = recipe_for(DATAFLOW, SM_90)
    return stand_in.build(replace(recipe, files={**recipe.files, TRANSLATION_UNIT: FILLS_THE_GPU}))


def fill(run, *dims):
    assert run(None, int64_array(dims), None, None, None, 0) == 0


def unannounced(binary, folder):
    """`tuner_run`, as a loader has it that shares one copy among all GPUs."""
    (folder / "shared.so").write_bytes(binary)
    return ctypes.CDLL(str(folder / "shared.so")).tuner_run


def test_capacity_agrees_with_nvidias_calculator_and_not_with_the_occupancy_api(stand_in, filling, tmp_path):
    run = unannounced(filling, tmp_path)
    for device, registers, threads, shared in itertools.product(
        (0, 1), (16, 40, 65, 168, 255), (32, 96, 128, 250, 1024), (0, 1000, 32_800, 49_900, 75_000)
    ):
        stand_in.set(device=device, registers=registers)
        calls = stand_in.calls(fill, run, threads, shared, 0)
        assert "occupancy" not in calls
        assert calls[-1] == f"launch {stand_in.library.stand_in_capacity(threads, shared)}"


@pytest.mark.parametrize(("cooperative", "grids"), [(0, (132 * 3, 72)), (1, (132, 72))])
def test_two_gpus_that_differ_each_get_their_own_grid_and_permission(stand_in, filling, tmp_path, cooperative, grids):
    shared_copy = unannounced(filling, tmp_path)
    for is_warm, device in itertools.product((False, True), (0, 1)):
        stand_in.set(device=device, registers=32)
        calls = stand_in.calls(fill, load_shared_library(filling, device).run, 128, 60_000, cooperative)
        assert (calls[-1], len(calls) == 1) == (f"launch {grids[device]}", is_warm)
        assert stand_in.calls(fill, shared_copy, 128, 60_000, cooperative)[-1] == calls[-1]


@pytest.mark.parametrize("shared_bytes", [48 * 1024, SM_90.shared_bytes - 256])
def test_static_shared_memory_is_left_out_of_the_permission(stand_in, filling, tmp_path, shared_bytes):
    """The stand-in gives every kernel 256 static bytes."""
    stand_in.set(device=0)
    assert stand_in.calls(fill, unannounced(filling, tmp_path), 128, shared_bytes, 0)[-1].startswith("launch")


@pytest.mark.parametrize("is_built_in", [True, False])
def test_no_library_of_ours_can_bind_to_torchs_runtime(nvcc, tmp_path, is_built_in):
    """The loader can bind only what the dynamic symbol table names, whether as wanted or as offered."""
    variant = WARP if is_built_in else add_rows(tmp_path).variant("grid/BLOCK=32,UNROLL=2")
    (path := tmp_path / "ours.so").write_bytes(library_in(binary_of(variant, "sm_90")))
    listing = run(["readelf", "--wide", "--dynamic", "--dyn-syms", path]).stdout
    assert "tuner_run" in listing
    assert re.findall(r"\b_*cu(?:da|[A-Z])\w+|libcuda\w*", listing) == []


@pytest.mark.parametrize(("shared_bytes", "permits"), [(0, 0), (128, 0), (49_000, 1), (100_000, 1)])
def test_a_plain_kernel_is_given_its_shared_memory_once(stand_in, tmp_path, monkeypatch, shared_bytes, permits):
    op = add_rows(tmp_path, ("4 * BLOCK", str(shared_bytes)))
    binary = stand_in.build(recipe_for(op.variant("grid/BLOCK=32,UNROLL=2"), SM_90))
    inputs = torch.zeros(5, dtype=torch.int64), torch.ones(3, 8), torch.ones(5, 8)
    stand_in.set(device=0)
    monkeypatch.setattr(shared_library, "_loaded", {})  # so that no earlier case has warmed it
    plan = Kernel(op, binary, EmulatedGpu()).plan(*inputs)
    cold, warm = (stand_in.calls(plan, *inputs, 1.0) for _ in range(2))
    assert (cold.count("permit"), warm) == (permits, ["launch 5"])


@pytest.mark.full
@pytest.mark.parametrize(("variant", "per_sm"), [(DATAFLOW, 2), (PERSISTENT, 1)], ids=str)
def test_a_real_build_on_sm_100_fills_the_gpu_whatever_the_occupancy_api_says(stand_in, variant, per_sm):
    kernel = Kernel(CHOLESKY, stand_in.build(recipe_for(variant, get_target("sm_100"))), EmulatedGpu())
    a = torch.empty(512, 256, 256)
    stand_in.set(device=0, registers=168)
    kernel(a)
    assert stand_in.calls(kernel, a) == ["fill", f"launch {132 * per_sm}"]
