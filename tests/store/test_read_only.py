"""Readers of a store that they cannot write to."""

import contextlib
import json
import os
import shutil
import sqlite3

import pytest

from tests.store.test_trials import TRIAL
from tests.support.commands import python
from tests.support.parts import row_for
from tuner.store.database import Database
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog

READER = """
import ctypes, json, sys
# With no capabilities, permission bits bind root too. Any user may give up theirs.
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
import contextlib, io, os
from tuner.cli import main

report, *stores = sys.argv[1:]
counts = []
for store in stores:
    assert not os.access(f"{store}/trials.sqlite", os.W_OK) or not os.access(store, os.W_OK)
    for command in (["report", report], *map(str.split, ("show", "releases", "export", "trials", "trials --json"))):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main([*command, "--store", store]) == 0
    counts.append(len(json.loads(printed.getvalue())["trials"]))
print(counts)
"""


def contents(store):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in store.rglob("*")}


def test_readers_see_every_committed_trial_and_write_nothing(store, tmp_path):
    log = TrialLog(store)
    log.create()
    log.add(TRIAL)
    Releases(store).publish([row_for()])
    closed = shutil.copytree(store, tmp_path / "closed ?#%")
    files_only = shutil.copytree(store, tmp_path / "files only")
    with contextlib.closing(sqlite3.connect(log.path)) as other:
        other.execute("SELECT * FROM trials").fetchall()  # while it is open, new trials stay in the -wal file
        log.add(TRIAL)
        python("import shutil, sys; shutil.copytree(*sys.argv[1:])", store, killed := tmp_path / "killed")
        folder_only = shutil.copytree(killed, tmp_path / "folder only")
        no_index = shutil.copytree(killed, tmp_path / "no index", ignore=shutil.ignore_patterns("*-shm"))
        copies = [closed, files_only, killed, folder_only, no_index]
        for each in (*copies, store):
            for path in each.glob("trials.*"):
                path.chmod(0o644 if each == folder_only else 0o444)
            each.chmod(0o755 if each == files_only else 0o555)
        before = list(map(contents, copies))
        try:
            assert json.loads(python(READER, tmp_path / "report.html", *copies, store)) == [1, 1, 2, 2, 2, 2]
        finally:
            for each in (*copies, store):
                each.chmod(0o755)
    assert list(map(contents, copies)) == before


@pytest.mark.parametrize("stays_open", [False, True])
def test_a_read_that_a_writer_overtakes_is_made_again(store, monkeypatch, stays_open):
    log, connect = TrialLog(store), Database._connect
    log.create()
    os.utime(log.path, (0, 0))
    monkeypatch.setattr(os, "access", lambda *_, **__: False)

    with contextlib.closing(sqlite3.connect(log.path)) as other:

        @contextlib.contextmanager
        def overtaken(*arguments):
            monkeypatch.setattr(Database, "_connect", connect)
            with connect(*arguments) as opened:
                yield opened
            if stays_open:
                other.execute("SELECT * FROM trials").fetchall()
            log.add(TRIAL)

        monkeypatch.setattr(Database, "_connect", overtaken)
        assert len(log.find()) == 1
