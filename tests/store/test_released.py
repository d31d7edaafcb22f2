"""What users of the first two releases stored must open whole, and serve. The fixtures are never made again.

One store was filled by real searches on one thread: its releases up to 4 by the first release of this package, and the
rest by the second. Its binaries need only SSE2, and its CPU has a made-up name, so all x86-64 machines treat it alike.
"""

import json
import pickle
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from tests.support.commands import python
from tests.support.parts import spd
from tuner import load_dispatch
from tuner.cli import main
from tuner.store.finals import FinalsLog
from tuner.store.releases import Note, Releases
from tuner.store.table import arrow_of, read_table
from tuner.store.trials import TrialLog
from tuner.variants.load.devices import Device

STORE = Path(__file__).with_name("own-ops-format-1")
PROGRAMS = Path(__file__).with_name("programs-format-1")
VARIANTS = [
    "add_to/whole/",  # interface 2: a function with a scalar, which mutates an input
    "cholesky/interleaved/columns=3,lanes=4,prefetch=0,rows=4",  # relaxed
    "scaled/loop/T=4",  # interface 1, in a file with names that interface 2 would refuse or read otherwise
    "scaled/loop/T=4",
    "scaled/whole/dtype=any",
    "shift/loop/",  # interface 2: plain C with a scalar and a range, and a local module
    "solve_triangular/streaming/lanes=4,prefetch=2,together=4",
]
# Graphs hold the numbers of their tables, so they need a process in which no other table was loaded.
RUN_PROGRAMS = """
import sys, torch, tuner
from torch.testing import assert_close
torch.set_num_threads(1)
strict, relaxed = tuner.load_dispatch(), tuner.load_dispatch(accuracy="relaxed")
call, scalars = (torch.export.load(f"{sys.argv[1]}/{name}.pt2").module() for name in ("call", "scalars"))
a, b = 4 * torch.eye(4) + torch.rand(256, 1, 1), torch.randn(256, 4, 1)
x, s, total = torch.randn(64, 3), torch.randn(3), torch.ones(64, 3)
solution = torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True)
with strict.record() as of_strict, relaxed.record() as of_relaxed:
    assert_close(call(a, b, x, s), (solution, torch.linalg.cholesky(a), x * s * s))
    assert_close((scalars(x.double(), total), total), (x.double() + 0.5, 1 + 3 * x))
for workload in (of_strict, of_relaxed):
    print(*sorted(f"{use.op}:{use.match}" for use in workload.uses))
"""

needs_x86 = pytest.mark.skipif(not Device().target.runs("sse2"), reason="the binaries need an x86-64 CPU")


@pytest.fixture(autouse=True)
def _released(store):
    shutil.copytree(STORE, store)
    torch.set_num_threads(1)


def test_the_store_opens_whole(store, cli):
    assert sorted(row["variant"] for row in cli("show", "--json")["rows"]) == VARIANTS
    assert [trial.finding.ok for trial in TrialLog(store).find()] == [True] * 14
    FinalsLog(store).verify()
    cli("report", store / "report.html")
    assert "scaled" in (store / "report.html").read_text()
    cli("rollback", "4")
    assert sorted(row.op for row in Releases(store).current().rows) == [
        "cholesky",
        "scaled",
        "scaled",
        "solve_triangular",
    ]


def test_rows_and_notes_are_written_again_as_they_were_stored():
    table = read_table(STORE / "dispatch.parquet")
    columns = ["shape", "serves", "accuracy"]
    stored = pq.read_table(STORE / "dispatch.parquet", columns=columns).to_pylist()
    assert arrow_of(table.rows).select(columns).to_pylist() == stored
    assert [{name: row.__getstate__()[name] for name in columns} for row in table.rows] == stored
    assert pickle.loads(pickle.dumps(table.rows)) == table.rows
    (hold,) = json.loads(Note(holds=frozenset({(table.rows[0].key, "held")})).text())["holds"]
    assert (hold[0][1], hold[1]) == (stored[0]["shape"], "held")


@needs_x86
@pytest.mark.parametrize("rows", [64, 65, 66], ids=["template", "function", "template of the second release"])
def test_a_row_of_interface_1_serves_with_gradients_and_under_the_compiler(launches, rows):
    dispatch, x, s = load_dispatch(), torch.randn(rows, 3, requires_grad=True), torch.randn(3)
    torch.testing.assert_close(dispatch.call("scaled", x.detach(), s=s), x * s * s)
    dispatch.call("scaled", x, s).sum().backward()
    torch.testing.assert_close(x.grad, (s * s).expand(rows, 3))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: dispatch.call("scaled", x, s), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x.detach()), x * s * s)
    torch.testing.assert_close(dispatch.call("scaled", x[:5], s), x[:5] * s * s)  # no row has this shape
    assert launches == [(rows, 3)] * 3


@needs_x86
def test_merged_rows_serve(cli, tmp_path, launches):
    cli("merge", STORE / "dispatch.parquet", "--store", tmp_path / "new")
    assert sorted(row.variant for row in Releases(tmp_path / "new").current().rows) == VARIANTS
    dispatch = load_dispatch(tmp_path / "new", accuracy="relaxed")
    x, total, a, b = torch.randn(64, 3), torch.ones(64, 3), spd(256, 4), torch.randn(256, 4, 1)
    torch.testing.assert_close(dispatch.call("scaled", x, x[0]), x * x[0] * x[0])
    torch.testing.assert_close(dispatch.call("shift", x[:50].double(), 0.25), x[:50].double() + 0.25)
    dispatch.call("add_to", x, 2, total)
    torch.testing.assert_close(total, 1 + 2 * x)
    torch.testing.assert_close(dispatch.cholesky(a), factor := torch.linalg.cholesky(a))
    solution = torch.linalg.solve_triangular(factor, b, upper=False)
    torch.testing.assert_close(dispatch.solve_triangular(factor.contiguous(), b, upper=False), solution)
    assert launches == [(64, 3), (50, 3), (64, 3), (256, 4, 4), (256, 4, 4)]


@needs_x86
def test_every_row_passes_the_present_gate(capsys):
    main(["verify", "--threads", "1", "--json"])
    results = json.loads(capsys.readouterr().out)["results"]
    assert sorted(each["variant"] for each in results) == VARIANTS
    assert [each for each in results if each["status"] not in ("ok", "slow", "undecided")] == []  # any speed will do


@needs_x86
def test_exported_programs_are_served():
    """The first release exported `call`, with flags and a relaxed table. The second exported `scalars`."""
    assert python(RUN_PROGRAMS, PROGRAMS).splitlines() == [
        "add_to:nearest scaled:nearest shift:nearest solve_triangular:nearest",
        "cholesky:nearest",
    ]


@needs_x86
def test_a_pickled_dispatch_serves_its_own_table(launches):
    """Both releases wrote these very bytes."""
    dispatch, x, s = pickle.loads((PROGRAMS / "dispatch.pickle").read_bytes()), torch.randn(66, 3), torch.randn(3)
    for rows in (64, 65, 66):
        torch.testing.assert_close(dispatch.call("scaled", x[:rows], s), x[:rows] * s * s)
    assert (dispatch.release, launches) == (2, [(64, 3), (65, 3)])
