"""A user's op gets the isolation, search, table and runtime that ours do."""

import json
import re
import shutil

import torch

from tests.support.commands import ROOT, python
from tests.support.own_ops import own_op_named, write_op
from tests.support.products import product_row
from tests.support.searches import pool_without_ray
from tuner import load_dispatch
from tuner.search.run import search_on
from tuner.store.releases import Releases
from tuner.variants.ops.registry import BY_NAME
from tuner.variants.spec.shape import Shape

EXAMPLE = """
def example(rows, width):
    assert rows > 2
    return torch.randn(rows, width), torch.randn(width)
"""
CALL = """
import torch, tuner
dispatch, x, s = tuner.load_dispatch(), torch.randn(500, 8), torch.randn(8)
torch.testing.assert_close(dispatch.call("scaled", x, s), x * s * s)
print(dispatch.select("scaled", rows=500, width=8).variant)
"""


def test_bad_variants_are_recorded_and_the_winner_runs_with_no_file_or_compiler(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.search.run.ray_pool", pool_without_ray)
    path = write_op(
        tmp_path / "ops",
        ('("left", "right")', '("left", "wrong", "fatal")'),
        ("x * (s * s)", 'x if order == "wrong" else __import__("os").abort()'),
        ("(1, 4)", "(4,)"),
        ("FAMILIES = {", EXAMPLE + "FAMILIES = {"),
    )
    search = ("search", "--op", path, "--shape", "2x8", "500x8", "--device", "cpu")
    report = cli(*search, "--json", status=1)
    (result,), (error,) = report["results"], report["errors"]
    assert (error.startswith("2x8 on "), "example raised AssertionError" in error) == (True, True)
    assert (result["op"], result["shape"]) == ("scaled", {"rows": 500, "width": 8})
    assert result["variant"] in ("scaled/loop/unroll=4", "scaled/whole/order=left", "scaled/library/method=reference")
    for named in (path, "scaled"):
        failed = cli("trials", "--op", named, "--shape", "500x8", "--failed", "--json")["trials"]
        outcomes = {trial["variant"].partition("=")[2]: trial["outcome"] for trial in failed}
        assert outcomes == {"wrong": "wrong", "fatal": "crash"}
        assert result["variant"] in json.dumps(cli("export", "--op", named, "--json"))
    shutil.rmtree(path.parent)
    assert python(CALL, PATH="", CXX="none") == result["variant"]
    assert "goes by its file" in cli("search", "--op", "scaled", "--shape", "500x8", status=2)
    assert "scaled" in cli("show")
    cli("report", tmp_path / "report.html")
    assert "scaled" in (tmp_path / "report.html").read_text()


def test_a_mistake_is_refused_before_anything_starts(cli, tmp_path, store):
    path = write_op(tmp_path, ("row * s * s for", "row * t for"))
    assert "scaled.py, line 12" in cli("search", "--op", path, "--shape", "5x3", status=2)
    assert "rows x width" in cli("search", "--op", path, "--shape", "5x3x2", status=2)
    assert "no such file" in cli("search", "--op", tmp_path / "other.py", "--shape", "5x3", status=2)
    assert "runs no file" in cli("submit", "--op", path, "--shape", "5x3", status=2)
    assert not store.exists()


def test_search_store_and_service_name_no_op():
    folders = ("tuner/search", "tuner/workers", "tuner/measure", "store", "service")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".html")]
    assert len(sources) > 40
    # NumPy and torch's settings have a `matmul` too, and `eigh` is also a part of "weight".
    names = rf"(?<!np\.)(?<!backend\.)(?<![a-z])({'|'.join(BY_NAME)})(?![a-z])"
    assert [path.name for path in sources if re.search(names, path.read_text(), re.IGNORECASE)] == []


def test_an_op_named_matmul_is_tuned_beside_the_built_in_one(pool, request_for, store, tmp_path):
    op = own_op_named("matmul", tmp_path)
    Releases(store).publish([product_row()])
    search_on(pool, request_for(op=op, shapes=(Shape(op.axes, (3, 4)),)), pool.progress)
    torch.set_num_threads(1)
    dispatch, x, s = load_dispatch(), torch.randn(3, 4), torch.randn(4)
    assert (len(Releases(store).current().rows), dispatch.select("matmul", batch=3, n=4).match) == (2, "exact")
    torch.testing.assert_close((dispatch.call("matmul", x, s), dispatch.matmul(x, s)), (x * s * s, x @ s))
