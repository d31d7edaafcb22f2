"""Exported programs, in a process other than their own."""

import gc

import pytest
import torch

from tests.support import op_files
from tests.support.commands import ROOT, python
from tests.support.own_ops import of_interface_1, own_op, row_of
from tests.support.parts import row_for, spd
from tuner import load_dispatch
from tuner.runtime.graphs import schema
from tuner.variants.errors import InputError
from tuner.variants.ops.custom.op import read_ops
from tuner.variants.ops.custom.source import digests_in_every_python
from tuner.variants.spec.shape import Shape

ELSEWHERE = 1_000_000  # the number of a strict table in another process
FIRST_SCHEMA = """
import sys, torch
library = torch.library.Library("tuner", "DEF")
library.define("call(str op, int router, Tensor[] inputs) -> Tensor[]")
library.impl("call", lambda op, router, inputs: list(torch.linalg.cholesky_ex(*inputs)), "CompositeExplicitAutograd")
class Factor(torch.nn.Module):
    def forward(self, a):
        return torch.ops.tuner.call.default("cholesky", 2, [a])[0]
torch.export.save(torch.export.export(Factor(), (torch.eye(8),)), sys.argv[1])
"""
LOAD = """
import sys, tuner
assert "torch" not in sys.modules
import torch
assert "pyarrow" not in sys.modules
earlier, both = (torch.export.load(path).module() for path in sys.argv[1:])
a, x, s = 4 * torch.eye(8), torch.ones(5, 3), torch.full((3,), 2.0)
print(earlier(a).sum().item())
try:
    both(a, x, s)
except ValueError as error:
    print("load_dispatch" in str(error))
with tuner.load_dispatch().record() as workload:
    print(earlier(a).sum().item(), *(each.sum().item() for each in both(a, x, s)))
print(*sorted(f"{use.op}:{use.match}:{use.calls}" for use in workload.uses))
"""


class Both(torch.nn.Module):
    def __init__(self, dispatch):
        super().__init__()
        self.dispatch = dispatch

    def forward(self, a, x, s):
        return self.dispatch.cholesky(a, upper=True), self.dispatch.call("scaled", x, s)


@pytest.fixture
def scaled_row(tmp_path):
    op = own_op(tmp_path)
    return row_of(op, "whole/order=left", Shape.parse(op.axes, "5x3"))


def test_programs_load_after_a_bare_import_and_use_the_table_there(publish, scaled_row, tmp_path):
    publish(row_for("1x8"), scaled_row)
    program = torch.export.export(Both(load_dispatch()), (spd(8), torch.ones(5, 3), torch.ones(3)))
    torch.export.save(program, tmp_path / "both.pt2")
    python(FIRST_SCHEMA, tmp_path / "earlier.pt2")
    printed = python(LOAD, tmp_path / "earlier.pt2", tmp_path / "both.pt2")
    assert printed.split() == ["16.0", "True", "16.0", "16.0", "60.0", "cholesky:exact:2", "scaled:exact:1"]


def test_the_operator_is_there_if_torch_was_imported_first():
    assert python("import torch, tuner; print(torch.ops.tuner.call.default)") == "tuner.call.default"


def test_the_latest_table_serves_even_if_the_program_dropped_it(publish, launches):
    publish(row_for())
    gc.collect()
    schema.call("cholesky", ELSEWHERE, [spd(4, 48)])
    assert len(launches) == 1


def test_flags_in_a_name_and_the_transposed_argument_mean_what_they_did_in_released_graphs():
    a, b = spd(2, 4).requires_grad_(), torch.randn(2, 3, 4)
    (x,) = schema.call("tuner.solve_triangular,left=0,unitriangular=1,upper=1", ELSEWHERE, [a, b])
    assert torch.equal(x, torch.linalg.solve_triangular(a, b, upper=True, left=False, unitriangular=True))
    ours = schema.call("cholesky", ELSEWHERE, [a.mT], "", True, "linalg.cholesky")[0].mT
    gradients = (torch.autograd.grad(x.sin().sum(), a) for x in (ours, torch.linalg.cholesky(a, upper=True)))
    torch.testing.assert_close(*gradients, check_stride=True)


def test_a_graph_keeps_its_own_table_while_that_is_there(publish, launches):
    first, _ = publish(row_for("1x8")), publish(row_for())
    schema.call("cholesky", 2 * first._router.number, [spd(4, 48)])
    assert launches == []


def test_a_strict_graph_never_gets_a_relaxed_row(publish, scaled_row, launches):
    publish(row_for("1x8"))
    publish(row_for(accuracy="relaxed"), scaled_row, accuracy="relaxed")
    for number, count in ((ELSEWHERE, 0), (ELSEWHERE + 1, 1)):
        schema.call("cholesky", number, [spd(4, 48)])
        assert len(launches) == count
    assert schema.call("scaled", ELSEWHERE, [torch.ones(5, 3), torch.ones(3)])[0].sum() == 15


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_a_program_whose_op_has_changed_is_refused_unless_another_table_has_its_op(publish, tmp_path):
    def row(*changes):
        op = own_op(tmp_path, ("INTERFACE", "IN_NO_OTHER_TABLE = True\nINTERFACE"), *changes)
        return row_of(op, "whole/order=left", Shape.parse(op.axes, "5x3"))

    first, inputs = publish(row()), (torch.ones(5, 3), torch.full((3,), 2.0))
    program = torch.export.export(Calling(lambda x, s: first.call("scaled", x, s)), inputs).module()
    publish(row(("(1, 4)", "(1, 2)"), ("import torch", "import torch  # a comment")))
    assert (first.reload(), program(*inputs).sum()) == (True, 60)
    second = load_dispatch()
    publish(row(("row * s * s", "row * s"), ("x * s * s if", "x * s if")))
    assert (first.reload(), first.call("scaled", *inputs).sum(), program(*inputs).sum()) == (True, 30, 60)
    del second
    gc.collect()
    with pytest.raises(InputError, match="export the program again"):
        program(*inputs)
    with pytest.raises(InputError, match="export the program again"):
        program(inputs[0].requires_grad_(), inputs[1])


def test_so_is_one_whose_op_mutates(store, tmp_path):
    def published(name):
        op = op_files.add_rows(tmp_path, ("import torch", f"import torch\n{name} = True"))
        return op_files.publish(store, op, "library/method=reference", "5x3x7")

    dispatch = published("IN_NO_OTHER_TABLE")
    inputs = torch.arange(5), torch.ones(7, 3), torch.zeros(5, 3)
    program = torch.export.export(Calling(lambda picks, *rest: dispatch.call("add_rows", picks, 0.5, *rest)), inputs)
    assert program.module()(*inputs).tolist() == [1.5] * 5
    published("CHANGED")
    dispatch.reload()
    with pytest.raises(InputError, match="export the program again"):
        program.module()(*inputs)
    assert inputs[2].unique().tolist() == [0.5]


# What the first release put in a graph for the op `scaled`, under Python 3.11, 3.12 and 3.13.
RELEASED_VERSIONS = (
    "1de929bea74fd2f92b32e5fedffe2946e0ee81995a5ef986f74ad5a20f5a60c1",
    "f3f63a70ad74f773c7c1a9e7bdcf2e7266ab9fd949f0358bab85fad4a0cabf21",
    "4650f5f9bdb073dc5f3654b1b7298694f77e19e6abfe26fd1a312f7340732c2b",
)


@pytest.mark.parametrize("version", RELEASED_VERSIONS)
def test_an_unchanged_op_runs_whichever_python_and_packages_exported_it(publish, scaled_row, launches, version):
    publish(of_interface_1(scaled_row))
    for packages in ("", "0" * 64):
        schema.call("scaled", ELSEWHERE, [torch.ones(5, 3), torch.ones(3)], version + packages)
    assert len(launches) == 2


def test_the_digests_of_other_pythons_include_this_ones():
    files = [read_ops(path)[0].file for path in ROOT.glob("examples/**/*.py") if "INTERFACE =" in path.read_text()]
    assert {file.definition_digest in digests_in_every_python(file.source) for file in files} == {True}
