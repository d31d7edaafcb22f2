import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.parts import CHOLESKY, PACKED, blocked, edited
from tuner.variants.build import ninja as building
from tuner.variants.build.ninja import build, build_libraries
from tuner.variants.build.recipe import TRANSLATION_UNIT, recipe_for
from tuner.variants.errors import BuildError, KernelError
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.targets import get_target

RECIPE = recipe_for(PACKED, get_target("cpu"))
SMALL = replace(RECIPE, files={TRANSLATION_UNIT: "int one;"})


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a cache: $HOME's"
    monkeypatch.setenv("TUNER_CACHE", str(folder))
    return folder


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Makes $CXX a script that runs `before` and then the real compiler."""

    def install(before="", version="1"):
        script = tmp_path / "my $tools" / "c++"
        script.parent.mkdir(exist_ok=True)
        script.write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && echo {version} && exit\n{before}\nexec {shutil.which("g++")} "$@"\n'
        )
        script.chmod(0o755)
        monkeypatch.setenv("CXX", f"'{script}'")

    return install


def test_the_cache_is_keyed_by_headers_and_compiler(cache, compiler, tmp_path):
    runs = tmp_path / "runs"
    count = f'case "$*" in *variant.so) echo >> {runs};; esac'
    compiler(count)
    first = build(RECIPE)
    assert build(RECIPE) == first
    assert len(runs.read_text()) == 1
    build(edited(RECIPE, "tuner/cpu/simd.h", "#pragma once", "#pragma once\n"))
    compiler(count, version="2")
    build(RECIPE)
    assert len(runs.read_text()) == 3


def test_an_edited_wrapper_is_another_compiler(cache, compiler):
    compiler()
    build(SMALL)
    compiler('case "$*" in *variant.so) echo edited; exit 1;; esac')
    with pytest.raises(BuildError, match=r"^edited$"):
        build(SMALL)


def test_one_graph_builds_each_recipe_once_and_keeps_each_failure_apart(cache, compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("NINJA_STATUS", "a user's own ")
    compiler(f'case "$*" in *variant.so) echo >> {tmp_path}/runs;; esac')
    broken = [edited(SMALL, TRANSLATION_UNIT, "int", f"#error fault {number}\nint") for number in range(2)]
    warning = edited(SMALL, TRANSLATION_UNIT, "int", "#warning harmless\nint")
    first, small, second, warned, again = build_libraries([broken[0], SMALL, broken[1], warning, SMALL])
    assert [set(re.findall(r"fault \d|harmless|ninja|FAILED", str(each))) for each in (first, second)] == [
        {"fault 0"},
        {"fault 1"},
    ]
    assert (small, again, warned) == (build(SMALL), small, build(warning))
    assert len((tmp_path / "runs").read_text()) == 4


def test_a_recipe_holds_only_what_its_variant_includes():
    real, emulated = (recipe_for(blocked(), get_target(name)) for name in ("sm_90", "emulator"))
    assert not any("cuda" in name for name in RECIPE.files)
    replaced = {name for name in real.files if real.files[name] != emulated.files[name]}
    assert replaced == {"tuner/cuda/instructions.cuh", "tuner/cuda/ordering.cuh"}


def test_a_damaged_entry_is_built_again(cache):
    first = build(RECIPE)
    (entry,) = cache.glob("*.so")
    entry.write_bytes(entry.read_bytes()[:5000])
    assert build(RECIPE) == first


def test_a_killed_compiler_leaves_nothing_in_the_way(cache, compiler, tmp_path):
    die = f"[ -e {tmp_path}/once ] || {{ touch {tmp_path}/once; echo half > variant.so; kill -9 $$; }}"
    compiler(f'case "$*" in *variant.so) {die};; esac')
    with pytest.raises(BuildError):
        build(RECIPE)
    assert Kernel(CHOLESKY, build(RECIPE), Device())


def test_a_compiler_that_hangs_is_stopped(cache, compiler, monkeypatch):
    compiler('case "$*" in *-o*) sleep 60;; esac')
    monkeypatch.setattr(building, "TIME_LIMIT_S", 0.2)
    with pytest.raises(BuildError, match="timeout"):
        build(RECIPE)


def test_builds_of_one_variant_can_race(cache):
    with ThreadPoolExecutor(3) as threads:
        assert len(set(threads.map(build, [RECIPE] * 3))) == 1
    assert len(list(cache.rglob("*.so"))) == 1


def test_errors_name_their_cause(cache, monkeypatch):
    with pytest.raises(BuildError, match=r"packed.hpp.*planted"):
        build(edited(RECIPE, "packed.hpp", "#pragma once", "#error planted"))
    with pytest.raises(KernelError, match="ABI version 2"):
        Kernel(CHOLESKY, build(edited(RECIPE, "tuner/abi.h", "kAbiVersion = 1", "kAbiVersion = 2")), Device())
    with pytest.raises(KernelError, match="does not load"):
        Kernel(CHOLESKY, b"not a library", Device())
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BuildError, match=r"no C\+\+ compiler at \$CXX=no-such-compiler"):
        build(RECIPE)


@pytest.mark.parametrize("target", ["avx512", "avx2", "sse2"])
def test_packed_builds_for_every_x86_target(target):
    if Device().target.name == "neon":
        pytest.skip("needs an x86 compiler")
    assert build(recipe_for(PACKED, get_target(target))).startswith(b"\x7fELF")
