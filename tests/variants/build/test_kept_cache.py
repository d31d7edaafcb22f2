"""The tests' own build cache, and what is built ahead of them."""

import os
import sys

import pytest

from tests.support import build_cache
from tests.support.commands import ROOT, environment, run

TESTS = """
import os, pathlib, pytest
from tests.support.parts import PACKED, interleaved, packed

@pytest.mark.builds(device="cpu")
@pytest.mark.parametrize("variant", [PACKED, interleaved(), pytest.param(packed(vectors=3), marks=pytest.mark.full)])
def test_both_are_there_already(variant):
    assert len(list(pathlib.Path(os.environ["TUNER_CACHE"]).glob("*.so"))) == 2
"""


@pytest.fixture(autouse=True)
def _empty(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_TEST_CACHE", str(tmp_path / "kept"))
    build_cache.folder.cache_clear()
    yield
    build_cache.folder.cache_clear()


def test_what_will_run_is_built_before_any_worker_begins(tmp_path):
    (tmp_path / "test_ahead.py").write_text(TESTS)
    options = ["-c", ROOT / "pyproject.toml", "-p", "tests.conftest", "-p", "no:cacheprovider", "-n2"]
    command = [sys.executable, "-m", "pytest", *options, f"--basetemp={tmp_path}/base", "test_ahead.py"]
    assert "2 passed, 1 skipped" in run(command, cwd=tmp_path, env=environment()).stdout


def test_a_result_is_made_again_for_another_key_or_other_headers(monkeypatch):
    numbers = iter(range(9))
    assert [build_cache.kept(numbers.__next__, key) for key in "aba"] == [0, 1, 0]
    monkeypatch.setenv("CPATH", "elsewhere")
    build_cache.folder.cache_clear()
    assert build_cache.kept(numbers.__next__, "a") == 2


def test_trimming_keeps_what_was_used_last_and_no_table():
    names = ("builds-1/a.so", "builds-2/b.kept", "builds-1/c.so", "builds-1/tables/d.parquet")
    paths = [build_cache.root() / name for name in names]
    for used, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(10))
        os.utime(path, (used, used))
    build_cache.trim(most_bytes=25)
    assert [path.exists() for path in paths] == [False, True, True, False]
