"""An unedited program, whose library has an operator of its own, under `tuner tune --op` and `tuner run`."""

import json
import sys

import pytest

from tests.support.commands import tuner
from tests.support.op_files import add_rows, publish
from tests.support.own_ops import write_op
from tests.support.replaced import write_library
from tests.support.searches import pool_without_ray
from tuner.store.trials import TrialLog
from tuner.variants.ops.registry import named_op

# It imports torch through its library, so the table is loaded while that is half imported.
PROGRAM = """\
import json, sys, time
from NAMESPACE import calls
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
time.perf_counter = lambda: 0.0  # so the time of its calls is all of its time
inputs = torch.randn(300, 6, requires_grad=True), torch.randn(6, requires_grad=True)


def loss(x, weight):
    return torch.ops.NAMESPACE.scale(x.sin(), weight, 0.5).square().mean()


steps = [loss, *(torch.compile(loss, backend=each, fullgraph=True) for each in sys.argv[1:])]
gradients = [torch.autograd.grad(step(*inputs), inputs)[1].tolist() for step in steps * 2]
print(json.dumps([len(calls), gradients]))
"""


def write_program(folder, way):
    path, name = write_library(folder, way)
    (folder / "program.py").write_text(PROGRAM.replace("NAMESPACE", name))
    return path, [sys.executable, folder / "program.py"]


def test_tune_records_an_op_that_has_no_row_and_races_it_against_the_operator(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.search.run.ray_pool", pool_without_ray)
    path, program = write_program(tmp_path, "define")
    report = cli("tune", "--json", "--budget", "1ms", "--op", path, "--", *program)
    assert [(use["op"], use["shape"], use["calls"]) for use in report["recorded"]["uses"]] == [("scale", "300x6", 2)]
    assert [(each["op"], each["shape"]) for each in report["results"]] == [("scale", {"rows": 300, "width": 6})]


@pytest.mark.full
@pytest.mark.parametrize(("way", "backend"), [("custom_op", "inductor"), ("define", "aot_eager")])
def test_run_serves_it_eagerly_and_compiled_with_the_same_gradients(store, tmp_path, way, backend):
    path, program = write_program(tmp_path, way)
    originals, (expected, _) = json.loads(tuner("run", "--op", path, "--", *program).stdout)
    publish(store, named_op(str(path)), "loop/", "300x6")
    still_original, found = json.loads(tuner("run", "--", *program, backend).stdout)
    assert (originals, still_original, found) == (2, 0, [pytest.approx(expected, rel=1e-5)] * 4)


@pytest.mark.full
def test_run_lets_a_program_call_an_op_that_has_no_row(tmp_path):
    add_rows(tmp_path)
    code = """import torch, tuner
print(tuner.load_dispatch().call("add_rows", torch.tensor([1]), 2.0, torch.ones(2, 3), torch.ones(1, 3)).item())"""
    assert tuner("run", "--op", tmp_path / "op.py", "--", sys.executable, "-c", code).stdout == "9.0\n"


def test_run_refuses_an_op_file_that_it_cannot_read(cli, tmp_path):
    assert "no such file" in cli("run", "--op", tmp_path / "missing.py", "--", "true", status=2)
    assert "takes the file" in cli("run", "--op", "cholesky", "--", "true", status=2)


def test_a_few_trials_all_go_to_kernels(cli, store, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.search.run.ray_pool", pool_without_ray)
    path = write_op(tmp_path, ('"loop": {"template"', '# "loop": {"template"'))
    cli("search", "--op", path, "--shape", "4x6", "--trials", "2")
    assert {trial.variant for trial in TrialLog(store).find()} == {f"scaled/whole/order={x}" for x in ("left", "right")}
