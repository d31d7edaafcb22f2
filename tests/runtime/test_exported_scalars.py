"""Saved programs whose op has scalars of several types."""

import io

import pytest
import torch

from tests.support.op_files import op_in, publish

FILE = """\
import torch

INTERFACE, NAME, AXES = 2, "noted", ("n",)
INPUTS = {{"x": {{"shape": ("n",), "mutated": {mutated}}}, **{{f"s{{at}}": type(x) for at, x in enumerate({values})}}}}
OUTPUTS = {{"y": ("n",)}}


def example(n):
    return torch.randn(n), *{values}


def reference(x, *scalars):
    return 2 * (x.add_(1) if {mutated} else x)


def kernel(x, *scalars):
    torch.noted_scalars.append(scalars)
    return reference(x)


FAMILIES = {{"kernel": {{"function": kernel}}}}
"""
ODD = 2**63 - 1  # no float holds it


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def calls(monkeypatch):
    """The scalars that the kernel was given."""
    monkeypatch.setattr(torch, "noted_scalars", [], raising=False)
    return torch.noted_scalars


def saved_and_loaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


@pytest.mark.parametrize("mutated", [False, True])
@pytest.mark.parametrize("values", [(ODD, True), (0.1, -ODD - 1), (False, 2.0, ODD, -0.3, True, 0)], ids=str)
def test_each_scalar_keeps_its_type_and_value(store, tmp_path, calls, values, mutated):
    op = op_in(tmp_path, {"op.py": FILE.format(values=values, mutated=mutated)})
    dispatch = publish(store, op, "kernel", "4")
    model = Calling(lambda x: dispatch.call("noted", x, *values))
    programs = [torch.export.export(model, (torch.ones(4),), strict=strict) for strict in (False, True)]
    for program in (*programs, programs[0].run_decompositions()):
        x = torch.ones(4)
        assert (saved_and_loaded(program)(x).tolist(), x.tolist()) == ([2 + 2 * mutated] * 4, [1 + mutated] * 4)
        assert repr(calls.pop()) == repr(values)


def test_a_size_stays_symbolic_beside_other_scalars(store, tmp_path, calls):
    text = FILE.format(values=(0.5, 1, True), mutated=False) + 'VARYING = ("n",)\n'
    dispatch = publish(store, op_in(tmp_path, {"op.py": text}), "kernel", "4")
    model = Calling(lambda x: dispatch.call("noted", x, 0.5, x.shape[0], True))
    program = torch.export.export(model, (torch.ones(4),), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert saved_and_loaded(program)(torch.ones(5)).tolist() == [2] * 5
    assert repr(calls.pop()) == "(0.5, 5, True)"
