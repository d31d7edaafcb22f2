import hashlib
import os
import warnings

import pytest
import torch

from tests.support.commands import python
from tests.support.parts import row_for, spd
from tuner import TableError, load_dispatch
from tuner.store.releases import Releases


def match(dispatch, n):
    return dispatch.select("cholesky", batch=4, n=n).match


def test_with_nothing_published_it_warns_once_and_calls_torch(store):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        dispatch, _, a = load_dispatch(), load_dispatch(), spd(2, 5)
        assert torch.equal(dispatch.cholesky(a), torch.linalg.cholesky(a))
        assert not dispatch.reload()
    assert ["nothing is published" in str(each.message) for each in warned] == [True]
    Releases(store).publish([row_for()])
    assert dispatch.reload()
    assert match(dispatch, 48) == "exact"


def test_a_named_file_must_be_there(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (
        ("gone.parquet", "no such file"),
        ("pipe", "not a file"),
        ("", "dispatch.parquet: there is no"),
    ):
        with pytest.raises(TableError, match=cause):
            load_dispatch(tmp_path / name)
    with pytest.raises(ValueError, match="did you mean strict"):
        load_dispatch(accuracy="Strict")


def test_a_table_runs_with_no_compiler_no_cache_and_neither_ray_nor_optuna(publish, tmp_path):
    publish(row_for(threads=1))
    code = """
import sys, torch, tuner
torch.set_num_threads(1)
dispatch = tuner.load_dispatch()
with dispatch.record() as workload:
    print(dispatch.cholesky(4 * torch.eye(48).expand(4, 48, 48)).sum().item(), workload.uses[0].match)
print([name for name in ("ray", "optuna", "tuner.search", "tuner.service", "scipy") if name in sys.modules])
print([name for name in ("urllib3", "pydantic", "tuner.http_client") if name in sys.modules])
print(sum("libgomp" in line and "r-xp" in line for line in open("/proc/self/maps")))
"""
    (temporary := tmp_path / "tmp").mkdir()
    assert python(code, PATH="", TUNER_CACHE=tmp_path / "empty", TMPDIR=temporary).splitlines() == [
        "384.0 exact",
        "[]",
        "[]",
        "1",
    ]
    assert not (tmp_path / "empty").exists()
    assert list(temporary.glob("tuner*")) == []


def test_a_pinned_hash_holds_at_loading_and_reloading(publish, store):
    publish(row_for())
    digest = hashlib.sha256((store / "dispatch.parquet").read_bytes()).hexdigest()
    dispatch = load_dispatch(store, sha256=digest.upper())
    with pytest.raises(TableError, match="not the pinned"):
        publish(row_for("4x200"), sha256=digest)
    with pytest.warns(UserWarning, match="not the pinned"):
        assert not dispatch.reload()
    assert (match(dispatch, 48), match(dispatch, 200)) == ("exact", "fallback")
    with pytest.raises(ValueError, match="64 hexadecimal"):
        load_dispatch(sha256="")


def test_reloading_follows_releases_and_survives_bad_ones(publish, store, launches):
    dispatch, a = publish(row_for()), spd(4, 200)
    dispatch.cholesky(a)
    assert (dispatch.reload(), dispatch.release, match(dispatch, 200), len(launches)) == (False, 1, "fallback", 0)
    publish(row_for("4x200"))
    assert (dispatch.reload(), dispatch.release, match(dispatch, 200)) == (True, 2, "exact")
    for spoil in (lambda path: path.write_bytes(b"PAR1"), lambda path: path.unlink()):
        spoil(store / "dispatch.parquet")
        with pytest.warns(UserWarning, match="the old table stays"):
            assert not dispatch.reload()
        dispatch.cholesky(a)
    Releases(store).rollback(1)
    assert dispatch.reload()
    dispatch.cholesky(a)
    assert (dispatch.release, len(launches)) == (3, 2)
