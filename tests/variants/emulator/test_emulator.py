"""The emulator earns trust by catching faults planted in the real kernels, and by agreeing with CuTe."""

import ctypes
import importlib.util
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.support.commands import ROOT, run
from tests.support.parts import (
    CHOLESKY,
    DATAFLOW,
    FUSED,
    MERGED,
    PERSISTENT,
    RESIDENT,
    blocked,
    edited,
    shape,
    tiled,
)
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.toolchain import find_cxx
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Emulator

GEMM = "tuner/cuda/gemm/"
ON_WGMMA_F16 = tiled("fused", engine="wgmma_f16")
FAULTS = {
    "no wait for a bulk copy": (DATAFLOW, GEMM + "access/bulk.cuh", "parities_ ^= 1 << slot;", ""),
    "swapped fragments": (
        blocked(),
        GEMM + "engines/warp_product.cuh",
        "2 * step + lane / 16",
        "2 * step + 1 - lane / 16",
    ),
    "no wait for wgmma": (FUSED, GEMM + "engines/wgmma.cuh", "cuda::wgmma_end(d);", ""),
    "no swizzle": (FUSED, "tuner/cuda/descriptors.cuh", "(p ^ (row & 7))", "p"),
    "one accumulator in tensor memory": (
        PERSISTENT,
        GEMM + "engines/tcgen05.cuh",
        "(turn_ ^ 1) * Span",
        "turn_ * Span",
    ),
    "no grid barrier": (PERSISTENT, "persistent.cuh", "grid_barrier(done, 1);  // the panel", "//"),
    "no wait for the diagonal": (DATAFLOW, "left_looking.cuh", "order.finished(j, j, j);", "__syncthreads();"),
    "no wait for a tile's own row": (DATAFLOW, "dataflow.cuh", "return i == j ?", "return true ?"),
    "a release before the block has written": (DATAFLOW, "dataflow.cuh", "__syncthreads();  // the whole", "//"),
    "no scale for the halves": (DATAFLOW, GEMM + "formats.cuh", "kScaled = true", "kScaled = false"),
    "a fold before its products end": (MERGED, GEMM + "engines/wgmma_f16.cuh", "wgmma_wait<1>", "wgmma_wait<2>"),
    "no drain after the last chunk": (
        ON_WGMMA_F16,
        GEMM + "engines/wgmma_f16.cuh",
        "cuda::wgmma_wait<0>(sums.small);",
        "",
    ),
    "no wait for the carried tile": (MERGED, "merged.cuh", "cuda::acquire_above(beside.counter, 0);", ";"),
    "no wait for the last square": (MERGED, "merged.cuh", "first_step + 2 * b);", "first_step + b);"),
    "no wait for the square below": (MERGED, "merged.cuh", "first_step + 2 * b + 1", "first_step + 2 * b"),
}
REFUSALS = {
    "deadlock": (PERSISTENT, "persistent.cuh", "launcher.cooperate();", ""),
    "does not fit": (PERSISTENT, "persistent.cuh", "launcher.capacity(Blocks), step.update_pieces()", "17, 17"),
    "misaligned": (blocked(), GEMM + "access/async.cuh", "threadIdx.x, rows_);", "threadIdx.x, rows_->at + 1);"),
    "no permission": (DATAFLOW, "tuner/cuda/launch.cuh", "if (shared_bytes) once(", "if (false) once("),
    "without freeing": (PERSISTENT, "persistent.cuh", "update.close();", ""),
}
QUICK = (
    "no wait for wgmma",
    "no wait for the diagonal",
    "no grid barrier",
    "a fold before its products end",
    "deadlock",
)


def sampled(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in names]


@pytest.fixture(scope="module")
def evaluator():
    return Evaluator(Experiment(CHOLESKY, shape("2x200"), "strict"), Emulator())


def recipe(variant):
    return recipe_for(variant, Emulator().target)


def planted(name):
    variant, *edit = (FAULTS | REFUSALS)[name]
    return edited(recipe(variant), *edit)


@pytest.mark.builds(device="emulator")
@pytest.mark.parametrize("variant", list(dict.fromkeys(each[0] for each in (FAULTS | REFUSALS).values())), ids=str)
def test_the_kernels_pass_before_anything_is_planted(evaluator, variant):
    assert evaluator.gate(build(recipe(variant))).ok


@pytest.mark.builds(recipes=lambda fault: [planted(fault)])
@pytest.mark.parametrize("fault", sampled(FAULTS))
def test_a_planted_fault_is_caught(evaluator, fault):
    assert evaluator.gate(build(planted(fault))).outcome in ("wrong", "launch_error")


@pytest.mark.builds(recipes=lambda cause: [planted(cause)])
@pytest.mark.parametrize("cause", sampled(REFUSALS))
def test_what_a_gpu_would_refuse_is_refused(evaluator, cause):
    finding = evaluator.gate(build(planted(cause)))
    assert finding.outcome == "launch_error"
    assert cause in finding.message


def test_the_portable_fiber_switch_works(evaluator):
    plain = recipe(RESIDENT)
    assert evaluator.check_at(build(replace(plain, flags=(*plain.flags, "-DEMULATOR_UCONTEXT"))), shape("2x40")).ok


def test_the_emulator_is_never_timed(evaluator):
    with pytest.raises(InputError, match="cannot time"):
        evaluator.trial(build(recipe(blocked())))


@pytest.mark.full
def test_fragments_swizzles_and_descriptors_agree_with_cute(nvcc, tmp_path):
    package = importlib.util.find_spec("cutlass_library")
    if package is None:
        pytest.skip("needs CuTe's headers: pip install --no-deps nvidia-cutlass")
    headers = Path(package.origin).parent / "source" / "include"
    source = Path(__file__).with_name("cute_layouts.cu")
    run(
        [
            *nvcc.command,
            "-std=c++17",
            "-w",
            f"-I{headers}",
            f"-I{ROOT}/variants",
            source,
            "-o",
            tmp_path / "cute",
        ]
    )
    counts = re.findall(r"^(.+): (\d+) agree, (\d+) differ$", run([tmp_path / "cute"]).stdout, re.MULTILINE)
    assert len(counts) == 12
    assert [name for name, agree, differ in counts if agree == "0" or differ != "0"] == []


def test_halves_agree_with_torch(tmp_path):
    source = """#include "numbers.h"
    extern "C" void convert(const float* x, uint16_t* bits, float* back, int count) {
      for (int i = 0; i < count; ++i) back[i] = emulator::as_half(bits[i] = emulator::nearest_half(x[i]));
    }"""
    (tmp_path / "halves.cpp").write_text(source)
    run([*find_cxx().command, "-shared", "-fPIC", f"-I{ROOT}/variants/emulator", "halves.cpp"], cwd=tmp_path)
    every = torch.arange(0x7C01, dtype=torch.int16).view(torch.float16).float()
    x = torch.cat([every, -(every[1:] + every[:-1]) / 2, torch.randn(9999) * torch.logspace(-9, 6, 9999)])
    halves, back = torch.empty_like(x, dtype=torch.float16), torch.empty_like(x)
    ctypes.CDLL(tmp_path / "a.out").convert(*(ctypes.c_void_p(each.data_ptr()) for each in (x, halves, back)), len(x))
    assert torch.equal(halves, x.half())
    assert torch.equal(back, x.half().float())
