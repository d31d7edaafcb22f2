"""Old and new compilers, and a real glibc 2.28. `.ci/compilers` installs them and runs these tests."""

import os
import pickle
import platform
import random
import re
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, environment, run
from tests.support.op_files import add_rows, binary_of, evaluator_of, op_in
from tests.support.parts import WARP
from tests.support.portability import exponentials, library_in, too_new
from tests.variants.ops.custom.test_plain_functions import HISTOGRAM
from tests.variants.ops.test_conformance import conform, ours
from tuner.variants.build import ninja
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

FOLDER = Path(os.environ.get("TUNER_TEST_COMPILERS", ""))
TRIPLE = f"{platform.machine()}-conda-linux-gnu"
COMPILERS = {
    "gcc8": FOLDER / f"old/bin/{TRIPLE}-g++",
    "system-clang": "clang++",
    "new-gcc": FOLDER / f"new/bin/{TRIPLE}-g++",
    "new-clang": FOLDER / "new/bin/clang++",
}
CPU = get_target("cpu")
pytestmark = [pytest.mark.full, pytest.mark.skipif(not FOLDER.name, reason="run .ci/compilers")]


@pytest.fixture(params=COMPILERS)
def compiler(request, monkeypatch):
    monkeypatch.setenv("CXX", str(COMPILERS[request.param]))
    return request.param


@pytest.mark.parametrize("op", OPS, ids=repr)
def test_each_built_in_family_passes_the_gate_and_needs_nothing_new(compiler, op, tmp_path):
    """Each compiler and dtype draws its own variant of each family."""
    draw, variants = random.Random(f"{compiler} {op!r}"), ours(op, "cpu")
    for family in dict.fromkeys(each.family for each in variants):
        variant = draw.choice([each for each in variants if each.family == family])
        if (recipe := recipe_for(variant, CPU)).files:
            conform(op, "cpu", variant)
            assert too_new(build(recipe), tmp_path) == set()


def test_users_functions_pass_the_gate_and_need_nothing_new(compiler, tmp_path):
    cases = [(op_in(tmp_path / "c", HISTOGRAM), "plain/UNROLL=2", "100")]
    cases.append((exponentials(tmp_path / "cpp"), "library_calls", "100"))
    for dtype in ("float32", "bfloat16", "float16"):
        cases.append((add_rows(tmp_path / dtype, ('"float32", "bfloat16"', f'"{dtype}",')), "loop/STEP=4", "5x19x7"))
    for op, variant, shape in cases:
        binary = binary_of(op, variant)
        assert too_new(binary, tmp_path) == set(), variant
        finding = evaluator_of(op, shape).gate(binary)
        assert finding.ok, f"{variant} in {op.precision}: {finding.message}"


@pytest.mark.parametrize("compiler", ["gcc8", "new-gcc", "new-clang"], indirect=True)
def test_a_function_with_openmp_needs_libomp_only_from_clang(compiler, tmp_path):
    op = exponentials(tmp_path)
    binary = binary_of(op, "openmp")
    assert {name.partition(".")[0] for name in too_new(binary, tmp_path)} == (
        {"libomp", "VERSION"} if "clang" in compiler else set()
    )
    assert evaluator_of(op, "100").gate(binary).ok


ON_THE_OLD_SYSTEM = """
import os, pickle, sys, torch
from tests.support.op_files import evaluator_of
from tuner.variants.load.shared_library import load_shared_library
from tuner.variants.ops.registry import named_op

kernels, cuda_libraries, unportable = pickle.load(open(sys.argv[1], "rb"))
print(os.confstr("CS_GNU_LIBC_VERSION"))
print(*{line.rpartition("/")[2].strip() for line in open("/proc/self/maps") if "libstdc++" in line})
for op, dtype, shape, binary in kernels:
    finding = evaluator_of(named_op(op, dtype), shape).gate(binary)
    assert finding.ok, finding.message
for library in cuda_libraries:
    assert load_shared_library(library).describe(2) == b"out of memory"
try:
    load_shared_library(unportable)
except Exception as error:
    print(error)
"""


def test_binaries_from_new_systems_run_on_glibc_2_28(tmp_path, monkeypatch, nvcc):
    """Python and torch themselves run on that glibc, and on the C++ library of GCC 8."""
    own = exponentials(tmp_path / "op")
    cuda = [build(recipe_for(variant, get_target("sm_90"))) for variant in (WARP, own.variant("grid"))]
    kernels = []
    for op, compiler in zip(OPS[::3], ("g++", *list(COMPILERS.values())[1:]), strict=False):
        monkeypatch.setenv("CXX", str(compiler))
        shape = op.gate.check_shapes[0]
        variant = next(each for each in op.starting_variants(Shape.parse(op.axes, shape), CPU) if each.params)
        kernels.append((op.name, op.precision.name, shape, build(recipe_for(variant, CPU))))
        for family in ("library_calls",) if "clang" in str(compiler) else ("library_calls", "openmp"):
            kernels.append((str(tmp_path / "op/op.py"), "float64", "100", binary_of(own, family)))
    monkeypatch.setenv("CXX", str(COMPILERS["new-gcc"]))
    monkeypatch.setattr(ninja, "portable_flags", lambda recipe, _: recipe.flags)
    unportable = library_in(binary_of(own, "library_calls"))
    (tmp_path / "binaries").write_bytes(pickle.dumps((kernels, list(map(library_in, cuda)), unportable)))

    glibc, gcc = FOLDER / "old" / TRIPLE / "sysroot/lib64", FOLDER / "old/lib"
    loader = glibc / "ld-2.28.so"
    python = [loader, "--inhibit-cache", "--library-path", f"{glibc}:{gcc}", FOLDER / "python/bin/python"]
    packages = os.pathsep.join([str(ROOT), *(folder for folder in sys.path if folder.endswith("site-packages"))])
    variables = environment(PYTHONPATH=packages, LD_PRELOAD=f"{gcc}/libgcc_s.so.1 {gcc}/libstdc++.so.6")
    printed = run([*python, "-c", ON_THE_OLD_SYSTEM, tmp_path / "binaries"], env=variables).stdout.splitlines()
    assert printed[:2] == ["glibc 2.28", "libstdc++.so.6.0.25"]
    assert re.search("version `GLIBC.*' not found", printed[2])
