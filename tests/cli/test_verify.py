"""`tuner verify` and staging. Times come from the tests' clock, or from functions that sleep."""

import http.server
import threading
from dataclasses import replace
from functools import partial

import pytest
import torch

from tests.support.clocks import StatedClock
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.own_ops import own_op, row_of
from tests.support.parts import CHOLESKY, WARP, binary_of, row_for
from tests.support.planted import planted_family
from tuner.inspection import serving_rows
from tuner.inspection.serving_rows import CannotRun, ServingRows, Unused
from tuner.inspection.verify import verify
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.undecided import QUIET_SPREAD
from tuner.variants.load.devices import Device
from tuner.variants.spec.shape import Shape
from tuner.workers.progress import Progress

# The reference sleeps. One function is right at once, one is wrong, and one sleeps ten times as long.
SLEEPING = (
    ("import torch\n", "import time\n\nimport torch\n"),
    ("    return torch.stack(", "    time.sleep(0.003)\n    return torch.stack("),
    (
        '    return x * s * s if order == "left" else x * (s * s)',
        '    if order == "slow":\n        time.sleep(0.03)\n    return x * s * (1 if order == "wrong" else s)',
    ),
    ('("left", "right")', '("good", "wrong", "slow")'),
)


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def planted_row(folder, text, fault="none", delay=1):
    return row_for(text, binary=binary_of(next(planted_family(folder, (fault,), (delay,)).variants())))


def statuses(rows, devices=None, torch_us=95, **clock):
    results = verify(rows, ServingRows(rows, devices or [Device()], None), Progress(), StatedClock(torch_us, **clock))
    return [(each.status, each.message) for each in results]


def test_staging_a_release_with_no_compiler_and_finding_its_bad_rows(cli, store, tmp_path, monkeypatch):
    op, staging = own_op(tmp_path / "op", *SLEEPING), tmp_path / "staging"
    good, wrong, slow = (
        row_of(op, f"whole/order={order}", Shape.parse(op.axes, f"{rows}x8"))
        for rows, order in enumerate(("good", "wrong", "slow"), 4)
    )
    Releases(store).publish([replace(row_for(), target="sm_75", device="cuda", device_name="A made-up GPU", threads=0)])
    cli("merge", store / "dispatch.parquet", "--store", staging)
    assert cli("diff", staging / "dispatch.parquet", "--exit-code") == "No row differs.\n"
    Releases(staging).publish([good])
    Releases(staging).publish([wrong, slow])
    monkeypatch.setenv("PATH", "")

    *_, said_wrong, said_slow, last = cli("verify", staging, "--op", "scaled", status=1).splitlines()
    assert said_wrong.startswith("Wrong: the row of scaled in float32, strict, at rows=5 width=8 on")
    assert said_slow.startswith("Slow: the row of scaled in float32, strict, at rows=6 width=8 on")
    assert (slow.variant in said_slow, last) == (True, "Failed: 2 of 3 rows.")

    cli("rollback", "--store", staging)
    report = cli("verify", staging / "dispatch.parquet", "--json", status=1)  # its GPU row is not run
    assert (report["passed"], [each["status"] for each in report["results"]]) == (False, ["unchecked", "ok"])
    assert report["results"][1]["time_us"] < report["results"][1]["baseline_us"]
    assert cli("verify", staging, "--device", "cpu").endswith("Passed: 1 row.\n")
    assert "scaled" in cli("diff", staging / "dispatch.parquet", "--exit-code", status=1)
    cli("diff", staging / "dispatch.parquet")
    cli("merge", staging / "dispatch.parquet")
    cli("diff", staging / "dispatch.parquet", "--exit-code")


@pytest.mark.full
def test_native_binaries_are_gated_over_their_range_and_slow_only_by_a_clear_margin(tmp_path):
    rows = [
        planted_row(tmp_path, "4x40"),
        planted_row(tmp_path, "4x42", "odd_n"),
        planted_row(tmp_path, "4x44", delay=100),
    ]
    rows[1] = replace(rows[1], serves=Serves({"batch": (4, 4), "n": (41, 42)}))
    good, wrong, close = statuses(rows)
    assert (good, wrong[0], "at 4x41, in its range" in wrong[1], close) == (("ok", ""), "wrong", True, ("ok", ""))


@pytest.mark.full
def test_a_crash_or_a_binary_that_does_not_load_costs_only_its_row(tmp_path):
    rows = [
        planted_row(tmp_path, "4x40", "crash"),
        row_for("4x42", binary=b"\x7fELF, and no more"),
        planted_row(tmp_path, "4x44", "small_rows"),
        planted_row(tmp_path, "4x46", delay=100),
        planted_row(tmp_path, "4x48"),
    ]
    found = statuses(rows, torch_us=80)
    assert [status for status, _ in found] == ["wrong", "unchecked", "wrong", "slow", "ok"]
    assert ("Segmentation fault" in found[0][1], found[3][1]) == (True, "it takes 1.25 times as long as torch")


@pytest.mark.full
def test_a_gpu_row_is_verified_on_a_gpu():
    gpu = EmulatedGpu()
    assert statuses([row_for("2x16", WARP, gpu)], [Device(), gpu]) == [("ok", "")]


def test_every_kernel_that_can_run_here_is_checked_and_only_those_that_serve_are_timed(monkeypatch):
    monkeypatch.setattr(serving_rows, "usable_cores", lambda: 4)
    own = row_for()
    rows = {
        "built for sm_90": row_for("4x400", target="sm_90"),
        "no cuda device": replace(own, device="cuda"),
        "torch won": row_for("4x900", CHOLESKY.baseline_variant),
        "no user's op named": replace(own, op="from_a_later_version"),
    }
    lone, wide = row_for("4x200", device_name="another CPU"), row_for("4x2000", threads=4, baseline_us=3000.0)
    hidden = replace(own, device_name="another CPU")
    serving = ServingRows([own, hidden, lone, wide, *rows.values()], [Device()], None)
    for reason, row in rows.items():
        with pytest.raises(
            Unused if reason == "torch won" else CannotRun,
            match=reason if row.op == "cholesky" else "from_a_later_version",
        ):
            serving.services_of(row)
    assert ["serves its shape here" in each.why_unused for each in serving.services_of(hidden)] == [True]
    assert [[each.threads for each in serving.services_of(row)] for row in (own, lone, wide)] == [[1], [1], [1, 4]]
    assert [each.threads for each in ServingRows([wide], [Device()], 3).services_of(wide)] == [3]


@pytest.mark.parametrize(
    "changes", [{"device": "cuda", "target": "sm_90"}, {"binary": None, "kind": "builtin"}, {"kind": "later"}]
)
def test_a_table_with_no_kernel_for_this_machine_does_not_pass(cli, store, changes):
    Releases(store).publish([replace(row_for(), **changes)])
    assert cli("verify", status=1).splitlines()[-1].startswith("Failed: ")


@pytest.mark.parametrize("clock", [{"disturbed_us": (95,)}, pytest.param({"noise": 0.8}, marks=pytest.mark.full)])
def test_a_row_that_the_machine_is_too_busy_to_time_does_not_pass(cli, store, tmp_path, monkeypatch, clock):
    monkeypatch.setattr("tuner.measure.promotion.QUIET_SPREAD", QUIET_SPREAD)
    monkeypatch.setattr("tuner.inspection.verify.verify", partial(verify, clock_for=StatedClock(95, **clock)))
    Releases(store).publish([planted_row(tmp_path, "4x40", delay=100 if "noise" in clock else 1)])
    assert cli("verify", status=4).splitlines()[-1].startswith("Undecided: 1 of 1 row.")


def test_a_table_that_is_not_there_is_no_pass(cli, store, tmp_path):
    assert "nothing is published" in cli("verify", status=2)
    assert "no such file" in cli("verify", tmp_path / "mistyped.parquet", status=2)
    Releases(store).publish([row_for()])
    assert "no release 7" in cli("verify", 7, status=2)
    assert "no row matches" in cli("verify", "--dtype", "float64", status=2)


def test_the_last_download_does_not_stand_in_for_a_server_that_is_down(cli, tmp_path):
    Releases(tmp_path).publish([row_for("4x48", CHOLESKY.baseline_variant)])
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        url = f"http://127.0.0.1:{server.server_port}/dispatch.parquet"
        threading.Thread(target=server.handle_request).start()
        assert [each["status"] for each in cli("verify", url, "--json", status=1)["results"]] == ["unused"]
    assert url in cli("verify", url, status=2)
