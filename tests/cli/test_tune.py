"""`tuner tune` on real programs. Any kernel may win."""

import json
import os
import re
import signal
import sys
from dataclasses import replace

import pytest

from tests.support.commands import Running, tuner, wait_until
from tests.support.parts import row_for
from tests.support.searches import pool_without_ray
from tuner.cli import main
from tuner.program.other_operators import OtherOperator
from tuner.program.recording import Recorded, Recording
from tuner.search import whole_program
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.load.devices import Device
from tuner.workers.device_kind import DeviceKind

# Its wall clock stands still, so on any machine the time of its one call is all of its time.
PROGRAM = """
import pathlib, sys, time, torch
torch.set_num_threads(1)
a = torch.eye(12, dtype=torch.float64).repeat(50, 1, 1)
time.perf_counter = lambda: 0.0
torch.linalg.cholesky(a)
print("the program's own output", flush=True)
if sys.argv[1:]:
    pathlib.Path(sys.argv[1]).touch()
    time.sleep(600)
"""


def test_ctrl_c_goes_on_to_tune_at_the_programs_own_dtype_and_threads(store, tmp_path):
    arguments = ("tune", "--json", "--budget", "1ms", "--", sys.executable, "-c", PROGRAM, tmp_path / "waiting")
    with Running(*arguments) as tuning:
        wait_until((tmp_path / "waiting").exists)
        os.killpg(tuning.process.pid, signal.SIGINT)
        output, errors = tuning.finish()
    document = json.loads(output)
    (result,), (row,) = document["results"], Releases(store).current().rows
    assert (result["op"], result["dtype"], result["shape"]) == ("cholesky", "float64", {"batch": 50, "n": 12})
    assert (document["release"], row.threads, document["speedup_after_start_up"] >= 1) == (1, 1, True)
    assert "the program's own output" in errors


def test_what_a_person_is_told(capfd, monkeypatch):
    monkeypatch.setattr("tuner.search.run.ray_pool", pool_without_ray)
    assert main(["tune", "--budget", "1ms", "--", sys.executable, "-c", PROGRAM]) == 0
    said = capfd.readouterr().out
    for words in ("own output", "after its imports", "50x12", "float64", "Published release 1", "Estimate: "):
        assert words in said


def test_a_program_that_spends_its_time_elsewhere_is_left_alone(cli, store, monkeypatch):
    use = Recorded("cholesky", "float32", "cpu", "1x4", 1, "fallback", 1, 19_000, True)
    recording = Recording([use], 1, 0, False, 1, others=[OtherOperator("aten::conv2d", 3, 700_000)])
    monkeypatch.setattr("tuner.cli.tune.record_command", lambda *_, **__: recording)
    said = cli("tune", "--", "true")
    assert re.search(r"70.0% +700.0 ms +3 +aten::conv2d\n28.1% was outside", said)
    assert ("1.9% of it in our ops" in said, "nothing is tuned" in said) == (True, True)
    document = cli("tune", "--json", "--", "true")
    assert (document["release"], document["results"], TrialLog(store).find()) == (None, [], [])


def test_the_operators_that_we_cannot_tune_are_named_in_every_thread_and_process(cli, monkeypatch):
    monkeypatch.setattr("tuner.cli.tune.LEAST_SHARE", 2)
    program = """
import os, threading, torch
torch.set_num_threads(1)
x = torch.ones(3, 3, requires_grad=True)
for _ in range(5):
    torch.nn.functional.linear(x, x).cumsum(0).tanh().sum().backward()
torch.linalg.inv(torch.eye(3))
torch.linalg.cholesky(torch.eye(3).requires_grad_()).sum().backward()
thread = threading.Thread(target=x.erf)
thread.start(), thread.join()
if not os.fork():
    x @ x.erf()
    os._exit(0)
os.wait()
"""
    recorded = cli("tune", "--json", "--", sys.executable, "-c", program)["recorded"]
    calls = {each["operator"]: each["calls"] for each in recorded["others"]}
    assert [calls[f"aten::{name}"] for name in ("linear", "tanh", "tanh_backward", "erf")] == [5, 5, 5, 2]
    assert all(
        name.startswith("aten::") and name not in ("aten::mm", "aten::linalg_inv", "aten::tril") for name in calls
    )
    assert recorded["start_up_s"] > 0


def test_a_product_near_the_machines_peak_is_left_alone(cli, monkeypatch):
    """No machine is as fast as the first, or as slow as the second. The third has too few flops for each byte."""
    shapes = {"1x1000x1000x1000": 10**8, "1x500x500x500": 1, "1x3x3x3": 10**15}
    uses = [
        Recorded("matmul", "float32", "cpu", shape, 1, "fallback", calls, 1e8, True) for shape, calls in shapes.items()
    ]
    planned = []

    def tune(plans, *_):
        kind = DeviceKind(replace(Device().fingerprint(), threads=1), "a compiler", "torch", 1 << 34)
        planned.extend(str(task.shape) for plan in plans for task in plan.planner(kind, []).waiting())

    monkeypatch.setattr(whole_program, "tune", tune)
    monkeypatch.setattr("tuner.cli.tune.record_command", lambda *_, **__: Recording(uses, 300, 0, False, 1))
    cli("tune", "--", "true")
    assert sorted(planned) == ["1x3x3x3", "1x500x500x500"]


def test_a_size_that_no_kernel_takes_gets_no_row(cli, monkeypatch):
    use = Recorded("qr", "float32", "cpu", "1x768x768", 1, "fallback", 1, 900_000, True)
    monkeypatch.setattr("tuner.search.run.ray_pool", pool_without_ray)
    monkeypatch.setattr("tuner.cli.tune.record_command", lambda *_, **__: Recording([use], 1, 0, False, 1))
    document = cli("tune", "--json", "--", "true")
    assert (document["release"], [each["why"] for each in document["skipped"]]) == (
        None,
        ["no kernel of ours takes that size"],
    )


def test_mistakes_are_named_and_the_command_is_not_run_in_vain(cli, tmp_path):
    touch = ("--", "touch", tmp_path / "ran")
    assert "name a command" in cli("tune", status=2)
    assert "no such command" in cli("tune", "--", "no-such-program", status=2)
    assert "built-in ops are tuned and served without it" in cli("tune", "--op", "cholesky", *touch, status=2)
    assert "exit status 3" in tuner("tune", "--", "sh", "-c", "exit 3", status=1).stderr
    assert "no C++ compiler" in tuner("tune", *touch, status=1, CXX="no-such-compiler").stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("match", "shape", "raced_s", "expected"),
    [
        ("fallback", "8x48", 0.8, 1 / (0.2 + 0.8 / 4)),
        ("fallback", "16x48", 0.4, 1 / (0.2 + 0.8 / 4)),
        ("fallback", "8x480", 0.8, 1),
        ("fallback", "8x48", 0.4, 1 / (1 - 0.3)),
        ("fallback", "8x48", 9, 1 / (0.2 + 0.8 / 4)),
        ("exact", "8x48", 1.6, (0.2 + 1.6) / (0.2 + 1.6 / 4)),
    ],
    ids=["own row", "near row", "no row", "slower than in the race", "faster than in the race", "a second time"],
)
def test_the_estimate_is_over_torch_alone(match, shape, raced_s, expected):
    """Two calls took 0.8 of a program's 1 s. The old row was twice as fast as torch, and the new one is four times."""
    row = replace(row_for("8x48", threads=1), baseline_us=raced_s * 1e6 / 2)
    old, new = ([replace(row, time_us=row.baseline_us / speedup)] for speedup in (2, 4))
    recording = Recording([Recorded("cholesky", "float32", "cpu", shape, 1, match, 2, 8e5, True)], 1, 0, False, 1)
    device_kind = DeviceKind(replace(Device().fingerprint(), threads=1), "", "", 0)
    (use,) = whole_program.tunable_uses(recording, (), pytest.fail)["cpu", 1]
    estimate = whole_program.estimate_speedup(replace(recording, start_up_s=2), [(device_kind, use)], old, new)
    assert estimate.after_start_up == pytest.approx(expected)
    if match == "fallback":  # of the 2 s of start-up, 0.1 s was the table's, and `tuner run` itself takes 0.07 s more
        assert estimate.whole == pytest.approx(2.9 / (2.07 + 1 / expected))
