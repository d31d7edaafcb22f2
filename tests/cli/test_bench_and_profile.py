"""`tuner bench` and `tuner profile`."""

import json
import statistics

import pytest

from tests.support.commands import tuner_json
from tests.support.own_ops import write_op
from tests.support.parts import INTERLEAVED, PACKED, WARP, row_for
from tuner.cli.comparing import histogram
from tuner.inspection.profiling import CALL
from tuner.store.releases import Releases


def test_bench_races_the_baseline_the_winner_and_a_named_variant(store):
    Releases(store).publish([row_for("16x48", threads=1)])
    found = tuner_json("bench", "--shape", "16x48", "--variant", INTERLEAVED, "--device", "cpu", "--threads", 1)
    (result,) = found["results"]
    timed = result["contenders"]
    assert [(each["role"], each["variant"]) for each in timed] == [
        ("baseline", "cholesky/library/method=batched"),
        ("published", PACKED.id),
        ("named", INTERLEAVED.id),
    ]
    assert (found["threads"], result["failed"], result["table"].partition(":")[0]) == (1, [], "exact")
    for each in timed:
        assert len(each["samples_us"]) == len(timed[0]["samples_us"]) >= 20
        assert "device_time_us" not in each
        assert each["time_us"] == statistics.median(each["samples_us"])
        assert each["speedup"] == pytest.approx(timed[0]["time_us"] / each["time_us"])
        assert each["share_of_limit"] == pytest.approx(result["limit"]["time_us"] / each["time_us"])


@pytest.mark.full
def test_bench_does_not_time_a_wrong_variant(tmp_path):
    path = write_op(tmp_path, ("x * (s * s)", "x + 0"))
    (result,) = tuner_json("bench", "--op", path, "--shape", "5x3", "--variant", "whole/order=right", status=1)[
        "results"
    ]
    assert [each["role"] for each in result["contenders"]] == ["baseline"]
    assert [each["outcome"] for each in result["failed"]] == ["wrong"]


def test_a_histogram_shows_two_modes():
    assert histogram([1.0] * 8 + [10.0] * 4) == "█" + "·" * 22 + "▄"
    assert histogram([3.0]) == "█" + "·" * 23


@pytest.mark.parametrize("command", ["bench", "profile"])
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "name a shape"),
        (("--shape", "1x900000"), "too big"),
        (("--shape", "2x8", "--variant", WARP), "is a cuda family"),
        (("--shape", "2x8", "--op", "scaled"), "unknown op 'scaled'"),
    ],
)
def test_bad_input(cli, command, arguments, said):
    assert said in cli(command, *arguments, "--device", "cpu", status=2)


def test_profile_finds_each_kernel_and_allocation(cli, store, tmp_path):
    Releases(store).publish([row_for("16x48")])
    options = ("profile", "--shape", "16x48", "--device", "cpu", "--calls", 3, "--trace", tmp_path / "new" / "t.json")
    baseline, ours = cli(*options, "--json")["contenders"]
    assert "aten::linalg_cholesky_ex" in [each["name"] for each in baseline["kernels"]]
    assert [(each["name"], each["calls"], each["share"]) for each in ours["kernels"]] == [(PACKED.id, 1, 1)]
    assert (ours["allocations"], ours["allocated_bytes"]) == (2, 16 * 4 * (48 * 48 + 1))
    assert min(ours["host_us"], ours["device_us"]) > 0
    events = json.loads((tmp_path / "new" / "t.json").read_text())["traceEvents"]
    assert sum(event.get("name") == CALL + PACKED.id for event in events) == 3
    assert PACKED.id in cli(*options)
    assert "belongs to the store" in cli(*options[:-1], store / "dispatch.parquet", status=2)


@pytest.mark.gpu
def test_bench_on_a_gpu_has_a_device_time_unless_the_call_waits(tmp_path):
    path = write_op(tmp_path, ("x * (s * s)", "x * (s * s) + 0 * s[0].item()"))
    named = [word for each in ("grid/threads=128", "whole/order=right") for word in ("--variant", each)]
    (result,) = tuner_json("bench", "--op", path, "--shape", "8x64", "--device", "cuda", *named)["results"]
    _, grid, whole = result["contenders"]
    assert grid["device_time_us"] > 0
    assert whole["device_time_us"] is None


@pytest.mark.gpu
def test_profile_on_a_gpu_sees_a_copy_and_a_wait_only_where_there_is_one(cli, tmp_path):
    path = write_op(tmp_path, ("x * (s * s)", "x * (s * s) + 0 * s[0].item()"))
    named = [word for each in ("grid/threads=128", "whole/order=right") for word in ("--variant", each)]
    _, grid, whole = cli("profile", "--op", path, "--shape", "64x64", "--device", "cuda", *named, "--json")[
        "contenders"
    ]
    assert (grid["copies_to_host"], grid["synchronisations"], len(grid["kernels"])) == (0, 0, 1)
    assert (whole["copies_to_host"], whole["synchronisations"]) == (1, 1)
