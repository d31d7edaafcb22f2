import shutil
from dataclasses import replace

import pytest

from tests.support.commands import ROOT
from tests.support.own_ops import write_op
from tests.support.parts import CHOLESKY, PACKED, row_for, shape
from tuner.search.planning.planner import TimeSpent
from tuner.service.config import Config
from tuner.service.planning import Agenda, agenda_of, plan
from tuner.store.uploads import Total, Uploads
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device
from tuner.variants.spec.shape import Shape
from tuner.workers.device_kind import DeviceKind

DEVICE_KIND = DeviceKind(Device().fingerprint(), "a compiler", "torch", 1 << 30)


def fresh_row(text, **changes):
    return replace(
        row_for(text, source_hash=DEVICE_KIND.provenance(PACKED)[1], threads=DEVICE_KIND.fingerprint.threads), **changes
    )


def tasks_of(config, store, rows=(), remark=pytest.fail):
    return plan(config, agenda_of(config, store, remark), store, DEVICE_KIND, rows).waiting()


def test_the_budget_follows_recorded_time(store, tmp_path):
    Uploads(store).create()
    uses = [("cpu", "float32", "2x2", 600), ("cuda:0", "float32", "5x5", 9999), ("cpu", "float64", "6x6", 400)]
    Uploads(store).replace(
        "a",
        [(Total("cholesky", dtype, device, shape(text).key, "fallback", us), 1) for device, dtype, text, us in uses],
    )
    (tmp_path / "a.csv").write_text("shape,time_us\n3x30,100\n2x2,300\n")
    (tmp_path / "b.csv").write_text("shape,time_us\n3x,100\n")
    config, remarks = Config(shapes=("4x400",), workloads=(tmp_path / "*.csv", tmp_path / "none")), []
    tasks = tasks_of(config, store, remark=remarks.append)
    assert [(str(task.shape), round(task.share, 3)) for task in tasks] == [
        ("2x2", 0.375),
        ("4x400", 0.25),
        ("6x6", 0.25),
        ("3x30", 0.125),
    ]
    assert ["b.csv, line 2" in remarks[0], "no workload matches" in remarks[1]] == [True, True]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({}, None),
        ({"driver": "older"}, "the driver changed"),
        ({"toolchain": "older"}, "the compiler changed"),
        ({"source_hash": "older"}, "the source changed"),
        ({"variant": "cholesky/gone/x=1"}, "the source changed"),
        ({"driver": "older", "device_name": "another machine's"}, None),
    ],
)
def test_stale_incumbents_are_rechecked_first(store, changes, why):
    agenda = Agenda([], [(TimeSpent(CHOLESKY, shape("9x9"), 1e9), "")])
    tasks = plan(Config(), agenda, store, DEVICE_KIND, [fresh_row("4x48", **changes)]).waiting()
    assert [task.why for task in tasks] == [*filter(None, [why]), "recorded"]


def test_a_night_with_an_op_plans_only_for_that_op_and_dtype(store, tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "op,dtype,shape,time_us\ntridiagonal,float32,1x8,5\ntridiagonal,float64,2x80,5\ncholesky,float64,3x8,5\n"
    )
    config = Config(op="tridiagonal", dtype="torch.Float64", workloads=(path,))
    rows = [fresh_row("4x8", op="tridiagonal", dtype=dtype, driver="older") for dtype in ("float32", "float64")]
    rows += [replace(rows[0], shape=shape("5x8").key), fresh_row("6x8", dtype="float64", driver="older")]
    tasks = tasks_of(config, store, rows)
    assert [(task.op.name, task.op.precision.name, str(task.shape)) for task in tasks] == [
        ("tridiagonal", "float64", "4x8"),
        ("tridiagonal", "float64", "2x80"),
    ]


def test_an_op_file_and_a_built_in_op_of_one_name_leave_each_others_rows_and_calls_alone(store, tmp_path):
    example = (ROOT / "examples" / "matmul" / "matmul_op.py").read_text()
    shutil.copy(ROOT / "examples" / "matmul" / "matmul.hpp", tmp_path)
    (op_file := tmp_path / "op.py").write_text(example.replace("matmul_relu", "cholesky_inverse"))
    (path := tmp_path / "a.csv").write_text(
        "op,shape\ncholesky_inverse,1x2\ncholesky_inverse,1x2x3\ncholesky_inverse,9x9\n"
    )
    theirs, ours = (Config(op=op, workloads=(path,)) for op in (str(op_file), "cholesky_inverse"))
    our_row = fresh_row("4x8", op="cholesky_inverse", driver="older")
    their_row = replace(our_row, shape=Shape.parse(theirs.op.axes, "4x5x6").key, binary=theirs.op.baseline_binary)
    rows = [our_row, their_row, replace(their_row, shape=shape("9x9").key)]

    def planned(config):
        return [str(task.shape) for task in tasks_of(config, store, rows)]

    assert (planned(ours), planned(theirs)) == (["4x8", "1x2"], ["4x5x6", "1x2x3"])


def test_a_night_plans_for_every_recorded_built_in_op_and_for_the_ops_that_it_names(store, tmp_path):
    (recorded := tmp_path / "a.csv").write_text(
        "op,dtype,shape,time_us\ntridiagonal,float64,1x8,400\nsolve_triangular,float32,2x8x3,300\n"
        "scaled,float32,5x3,200\nunknown,float32,1x1,900\ncholesky,float16,3x8,900\n"
    )
    (listed := tmp_path / "b.csv").write_text("op,batch,n,k\ncholesky_solve,4,9,2\n,7,50,\n")

    def planned(**settings):
        tasks = tasks_of(Config(workloads=(recorded,), **settings), store)
        return [f"{task.op} at {task.shape}" for task in tasks]

    built_in = ["tridiagonal in float64 at 1x8", "solve_triangular in float32 at 2x8x3"]
    assert planned() == built_in
    assert planned(ops=str(write_op(tmp_path))) == [*built_in, "scaled in float32 at 5x3"]
    assert planned(dtype="float64") == built_in[:1]
    assert planned(op="cholesky") == []
    assert {"cholesky_solve in float32 at 4x9x2", "cholesky in float32 at 7x50"} < set(planned(shape_files=(listed,)))
    remarks = []
    with pytest.raises(InputError, match="none of its rows is of an op"):
        agenda_of(Config(op="cholesky_inverse", shape_files=(recorded,)), store, remarks.append)
    assert "such as cholesky in float16, were passed over" in remarks[0]
