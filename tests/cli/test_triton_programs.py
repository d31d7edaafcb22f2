"""`tuner tune` and `tuner run` on programs that launch autotuned Triton kernels, and other commands on their rows."""

import contextlib
import functools
import importlib.util
import io
import json
import os
import runpy
import shutil
import signal
import sys
from dataclasses import replace

import pytest
import torch

from tests.support.clocks import StatedClock
from tests.support.commands import ROOT, Running, python, run, tuner, wait_until
from tests.support.launches import IMPORTS, clock_by_position
from tests.support.searches import pool_without_ray
from tuner import load_dispatch
from tuner.cli import main
from tuner.search.request import Settings
from tuner.service.config import Config
from tuner.service.nightly import run_night
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.workers.progress import Progress

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="only interpreted kernels can state their time")
# Each config states its time. The faulty ones come first, and would be the fastest.
PROGRAM = f"""{IMPORTS}
import json, sys
FAULTS = sys.argv[1].split(",") if sys.argv[1:] else []
CONFIGS = [triton.Config({{"BLOCK": 64, "FAULT": fault, "TIME": 1}}) for fault in FAULTS]
CONFIGS += [triton.Config({{"BLOCK": 8 << n, "FAULT": "none", "TIME": us}}) for n, us in enumerate((50, 40, 20, 30))]
timed = []

class OwnTuner(triton.runtime.Autotuner):
    def run(self, *arguments, **keywords):
        return super().run(*arguments, **keywords)

def autotune(kernel):
    bench = lambda call, quantiles: [timed.append(None) or -len(timed)] * 3
    return OwnTuner(kernel, kernel.arg_names, CONFIGS, ["width"], None, None, do_bench=bench)

@triton.jit
def twice(x):
    return 2 * x

@triton.heuristics({{"width": lambda named: named["x"].shape[1]}})
@autotune
@triton.jit
def double(x, y, scratch, n, width, BLOCK: tl.constexpr, FAULT: tl.constexpr, TIME: tl.constexpr):
    os.putenv("STATED_TIME_US", str(TIME))
    if FAULT == "crash":
        os.abort()
    if FAULT == "hang":
        time.sleep(600)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    end = n + (FAULT == "overrun") - (FAULT == "unwritten")
    tl.store(y + at, twice(tl.load(x + at, at < n)) + (FAULT == "wrong"), at < end)
    tl.store(scratch, BLOCK)

def doubled(x):
    y, n = torch.empty_like(x), x.numel()
    double[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, torch.zeros(1), n)
    return y

class Double(torch.autograd.Function):
    forward = staticmethod(lambda context, x: doubled(x))
    backward = staticmethod(lambda context, gradient: doubled(gradient.reshape(-1, 2)).view_as(gradient))

def step(rows=4):
    x = (torch.rand(rows, 6) + 1).requires_grad_()
    (y := Double.apply(x)).backward(x.detach())
    assert torch.equal(y, 2 * x) and torch.equal(x.grad, 2 * x)
    return {{key[0]: config.kwargs["TIME"] for key, config in double.fn.cache.items()}}

if __name__ == "__main__":
    doubled(torch.rand(1, 6))
    print(json.dumps({{"times": step(), "timed": len(timed)}}), file=sys.stderr)
    if sys.argv[2:]:
        open(sys.argv[2], "w").close()
        time.sleep(600)
"""
FLA_STEP = """
import sys, torch, triton, triton.language as tl
from fla.ops.common import chunk_delta_h
from fla.ops.gated_delta_rule import chunk_gated_delta_rule

# The interpreter's loop counters are plain ints, and it has no timer.
chunk_delta_h.range = lambda *bounds: (tl.cast(each, tl.int32) for each in range(*bounds))
timed = []
triton.runtime.Autotuner.do_bench = lambda self, call, quantiles: [timed.append(None) or 1.0] * 3
torch.manual_seed(0)
q, k, v, g, beta = inputs = [torch.rand(1, 32, 1, *last, requires_grad=True) for last in [[16]] * 3 + [[]] * 2]
output, _ = chunk_gated_delta_rule(q, torch.nn.functional.normalize(k, dim=-1), v, -g, beta)
output.square().sum().backward()
torch.save((len(timed), [output, *(x.grad for x in inputs)]), sys.argv[1])
"""


def command(*arguments, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(list(map(str, arguments))) == status
    return output.getvalue()


def tune(store, *arguments, status=0, pool=pool_without_ray, clock=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tuner.search.run.ray_pool", pool)
        patch.setattr(
            "tuner.cli.tune.Settings", functools.partial(Settings, clock_for=clock or StatedClock(), hang_s=10)
        )
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        return json.loads(command("tune", "--json", "--budget", "1h", "--store", store, *arguments, status=status))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The store, the program's command, and what `tuner tune` printed."""
    pytest.importorskip("triton")
    folder = tmp_path_factory.mktemp("triton")
    (folder / "program.py").write_text(PROGRAM)
    program = sys.executable, folder / "program.py", "wrong,unwritten"
    return folder / "store", program, tune(folder / "store", "--scratch", "double.scratch", "--", *program)


@pytest.fixture
def kernels(tmp_path, monkeypatch, triton):
    """Loads the program in this process, perhaps with an edit."""
    monkeypatch.setattr(sys, "argv", ["program.py"])

    def load(old="", new=""):
        (path := tmp_path / f"program{len(new)}.py").write_text(PROGRAM.replace(old, new).partition("if __name__")[0])
        return runpy.run_path(path, run_name="__main__")

    return load


def test_forward_and_backward_are_tuned_at_their_costliest_launches_and_served_untimed(tuned, tmp_path):
    store, program, document = tuned
    results = {each["shape"]["width"]: (each["params"]["TIME"], each["trials_failed"]) for each in document["results"]}
    assert results == {6: (20, 2), 2: (20, 2)}
    assert {each["source_hash"].rpartition("-")[2] for each in document["results"]} == {"8"}  # 2 × 96 bytes, not 2 × 24
    failed = [trial for trial in TrialLog(store).find() if not trial.finding.ok]
    assert (len(failed), all("of 'y'" in trial.finding.message for trial in failed)) == (4, True)
    served = tuner("run", "--store", store, "--record", tmp_path / "calls.csv", "--", *program)
    assert json.loads(served.stderr) == {"times": {"6": 20, "2": 20}, "timed": 0}
    assert (tmp_path / "calls.csv").read_text().count(",exact,") == 2


def test_the_patch_serves_and_triton_tunes_the_other_keys(tuned, kernels):
    program, dispatch = kernels(), load_dispatch(tuned[0])
    program["doubled"](torch.rand(4, 6))  # Triton chooses the last config
    with dispatch.patch_torch(), dispatch.record() as workload:
        assert (program["step"](), len(program["timed"])) == ({6: 20, 2: 20}, 4)
        program["doubled"](torch.rand(4, 5))
    assert (program["step"](), len(program["timed"])) == ({6: 20, 2: 20, 5: 30}, 8)
    assert sorted((use.op, use.shape[0], use.match) for use in workload.uses) == [
        ("triton.double", *each) for each in (("2", "exact"), ("5", "fallback"), ("6", "exact"))
    ]


def test_a_served_launch_runs_nothing_of_ours(tuned, tmp_path):
    code = f"""{PROGRAM.partition("if __name__")[0]}
import tuner
with tuner.load_dispatch({str(tuned[0])!r}).patch_torch():
    step()
    x, y, files = torch.ones(4, 6), torch.ones(4, 6), set()
    scratch = torch.ones(1)
    sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename))
    double[1,](x, y, scratch, 24)
    sys.setprofile(None)
print(len(timed), any("autotuner.py" in x for x in files), [x for x in files if x.startswith(tuner.__path__[0])])
"""
    (tmp_path / "served.py").write_text(code)
    assert run([sys.executable, tmp_path / "served.py"]).stdout.strip() == "0 True []"


@pytest.mark.parametrize("change", ["kernel", "callee", "triton", "device"])
def test_a_row_is_tied_to_its_source_its_triton_and_its_device(tuned, kernels, store, monkeypatch, change, recwarn):
    edits = {"kernel": ("scratch, BLOCK)", "scratch, -BLOCK)"), "callee": ("return 2 * x", "return x + x")}
    rows = Releases(tuned[0]).current().rows
    Releases(store).publish([replace(row, device_name="another") for row in rows] if change == "device" else rows)
    program = kernels(*edits.get(change, ()))
    if change == "triton":
        monkeypatch.setattr("triton.__version__", "9.0.0")
    with load_dispatch().patch_torch():
        assert (program["step"](), len(program["timed"])) == ({6: 30, 2: 30}, 8)
    assert any("tune the program again" in str(each.message) for each in recwarn) == (change != "device")


def test_other_commands_take_the_rows(tuned, store, capsys):
    table = Releases(tuned[0]).current_path
    command("merge", table)
    (row, _) = rows = Releases(store).current().rows
    assert all(word in command("show", "--op", "triton.double") for word in ("reference", "width=6", "2.50×"))
    assert "2 rows not timed: a Triton kernel's arguments are not kept" in command("verify")
    assert "def twice" in command("source", row.variant)
    assert len(json.loads(command("variants", "--json", "--op", row.op))["variants"]) == 6
    for name in ("search", "bench", "check"):
        command(name, "--op", row.op, status=2)
        assert "only while its program is tuned" in capsys.readouterr().err
    night = run_night(Config(), store, Progress())
    assert (night.errors, Releases(store).current().rows) == ([], rows)
    command("report", "--store", tuned[0], page := store / "report.html")
    assert "triton.double" in page.read_text()


@pytest.mark.full
def test_a_second_tune_reuses_its_trials(tuned, store):
    shutil.copytree(tuned[0], store)
    again = tune(store, "--scratch", "scratch", "--", *tuned[1])
    assert [(x["trials_run"], x["trials_reused"], x["changed"]) for x in again["results"]] == [(0, 6, False)] * 2


@pytest.mark.full
def test_after_an_edit_configs_that_crash_hang_or_overrun_cost_one_trial_each(tuned, store, tmp_path):
    shutil.copytree(tuned[0], store)
    earlier = len(TrialLog(store).find())
    (path := tmp_path / "program.py").write_text(PROGRAM.replace("step(), ", "0, ").replace("return 2 *", "return x +"))
    (result,) = tune(store, "--scratch", "scratch", "--", sys.executable, path, "crash,hang,overrun")["results"]
    outcomes = [(trial.params["FAULT"], trial.finding.outcome) for trial in TrialLog(store).find()[earlier:]]
    assert sorted(outcomes) == [("crash", "crash"), ("hang", "hang"), *[("none", "ok")] * 4, ("overrun", "wrong")]
    assert (result["params"]["TIME"], result["changed"], len(Releases(store).current().rows)) == (20, True, 2)


@pytest.mark.full
def test_undeclared_scratch_is_named_and_nothing_is_served_or_sent_to_a_cluster(store, tmp_path, monkeypatch, triton):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setattr("tuner.cli.tune.session", lambda *_: contextlib.nullcontext())
    document = tune(store, "--ray-address", "127.0.0.1:1", "--", sys.executable, path, status=1, pool=None)
    assert ["elements of 'scratch'" in error and "--scratch" in error for error in document["errors"]] == [True] * 2
    assert document["release"] is None


@pytest.mark.full
def test_the_arguments_are_private_and_go_even_if_tuning_is_killed(tmp_path, triton):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    with Running("tune", "--", sys.executable, path, "wrong", tmp_path / "waiting", TMPDIR=tmp_path) as tuning:
        wait_until((tmp_path / "waiting").exists)
        (folder,) = tmp_path.glob("tuner-launches-*")
        assert (folder.stat().st_mode & 0o77, len(list(folder.glob("*.launch")))) == (0, 2)
        os.killpg(tuning.process.pid, signal.SIGKILL)
        wait_until(lambda: not folder.exists())


def test_a_program_without_triton_does_not_import_it(tuned):
    code = "import sys, tuner\nwith tuner.load_dispatch(sys.argv[1]).patch_torch(): print('triton' in sys.modules)"
    assert python(code, tuned[0]) == "False"


@pytest.mark.full
def test_a_step_of_flas_gated_delta_rule(store, tmp_path):
    if not importlib.util.find_spec("fla"):
        pytest.skip("needs fla-core")
    (path := tmp_path / "step.py").write_text(FLA_STEP)
    document = tune(store, "--", sys.executable, path, tmp_path / "recorded.pt", clock=clock_by_position)
    assert {"fwd", "bwd"} <= {word for result in document["results"] for word in result["op"].split("_")}
    run([sys.executable, path, tmp_path / "alone.pt"])
    tuner("run", "--", sys.executable, path, tmp_path / "served.pt")
    recorded, alone, served = (torch.load(tmp_path / f"{name}.pt") for name in ("recorded", "alone", "served"))
    assert (recorded[0], served[0], alone[0] > 50) == (0, 0, True)
    torch.testing.assert_close(served[1], alone[1])
