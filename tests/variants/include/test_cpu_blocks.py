"""The microkernel and the sharing of work, apart from any op."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import ROOT, run
from tuner.variants.build.toolchain import find_cxx


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("cpu_blocks") / "program"
    flags = ["-std=c++17", "-O1", "-fsanitize=address", f"-I{ROOT / 'variants/include'}"]
    run([*find_cxx().command, *flags, str(Path(__file__).with_name("cpu_blocks.cpp")), "-l:libgomp.so.1", f"-o{path}"])
    return path


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_each_piece_is_done_once_even_by_fewer_threads_than_were_asked_for(program, limit):
    settings = {"OMP_THREAD_LIMIT": str(limit), "OMP_WAIT_POLICY": "passive", "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run([program], env=os.environ | settings, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("done\n", "")
