"""Guard bytes miss a stray read, and the emulator's host would forgive a misaligned one. Sanitizers do not."""

import re
import shutil
from pathlib import Path

import pytest

from benchmarks.counting_build import unchecked
from tests.support.commands import run
from tests.support.parts import (
    DATAFLOW,
    FUSED,
    INTERLEAVED,
    PACKED,
    PERSISTENT,
    RESIDENT,
    WARP,
    blocked,
    edited,
    interleaved,
    packed,
    tiled,
)
from tests.support.programs import FOR_ARM, SANITIZERS, program
from tuner.variants.build.recipe import recipe_for
from tuner.variants.spec.targets import get_target

MAIN = Path(__file__).with_name("sanitized_main.cpp")


def sanitized(recipe, folder, rounds, main=MAIN):
    built = program(unchecked(recipe), main, folder, *SANITIZERS)
    return ["env", "ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0", built, rounds]


def only_in_full(target, *variants):
    return [pytest.param(variant, target, marks=pytest.mark.full) for variant in variants]


@pytest.mark.parametrize(
    ("variant", "target"),
    [
        (PACKED, "cpu"),
        (DATAFLOW, "emulator"),
        (INTERLEAVED, "cpu"),
        (WARP, "emulator"),
        # Where vectors of 16 lanes are not the CPU's own, the compiler makes them of narrower ones.
        *only_in_full("cpu", packed(16, 3, 12, "blocks"), packed(4, 3, 6), interleaved(16, 6, 4), interleaved(4, 2, 2)),
        *only_in_full("emulator", RESIDENT, FUSED, PERSISTENT, blocked(), tiled("fused", 128, 8, 1, "fma", 0, "index")),
    ],
    ids=str,
)
def test_any_size_layout_and_failure_with_no_stray_access(variant, target, tmp_path):
    rounds = 400 if target == "cpu" else 20
    assert run(sanitized(recipe_for(variant, get_target(target)), tmp_path, rounds)).stdout == "right\n"


def test_a_planted_stray_read_is_found(tmp_path):
    recipe = recipe_for(RESIDENT, get_target("emulator"))
    recipe = edited(recipe, "tuner/cuda/square.cuh", "s >= first && s < last", "s >= first && s <= last")
    assert "heap-buffer-overflow" in run(sanitized(recipe, tmp_path, 0), status=1).stderr


@pytest.mark.parametrize("variant", [packed(4, 3, 6, "blocks"), interleaved(4, 4, 4)], ids=str)
def test_neon_is_right_on_an_emulated_cpu(variant, tmp_path):
    if not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    program(recipe_for(variant, get_target("neon")), MAIN, tmp_path, compiler=FOR_ARM)
    assert re.search(r"fmla\s+v\d+\.4s", run(["aarch64-linux-gnu-objdump", "-d", tmp_path / "a.out"]).stdout)
    assert run(["qemu-aarch64", tmp_path / "a.out", 40]).stdout == "right\n"
