"""What `tuner run` loads before a program can begin."""

import sys

import pytest

from tests.support.commands import TUNER, environment, run
from tests.support.parts import row_for
from tuner.program.decoded import read_and_keep, recall
from tuner.runtime.source import source_of
from tuner.store import table
from tuner.store.errors import TableError
from tuner.store.releases import Releases

PROGRAM = """
import sys, torch, tuner
torch.set_num_threads(1)
print(tuner.load_dispatch().select("cholesky", batch=1, n=8).match, "pyarrow" in sys.modules)
"""


@pytest.fixture
def source(store, tmp_path, monkeypatch):
    Releases(store).publish([row_for("1x8", threads=1)])
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    return source_of(store)


def test_only_the_first_run_with_a_table_imports_pyarrow_and_its_program_does_not(source):
    assert run([*TUNER, "run", "--", sys.executable, "-c", PROGRAM]).stdout == "exact False\n"
    listing = run([*TUNER, "run", "--", "true"], env=environment(PYTHONPROFILEIMPORTTIME=1)).stderr
    imported = {line.rpartition("|")[2].strip() for line in listing.splitlines()}
    assert "tuner.program.decoded" in imported
    assert [name for name in imported if name.startswith("tuner.variants.build.")] == []
    assert imported & {"pyarrow", "numpy", "torch", "rich", "psutil", "filelock", "pydantic", "urllib3"} == set()


def test_kept_rows_are_used_only_for_the_same_bytes(source, store, monkeypatch):
    first, path = read_and_keep(source)
    with monkeypatch.context() as patch:
        patch.setattr(table, "decode", lambda *_: pytest.fail("it was decoded again"))
        assert read_and_keep(source) == (first, path)
    Releases(store).publish([row_for("1x9", binary=None, kind="builtin")])
    assert source.read(decoded=recall(path)).table.release == 2
    assert read_and_keep(source)[0] == recall(path) != first
    source.where.write_bytes(b"PAR1")
    with pytest.raises(TableError, match="not a whole Parquet file"):
        read_and_keep(source)


def test_kept_rows_that_are_damaged_or_open_to_others_or_from_other_code_are_ignored(source, tmp_path, monkeypatch):
    loaded, path = read_and_keep(source)
    (file,) = (tmp_path / "cache/tables").iterdir()
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert (recall(path), read_and_keep(source), recall(path)) == (None, (loaded, path), loaded)
    file.parent.chmod(0o777)
    assert (recall(path), read_and_keep(source)) == (None, (loaded, ""))
    file.parent.chmod(0o700)
    monkeypatch.setattr("tuner.program.decoded._DECODER", ())
    assert recall(path) is None


def test_a_cache_that_cannot_be_made_does_no_harm(source, tmp_path):
    (tmp_path / "cache").touch()
    loaded, path = read_and_keep(source)
    assert (loaded.table.release, recall(path)) == (1, None)
