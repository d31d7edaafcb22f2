"""Exported programs, in a process other than their own."""

import gc

import pytest
import torch

from tests.support.commands import python
from tests.support.own_ops import own_op, row_of
from tests.support.parts import row_for, spd
from tuner import load_dispatch
from tuner.runtime import torch_op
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
    torch_op.call("cholesky", ELSEWHERE, [spd(4, 48)])
    assert len(launches) == 1


def test_a_graph_keeps_its_own_table_while_that_is_there(publish, launches):
    first, _ = publish(row_for("1x8")), publish(row_for())
    torch_op.call("cholesky", first._router.number, [spd(4, 48)])
    assert launches == []


def test_a_strict_graph_never_gets_a_relaxed_row(publish, scaled_row, launches):
    publish(row_for("1x8"))
    publish(row_for(accuracy="relaxed"), scaled_row, accuracy="relaxed")
    for number, count in ((ELSEWHERE, 0), (ELSEWHERE + 1, 1)):
        torch_op.call("cholesky", number, [spd(4, 48)])
        assert len(launches) == count
    assert torch_op.call("scaled", ELSEWHERE, [torch.ones(5, 3), torch.ones(3)])[0].sum() == 15
