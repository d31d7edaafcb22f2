"""The command for a GPU host: how it runs steps, and what the steps cover. .ci/run runs its CPU form."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.common import op_of
from benchmarks.host import launches, parts, steps
from benchmarks.host.steps import Step, copy_store, run_part
from tests.support.commands import ROOT, environment, is_alive, run, wait_until
from tests.support.own_ops import write_op
from tests.support.parts import CHOLESKY, row_for
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog
from tuner.variants.ops.registry import BY_NAME, OPS
from tuner.variants.spec.family import has_binary, why_illegal
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

SM_90 = get_target("sm_90")


def planted(function, *arguments, name=None):
    return Step(name or function, f"tests.benchmarks.planted_steps:{function}", tuple(map(str, arguments)))


def use_clock(monkeypatch, monotonic):
    monkeypatch.setattr(steps, "time", SimpleNamespace(monotonic=monotonic, sleep=lambda s: time.sleep(s / 20)))


def steps_in(out):
    return json.loads((out / "figures.json").read_text())["steps"]


def assert_nothing_is_left(ready):
    *pids, folder = json.loads(ready.read_text())
    wait_until(lambda: not any(each.pid in pids and is_alive(each) for each in psutil.process_iter()))
    wait_until(lambda: not Path(folder).exists())


def test_each_fault_is_named_and_costs_only_its_own_step(tmp_path, monkeypatch, capsys):
    out, ready, now_s = tmp_path / "new" / "part", tmp_path / "ready", [0]

    def runs_only_during_the_hang():
        now_s[0] += ready.exists() and steps_in(out)["hangs"]["state"] == "unfinished"
        return now_s[0]

    use_clock(monkeypatch, runs_only_during_the_hang)
    plan = [
        planted("passes", "first", name="first"),
        *map(planted, ("runs_no_kernel", "finds_a_fault", "raises", "crashes", "floods")),
        planted("hangs", ready),
        planted("passes", "last", name="last"),
    ]
    assert not run_part(plan, 480, out, {"torch": "2"})
    found = steps_in(out)
    assert {name: (each["state"], each.get("faults"), each.get("results")) for name, each in found.items()} == {
        "first": ("passed", None, ["first"]),
        "runs_no_kernel": ("failed", ["no kernel of ours ran"], ["torch alone"]),
        "finds_a_fault": ("failed", ["a wrong result"], ["after the fault"]),
        "raises": ("failed", ["ValueError: the cause"], ["before the error"]),
        "crashes": ("crashed", ["its process ended with signal 11"], ["before the crash"]),
        "floods": ("failed", ["it printed more than 8 MiB"], None),
        "hangs": ("hung", ["it said nothing for 60 s"], ["before the hang"]),
        "last": ("passed", None, ["last"]),
    }
    assert found["first"]["pids"] == found["raises"]["pids"] != found["crashes"]["pids"]  # and so they share a Ray
    assert found["hangs"]["seconds"] < 70
    assert (out / "log.txt").stat().st_size < steps.LARGEST_FILE
    printed = capsys.readouterr().out
    assert [fault for each in found.values() for fault in each.get("faults", ()) if fault not in printed] == []
    assert_nothing_is_left(ready)


@pytest.mark.parametrize(
    ("slowness", "states"),
    [(1, ["passed"] * 4), (3, ["passed", "out of time", "dropped", "dropped"])],
    ids=["as planned", "three times as slow"],
)
def test_a_slow_machine_loses_the_last_steps_and_starves_none(tmp_path, monkeypatch, slowness, states):
    """A slow step takes longer than the limit on silence."""
    clock, seen = tmp_path / "clock", tmp_path / "clock.seen"
    clock.touch(), seen.touch()
    use_clock(monkeypatch, lambda: os.truncate(seen, now := clock.stat().st_size) or now)
    plan = [planted("takes", 25 * slowness, clock, name=str(number)) for number in range(4)]
    assert run_part(plan, 120, tmp_path / "out", {}) == (slowness == 1)
    found = steps_in(tmp_path / "out")
    assert [each["state"] for each in found.values()] == states
    assert (found["0"]["results"], clock.stat().st_size < 120) == ([str(25 * slowness)], True)


def test_killing_the_command_leaves_the_figures_so_far_and_no_process(tmp_path):
    out, ready = tmp_path / "out", tmp_path / "ready"
    code = f"from benchmarks.host.steps import *\nrun_part([{planted('hangs', ready)}], 3600, Path({str(out)!r}), {{}})"
    with subprocess.Popen([sys.executable, "-c", code], env=environment(), stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: ready.exists() and "results" in steps_in(out)["hangs"])
        finally:
            process.send_signal(signal.SIGKILL)
    assert [steps_in(out)["hangs"][name] for name in ("state", "results")] == ["unfinished", ["before the hang"]]
    assert_nothing_is_left(ready)


def test_each_failing_test_is_named_and_skipped_tests_do_not_pass(tmp_path):
    text = """
import os, pytest
pytestmark = pytest.mark.device
def test_passes(): pass
def test_fails(): assert 1 == 2
def test_crashes(): os.abort()
"""
    (mixed := tmp_path / "test_mixed.py").write_text(text)
    (skipped := tmp_path / "test_skipped.py").write_text("import pytest\ndef test_gpu(): pytest.skip('no GPU')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -n1\nmarkers = device")
    plan = [Step(path.stem, "benchmarks.host.testing:run", ("not gpu", str(path))) for path in (mixed, skipped)]
    assert not run_part(plan, 3600, tmp_path / "out", {})
    one, other = steps_in(tmp_path / "out").values()
    assert (one["state"], one["kernels"], other["faults"]) == ("failed", 1, ["no kernel of ours ran"])
    for said in ("test_fails: assert 1 == 2", "crashed while running"):
        assert sum(said in fault for fault in one["faults"]) == 1, one


def test_a_family_that_crashes_or_is_wrong_does_not_hide_the_others(tmp_path):
    wrong = write_op(tmp_path, ("def at_once(x, s, order):\n", "def at_once(x, s, order):\n    return x + 0\n"))
    crash = ("    return x * s * s if", "    __import__('os')._exit(9)\n    return x if")
    ops = (str(write_op(tmp_path / "other", crash)), "no_such_op", str(wrong))
    assert not run_part(
        [Step("launches", "benchmarks.host.launches:launch_all", ("cpu", "", *ops))], 3600, tmp_path, {}
    )
    found = steps_in(tmp_path)["launches"]
    for said in ("whole/.* at .*: its process crashed", "whole/.* times the tolerance", "no_such_op: unknown op"):
        assert any(re.search(said, fault) for fault in found["faults"]), found
    assert found["kernels"] > len(found["faults"])


def test_a_sanitizers_complaint_names_its_launch(monkeypatch):
    said = """========= COMPUTE-SANITIZER
launching first
launching second
========= Invalid __global__ write of size 4 bytes
=========     at kernel+0x70
========= Program hit cudaErrorLaunchFailure
========= ERROR SUMMARY: 2 errors"""
    monkeypatch.setattr(launches, "report_fault", (faults := []).append)
    for text, status in ((said, 1), ("launching third\n========= RACECHECK SUMMARY: 0 hazards displayed", 0)):
        launches._watch([sys.executable, "-c", f"print({text!r}); exit({status})"], dict(os.environ), "an op")
    assert faults == ["second: Invalid __global__ write of size 4 bytes"]


def test_the_store_comes_back_as_a_store_in_files_that_are_small_enough(store, tmp_path, monkeypatch):
    row, log = row_for(), TrialLog(store)
    Releases(store).publish([row])
    log.create()
    setting = Setting(**row.key._asdict(), target=row.target, driver="")
    log.add(Trial(setting, row.variant, json.loads(row.params), "g++", "0", Finding(Outcome.OK, samples_us=(1,)), 1))
    (out := tmp_path / "out").mkdir()
    copy_store(store, out)
    assert list(TrialLog(out).find()) == list(log.find())
    assert load_dispatch(out).select("cholesky", batch=4, n=48).match == "exact"
    table = (out / "dispatch.parquet").read_bytes()
    monkeypatch.setattr(steps, "LARGEST_FILE", len(table) - 1)
    copy_store(store, out)
    assert [each.read_bytes() for each in sorted(out.glob("dispatch.parquet*"))] == [table[:-1], table[-1:]]


def test_an_unknown_part_or_step_is_refused():
    for arguments, cause in ((["speed"], "unknown part 'speed'"), (["ops", "--only", "x" * 9], "no step has")):
        assert cause in run([sys.executable, "-m", "benchmarks.host", *arguments], status=2).stderr


def arguments_of(function):
    every = (step for part in parts.PARTS.values() for step in part("cuda"))
    return [step.arguments[1:] for step in every if step.function.endswith(function)]


def test_every_op_is_tuned_at_a_shape_that_has_kernels():
    tunings = arguments_of("tuning:tune")
    assert {text.partition(":")[0] for text, _ in tunings} == {*BY_NAME, parts.STENCIL, parts.RMS_NORM}
    assert sorted(shape for text, shape in tunings if text == "cholesky") == sorted(CHOLESKY.suites["cholesky15"])
    for text, shape in tunings:
        if text != parts.RMS_NORM:  # it needs Triton, and has no constraints
            op = op_of(text)
            assert any(map(has_binary, op.starting_variants(Shape.parse(op.axes, shape), SM_90))) or ".py" in text


def test_every_starting_point_is_launched_bare_and_under_both_sanitizers_at_sizes_with_several_tiles():
    assert [tool for tool, *_ in arguments_of(":launch_all")] == ["", "memcheck", "racecheck"]
    for _, *texts in arguments_of(":launch_all"):
        assert {op_of(text) for text in texts if ".py" not in text} == set(OPS)
    for op in OPS:
        starts = launches.starting_points(op, SM_90)
        families = {each.name for each in op.families if each.template and each.runs_on(SM_90)}
        assert {each.family for each in starts} >= families or op.precision.name == "float64"  # which leaves one out
        for variant in starts:
            widest = max(launches.launch_shapes(op, variant, SM_90), key=lambda shape: shape["n"])
            largest, edge = widest["n"], variant.params.get("edge", variant.params.get("columns", 32))
            if variant.family == "thread":  # it has no tiles, and its warps each take 32 matrices
                assert widest["batch"] > 32, variant
                continue
            takes_no_more = why_illegal(variant, widest.with_sizes(n=largest + 1), SM_90)
            assert takes_no_more or largest > max(edge, 3 * variant.params.get("tile", 0)), variant
            assert largest > variant.params.get("width", 0) or variant.family == "library", variant


def test_it_reaches_every_test_for_a_gpu():
    marked = [path for path in ROOT.glob("tests/**/test_*.py") if re.search(r"mark\.gpu\b", path.read_text())]
    assert marked
    assert [path for path in marked if not any(path.is_relative_to(ROOT / each) for each in parts.GPU_TESTS)] == []
