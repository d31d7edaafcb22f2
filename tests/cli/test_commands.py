import csv
import hashlib
import io
import re
from dataclasses import replace

import pytest
import torch

from tests.support.commands import tuner, tuner_json
from tests.support.parts import DATAFLOW, PACKED, PERSISTENT, RESIDENT, blocked, hybrid, row_for, spd
from tests.support.searches import WITHOUT_RAY
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog
from tuner.values import Sizes


def test_a_new_store(cli, store):
    assert "Nothing is published" in cli("show")
    assert "no release" in cli("releases")
    assert cli("show", "--json") == {"release": None, "rows": [], "undecided": []}
    assert cli("trials", "--json") == {"trials": []}
    assert not store.exists()


def test_a_long_list_of_trials_is_one_json_document(cli, store):
    setting = Setting("cholesky", Sizes({"batch": 1, "n": 4}), "float32", "strict", "cpu", "a CPU", "avx2", 1, "")
    log = TrialLog(store)
    log.create()
    added = [log.add(Trial(setting, PACKED.id, {}, "g++", "0", Finding(Outcome.CRASH, "why"))).id for _ in range(201)]
    for last in (1, 100, 101, 201):
        assert [each["id"] for each in cli("trials", "--last", last, "--json")["trials"]] == added[-last:]


@pytest.mark.full
def test_a_recorded_workload_is_tuned_published_rolled_back_and_stays_back(cli, store, tmp_path):
    torch.set_num_threads(1)
    with pytest.warns(UserWarning, match="nothing is published"):
        dispatch, a = load_dispatch(), spd(256, 32)
    with dispatch.record() as workload:
        dispatch.cholesky(a)
        dispatch.cholesky(a.double())
    workload.save(tmp_path / "shapes.csv")
    search = ("search", "--shapes", tmp_path / "shapes.csv", "--device", "cpu", "--threads", 1, "--trials", 3)

    report = tuner_json(*search, **WITHOUT_RAY)
    (result,) = report["results"]
    expected = {
        "op": "cholesky",
        "device": "cpu",
        "shape": {"batch": 256, "n": 32},
        "trials_run": 3,
        "trials_reused": 0,
    }
    assert (report["release"], result | expected) == (1, result)
    assert dispatch.reload()
    choice = dispatch.select("cholesky", batch=256, n=32)
    assert (choice.variant, choice.match) == (result["variant"], "exact")
    torch.testing.assert_close(dispatch.cholesky(a), torch.linalg.cholesky(a))
    assert result["variant"].removeprefix("cholesky/") in cli("show")

    trials = cli("trials", "--json")["trials"]
    assert [(each["outcome"], bool(each["samples_us"])) for each in trials] == [("ok", True)] * 3
    filters = [
        "--shape 256x32",
        "--shape 1x1",
        "--failed",
        "--last 2",
        "--device cuda",
        "--device cpu",
        "--variant lanes=",
        "--threads 2",
    ]
    assert [len(cli("trials", *words.split(), "--json")["trials"]) for words in filters] == [3, 0, 0, 2, 0, 3, 3, 0]
    cli("trials", "--export", tmp_path / "space.parquet")
    assert sorted(cli("replay", tmp_path / "space.parquet", "--seeds", 1, "--json")["runs"][0]) == [0, 1, 2]

    cli("rollback", 0)
    printed = tuner(*search).stdout
    assert "speed-up" in printed
    assert "library" in result["variant"] or result["variant"].removeprefix("cholesky/") not in printed
    assert result["variant"] not in [row.variant for row in Releases(store).current().rows]


def test_releases_diff_and_rollback(cli, store):
    Releases(store).publish([row_for("4x48"), row_for("2x9")])
    Releases(store).publish([replace(row_for("4x48"), variant="[red]other\x1b[2J"), row_for("1x1")])
    assert [(each["change"], each["shape"]["n"]) for each in cli("diff", 1, 2, "--json")["changes"]] == [
        ("changed", 48),
        ("added", 1),
    ]
    assert "[red]other " in cli("diff", 1)
    assert "\x1b" not in cli("show") + cli("diff", 1)
    assert cli("diff", 2, store / "dispatch.parquet") == "No row differs.\n"
    assert cli("rollback", "--json")["release"] == 3
    listed = cli("releases", "--json")
    assert [(each["action"], each["rows"], each["current"]) for each in listed["releases"]] == [
        ("search", 2, False),
        ("search", 3, False),
        ("rollback to 1", 2, True),
    ]
    assert len(listed["holds"]) == 2
    assert "Held back" in cli("releases")
    assert "Published release 4" in cli("rollback", "--lift")
    assert "Held back" not in cli("releases")


def test_export_and_merge_move_rows_between_machines(cli, store, tmp_path):
    Releases(store).publish([row_for("4x48"), row_for("2x9", device_name="=cmd|' /c calc'!A0")])
    exported = cli("export", tmp_path / "some.parquet", "--shape", "4x48", "--json")
    assert exported["sha256"] == hashlib.sha256((tmp_path / "some.parquet").read_bytes()).hexdigest()
    assert load_dispatch(tmp_path / "some.parquet", sha256=exported["sha256"]).release == 1
    merge = ("merge", tmp_path / "some.parquet", "--store", tmp_path / "other", "--json")
    assert [cli(*merge)["release"] for _ in range(2)] == [1, None]
    assert Releases(tmp_path / "other").current().rows == (row_for("4x48"),)
    sheet = list(csv.DictReader(io.StringIO(cli("export"))))
    assert [(row["shape"], row["device_name"][:2]) for row in sheet][1] == ("2x9", "'=")
    assert len(cli("export", "--json", "--device", "CALC")["rows"]) == 1
    assert "belongs to the store" in cli("export", store / "dispatch.parquet", status=2)
    assert "must end in" in cli("export", "table.xlsx", status=2)


def test_variants_gives_the_reasons(cli):
    assert "576 of blocked left out: split_tf32 needs a TF32 engine" in cli("variants", "--target", "sm_90")
    assert len(cli("variants", "--target", "sm_100", "--family", "library", "--json")["variants"]) == 9


def test_source_prints_the_instantiation_and_what_it_compiles_to(cli, nvcc):
    assert "gemm::engine::mma_f16, tuner::cuda::gemm::access::bulk, 0>>)" in cli("source", DATAFLOW)
    assert cli("source", PERSISTENT, "--json")["target"] == "sm_100"
    assert "def add_products" in cli("source", hybrid())
    ptx = cli("source", RESIDENT.id.removeprefix("cholesky/"), "--ptx", "--shape", "1x64", "--target", "sm_80")
    assert re.search(
        r"resident_kernel<4, 256>: \d+ registers, 0 bytes of spills.*13,824 bytes.*\.target sm_80", ptx, re.S
    )
    assert "needs sm_100a" in cli("source", PERSISTENT, "--target", "sm_90", status=2)
    assert "for a CUDA kernel" in cli("source", PACKED, "--sass", status=2)
    assert "no source" in cli("source", "library/method=batched", status=2)


@pytest.mark.full
def test_check_on_the_emulator_passes_the_split_and_fails_plain_tf32():
    named = [word for split in (1, 0) for word in ("--variant", blocked(split_tf32=split))]
    printed = tuner("check", "--device", "emulator", "--shape", "2x70", "--accuracy", "strict", *named, status=1).stdout
    split, plain = printed.splitlines()[2:4]
    assert ("split_tf32=1" in split, split.endswith("ok")) == (True, True)
    assert "wrong on the timing input" in plain


def test_check_samples_this_machines_device():
    report = tuner_json("check", "--sample", 2)
    assert (report["failed"], [each["outcome"] for each in report["checks"]]) == (0, ["ok"] * 8)


def test_doctor_says_what_is_missing_and_how_to_get_it(cli, monkeypatch, store):
    assert cli("doctor", "--json")["ready"]
    monkeypatch.setenv("CXX", "no-such-compiler")
    store.write_text("a file")
    checks = {each["name"]: each for each in cli("doctor", "--json", status=1)["checks"]}
    assert [checks[name]["state"] for name in ("C++ compiler", "store", "torch")] == ["missing", "missing", "ok"]
    assert "install g++" in checks["C++ compiler"]["detail"]
    assert cli("search", "--shape", "2x2", status=1) == ""
