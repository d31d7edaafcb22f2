"""What this machine's own compilers build must load on older systems. test_compilers.py tries real ones."""

import ctypes
from dataclasses import replace

import pytest
import torch

from tests.support.commands import run
from tests.support.op_files import binary_of, evaluator_of
from tests.support.parts import PACKED, WARP
from tests.support.portability import exponentials, library_in, too_new
from tuner.variants.build import portability
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import TRANSLATION_UNIT, recipe_for
from tuner.variants.build.toolchain import Compiler, find_cxx
from tuner.variants.load.shared_library import load_shared_library
from tuner.variants.spec.targets import get_target

CPU = get_target("cpu")


def test_a_built_in_kernel_needs_nothing_new(tmp_path):
    assert too_new(build(recipe_for(PACKED, CPU)), tmp_path) == set()


@pytest.mark.parametrize("family", ["library_calls", "openmp"])
def test_a_users_function_needs_nothing_new_and_is_right(tmp_path, family):
    op = exponentials(tmp_path)
    binary = binary_of(op, family)
    assert too_new(binary, tmp_path) == set()
    finding = evaluator_of(op, "100").gate(binary)
    assert finding.ok, finding.message


def test_without_a_static_cpp_library_a_function_still_builds(tmp_path, monkeypatch):
    op = exponentials(tmp_path)
    monkeypatch.setattr(portability, "has_library", lambda *_: False)
    assert evaluator_of(op, "100").gate(binary_of(op, "openmp")).ok


@pytest.mark.full
@pytest.mark.parametrize("is_built_in", [True, False])
def test_a_cuda_binary_needs_nothing_new_and_reaches_its_runtime(tmp_path, nvcc, is_built_in):
    binary = build(recipe_for(WARP if is_built_in else exponentials(tmp_path).variant("grid"), get_target("sm_90")))
    assert too_new(binary, tmp_path) == set()
    assert load_shared_library(library_in(binary)).describe(2) == b"out of memory"


@pytest.mark.parametrize(
    ("source", "flags", "needs_libomp"),
    [
        ("#pragma omp simd\nint compute_now;", (), False),
        ("#pragma omp parallel for", (), True),
        ('_Pragma("omp parallel")', (), True),
        ("int n = omp_get_max_threads();", (), True),
        ("#include <Eigen/Dense>", ("-fopenmp",), True),
    ],
)
def test_clang_links_its_own_openmp_only_for_a_source_that_uses_it(source, flags, needs_libomp):
    recipe = recipe_for(PACKED, CPU)
    recipe = replace(recipe, files={**recipe.files, "own.cpp": source}, flags=(*recipe.flags, *flags))
    found = portability.portable_flags(recipe, Compiler(("clang++",), "Debian clang version 14.0.6"))
    assert ("-fopenmp" in found, "-lgomp" in found) == (needs_libomp, not needs_libomp)


def test_float16_for_compilers_without_it_rounds_as_torch_does(tmp_path):
    """It is tried on every float16, on the floats halfway between them, and on the floats next to those."""
    (tmp_path / TRANSLATION_UNIT).write_text("""#undef __FLT16_MAX__
#include "tuner/float16.h"
extern "C" void narrow(tuner::float16* to, const float* from, int n) { while (n--) to[n] = from[n]; }
extern "C" void widen(float* to, const tuner::float16* from, int n) { while (n--) to[n] = from[n]; }""")
    headers = portability._SOURCES.parents[1]
    run([*find_cxx().command, "-O2", "-shared", "-fPIC", f"-I{headers}", TRANSLATION_UNIT], cwd=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "a.out"))

    def assert_converts(function, x, dtype):
        found, wanted = torch.empty_like(x, dtype=dtype), x.to(dtype)
        function(ctypes.c_void_p(found.data_ptr()), ctypes.c_void_p(x.data_ptr()), len(x))
        torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(found[~x.isnan()].signbit(), wanted[~x.isnan()].signbit())

    halves = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16).view(torch.float16)
    assert_converts(library.widen, halves, torch.float32)
    ties = torch.cat([(halves[1:].float() + halves[:-1].float()) / 2, torch.tensor([65520, 65536, 1e30, 1e-40])])
    near = [ties.nextafter(torch.tensor(limit)) for limit in (-torch.inf, torch.inf)]
    assert_converts(library.narrow, torch.cat([halves.float(), ties, *near]), torch.float16)
