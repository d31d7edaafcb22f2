"""Calls of a user's op that has scalars, integer tensors and mutated inputs."""

import contextlib

import numpy as np
import pytest
import torch
from torch.func import jacfwd, jacrev

from tests.runtime.test_dense_derivatives import under_compiled_autograd
from tests.support.op_files import add_rows, op_in, publish
from tests.support.own_ops import own_op
from tuner.runtime.graphs import schema
from tuner.variants.errors import InputError

GATHER = {
    "op.py": """\
import torch

INTERFACE = 2
NAME = "gather"
AXES = ("rows", "choices")
VARYING = ("rows",)
DTYPES = ("float64", "bfloat16")
INPUTS = {"picks": {"shape": ("rows",), "dtype": "int64"}, "table": ("choices",), "times": int, "negate": bool}
OUTPUTS = {"values": ("rows",), "doubled": {"shape": ("rows",), "dtype": "int64"}}


def example(rows, choices):
    return torch.randint(choices, (rows,)), torch.randn(choices), 2, False


def reference(picks, table, times, negate):
    return table[picks] ** 3 * times * (-1 if negate else 1), 2 * picks


FAMILIES = {"same": {"function": reference}}
"""
}
PICKS = torch.tensor([3, 0, 3, 6, 1])


@pytest.fixture
def updating(store, tmp_path):
    dispatch = publish(store, add_rows(tmp_path), "loop/STEP=4", "5x3x7")
    return lambda *inputs, **named: dispatch.call("add_rows", *inputs, **named)


@pytest.fixture
def gathering(store, tmp_path):
    dispatch = publish(store, op_in(tmp_path, GATHER), "same", "5x7")
    return lambda table, times=3, picks=PICKS: dispatch.call("gather", picks, table, times, negate=True)


def check_update(call, total, scale=0.5, picks=PICKS, table=None):
    table = torch.randn(7, 3, dtype=total.dtype) if table is None else table
    expected = total + scale * table[picks]
    sums = call(picks, scale, table, total)
    torch.testing.assert_close((sums, total), (expected.sum(1), expected))


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_the_callers_own_tensor_is_updated_whatever_its_layout(updating, launches):
    for total in (torch.randn(5, 3), torch.randn(3, 5).T, torch.randn(16)[1:].view(5, 3), torch.randn(5, 6)[:, ::2]):
        check_update(updating, total)
    assert len(launches) == 4


def test_one_row_serves_every_value_of_a_scalar(updating, launches):
    for scale in (0.25, -3, np.float32(1.5), 0.0):
        check_update(updating, torch.randn(5, 3), scale)
    assert len(launches) == 4


def test_inputs_go_by_name(updating):
    def by_name(picks, scale, table, total):
        return updating(picks, total=total, scale=scale, table=table)

    check_update(by_name, torch.randn(5, 3))


@pytest.mark.parametrize(
    ("inputs", "named", "said"),
    [
        ((PICKS, 1.0), {}, "takes picks, scale, table, total, not 2 inputs"),
        ((PICKS, 1.0, PICKS), {"totl": PICKS}, "has no input named totl"),
        ((PICKS, 1.0, PICKS), {"scale": 1.0}, "scale is given twice"),
        ((PICKS, 1.0), {"total": PICKS}, "table is missing"),
        ((PICKS, PICKS, 1.0, PICKS), {}, "takes a tensor as table, not float"),
    ],
)
def test_wrong_arguments_are_named(updating, inputs, named, said):
    with pytest.raises(InputError, match=said):
        updating(*inputs, **named)


def test_a_call_that_no_row_fits_goes_to_the_reference_and_is_recorded(store, tmp_path, launches):
    dispatch = publish(store, add_rows(tmp_path), "loop/STEP=4", "5x3x7")

    def call(*inputs):
        return dispatch.call("add_rows", *inputs)

    with dispatch.record() as workload:
        check_update(call, torch.randn(4, 3), picks=PICKS[:4])
        check_update(call, torch.randn(15, 3), picks=PICKS.repeat(3))
        check_update(call, torch.randn(5, 3), picks=PICKS.int())
        check_update(call, torch.randn(5, 3), scale=torch.tensor(2.0))
        check_update(call, torch.randn(5, 3).double())
        check_update(call, torch.zeros(5, 3).bfloat16())
    assert launches == [(4,)]
    assert {(use.dtype, use.shape, use.match, use.calls) for use in workload.uses} == {
        ("float32", "4x3x7", "nearest", 1),
        ("float32", "15x3x7", "fallback", 1),
        ("float32", "5x3x7", "fallback", 2),
        ("float64", "5x3x7", "fallback", 1),
        ("bfloat16", "5x3x7", "fallback", 1),
    }


@pytest.mark.filterwarnings("ignore:.*(beta|prototype)")
@pytest.mark.parametrize(
    "unusual",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_mkldnn,
        torch.Tensor._neg_view,
        torch.Tensor.double,
        lambda x: x.to("meta"),
        lambda x: torch.nested.nested_tensor(list(x)),
        lambda x: torch._efficientzerotensor(x.shape),
    ],
)
def test_an_unusual_tensor_never_takes_the_route_of_the_call_before(updating, launches, unusual):
    table = torch.randn(7, 3)
    check_update(updating, torch.randn(5, 3), table=table)
    with contextlib.suppress(RuntimeError, TypeError):  # the reference may refuse it
        updating(PICKS, 1.0, unusual(table), torch.zeros(5, 3))
    assert len(launches) == 1


def test_a_mutated_input_that_overlaps_another_goes_to_the_reference(updating):
    table = torch.randn(7, 3)
    check_update(updating, table[:5], table=table)


@pytest.mark.parametrize(
    ("table", "total", "runs"),
    [
        (np.s_[:7, :3], np.s_[:5, 3:6], True),
        (np.s_[:7, 1:7:2], np.s_[:5, :6:2], True),
        (np.s_[::2, :3], np.s_[1:11:2, :3], True),
        (np.s_[:7, :3], np.s_[:5, 2:5], False),
        (np.s_[::2, :3], np.s_[8:13, 2:5], False),
    ],
    ids=["columns", "alternate columns", "alternate rows", "a shared column", "a shared corner"],
)
def test_slices_of_one_tensor_run_the_kernel_unless_they_share_an_element(store, tmp_path, table, total, runs):
    whole = torch.randn(14, 8)
    expected = whole.clone()
    expected[total] += 0.5 * expected[table][PICKS]
    dispatch = publish(store, add_rows(tmp_path), "loop/STEP=4", "5x3x7")
    with dispatch.record() as workload:
        dispatch.call("add_rows", PICKS, 0.5, whole[table], whole[total])
    torch.testing.assert_close(whole, expected)
    assert [use.match for use in workload.uses] == ["exact" if runs else "fallback"]


def test_compiled_autograd_differentiates_the_reference(gathering):
    table = torch.randn(7, dtype=torch.float64, requires_grad=True)
    expected = torch.autograd.grad(-3 * (table[PICKS] ** 3).sum(), table)
    torch.testing.assert_close(under_compiled_autograd(gathering(table)[0].sum(), [table], "aot_eager"), expected)


def test_autograd_learns_of_the_mutation(updating):
    weight, total = torch.randn(5, 3, requires_grad=True), torch.randn(5, 3)
    product = (weight * total).sum()
    check_update(updating, total)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_a_mutation_that_needs_gradients_goes_to_the_reference(updating, launches):
    table = torch.randn(7, 3, requires_grad=True)
    updating(PICKS, 0.5, table, torch.zeros(5, 3)).sum().backward()
    assert (table.grad[:, 0].tolist(), launches) == ([0.5, 0.5, 0, 1, 0, 0, 0.5], [])
    with torch.no_grad():  # as in an optimiser's step
        check_update(updating, torch.nn.Parameter(torch.randn(5, 3)), table=table)
    with torch.inference_mode():
        check_update(updating, torch.randn(5, 3))
    assert len(launches) == 2


def test_a_mutation_under_vmap_and_autocast(updating):
    table, totals = torch.randn(7, 3), torch.zeros(2, 5, 3)
    sums = torch.vmap(lambda total: updating(PICKS, 1.0, table, total))(totals)
    torch.testing.assert_close((sums[1], totals[1]), (table[PICKS].sum(1), table[PICKS]))
    with torch.autocast("cpu"):
        check_update(updating, torch.randn(5, 3))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_compile_sees_the_mutation(updating, launches, backend):
    """The scale also takes part in arithmetic. Inductor would then keep its second value for all later calls."""

    @torch.compile(backend=backend, fullgraph=True)
    def twice(picks, scale, table, total):
        before = total * 1
        updating(picks, scale / 2, table, total)
        sums = updating(picks, table=table, total=total, scale=scale / 2)
        return sums + (total - before - scale * table[picks]).sum(1)

    for rows, scale in ((5, 0.5), (4, 0.25), (3, 2.0)):
        check_update(twice, torch.randn(rows, 3), scale, PICKS[:rows])
    assert len(launches) == 6


def test_compile_with_a_mutation_that_needs_gradients(updating):
    table, total = torch.randn(7, 3, requires_grad=True), torch.zeros(5, 3)
    torch.compile(updating, backend="aot_eager", fullgraph=True)(PICKS, 0.5, table, total).sum().backward()
    assert table.grad[:, 0].tolist() == [0.5, 0.5, 0, 1, 0, 0, 0.5]
    torch.testing.assert_close(total, 0.5 * table[PICKS])


def test_an_op_with_no_outputs_returns_none(store, tmp_path):
    rest = [f'"table", "picks", "total", "scale", "{size}"' for size in ("rows", "width")]
    op = add_rows(tmp_path, ('{"sums": ("rows",)}', "{}"), *((f'"sums", {each}', each) for each in rest))
    dispatch, table = publish(store, op, "whole", "5x3x7"), torch.randn(7, 3)
    for call in (dispatch.call, torch.compile(dispatch.call, backend="aot_eager", fullgraph=True)):
        for rows in (5, 1):
            total = torch.zeros(rows, 3)
            assert call("add_rows", PICKS[:rows], 1.0, table, total) is None
            torch.testing.assert_close(total, table[PICKS[:rows]])


def test_an_output_never_shares_memory_with_a_mutated_input(store, tmp_path):
    changes = [(".sum(1)\n\n\ndef", "[:, 0]\n\n\ndef"), ("total.sum(1)", "total[:, 0]")]
    dispatch = publish(store, add_rows(tmp_path, *changes), "whole", "5x1x7")
    for rows in (5, 1):
        total = torch.zeros(rows, 1)
        assert dispatch.call("add_rows", PICKS[:rows], 1.0, torch.ones(7, 1), total).data_ptr() != total.data_ptr()


@pytest.mark.parametrize("transform", [jacrev, jacfwd, lambda f: jacrev(jacrev(f)), lambda f: torch.vmap(f, 0)])
def test_transforms_with_scalars_and_integer_tensors(gathering, transform):
    table = torch.randn(7, dtype=torch.float64)
    if transform(lambda x: x)(table).shape == table.shape:  # vmap
        table = table.repeat(2, 1)
    ours = transform(lambda table: gathering(table)[0])(table)
    torch.testing.assert_close(ours, transform(lambda table: -3 * table[PICKS] ** 3)(table))


@pytest.mark.parametrize("backend", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_backward_runs_the_kernel_forwards(gathering, launches, backend):
    call = torch.compile(gathering, backend=backend, fullgraph=True) if backend else gathering
    for times in (3, 2, 4):
        table = torch.randn(7, dtype=torch.float64, requires_grad=True)
        values, doubled = call(table, times)
        expected = torch.autograd.grad(-times * (table[PICKS] ** 3).sum(), table)
        torch.testing.assert_close((torch.autograd.grad(values.sum(), table), doubled), (expected, 2 * PICKS))
    assert len(launches) == 3


def test_compile_with_a_dtype_that_has_no_kernels(gathering):
    values, _ = torch.compile(gathering, backend="aot_eager", fullgraph=True)(torch.ones(7).half())
    assert (values.dtype, values.tolist()) == (torch.float16, [-3] * 5)


def test_select_takes_the_ops_first_dtype_by_default(store, tmp_path):
    dispatch = publish(store, op_in(tmp_path, GATHER), "same", "5x7")
    choices = [dispatch.select("gather", rows=5, choices=7, dtype=each) for each in (None, torch.bfloat16)]
    assert [choice.match for choice in choices] == ["exact", "fallback"]


def test_the_operators_keep_torchs_rules(store, tmp_path):
    publish(store, op_in(tmp_path, GATHER), "same", "5x7")
    number = publish(store, add_rows(tmp_path), "loop/STEP=4", "5x3x7")._router.number
    torch.library.opcheck(schema.update, ("add_rows", number, [torch.randn(5, 3)], [PICKS, torch.randn(7, 3)], [0.5]))
    table = torch.randn(7, dtype=torch.float64, requires_grad=True)
    torch.library.opcheck(schema.call_with, ("gather", number, [PICKS, table], [2, True]))


def test_an_exported_program_keeps_the_mutation(updating, launches):
    class Model(torch.nn.Module):
        def forward(self, picks, table, total):
            return updating(picks, 0.5, table, total)

    program = torch.export.export(Model(), (PICKS, torch.randn(7, 3), torch.randn(5, 3))).run_decompositions().module()
    check_update(lambda picks, scale, table, total: program(picks, table, total), torch.randn(5, 3))
    assert len(launches) == 1


@pytest.mark.parametrize("is_mutated", [False, True])
def test_a_program_can_be_saved_although_its_op_has_no_scalars(store, tmp_path, launches, is_mutated):
    changes = [
        ('"x": ("rows", "width")', '"x": {"shape": ("rows", "width"), "mutated": True}'),
        ("torch.stack([row * s * s for row in x])", "x.mul_(s) * s"),
        ("x * s * s if", "x.mul_(s) * s if"),
    ]
    dispatch = publish(store, own_op(tmp_path, *changes if is_mutated else ()), "whole/order=left", "5x3")

    class Model(torch.nn.Module):
        def forward(self, x, s):
            return dispatch.call("scaled", x, s)

    x, s = torch.ones(5, 3), torch.full((3,), 2.0)
    torch.export.save(torch.export.export(Model(), (x, s)), tmp_path / "model.pt2")
    y = torch.export.load(tmp_path / "model.pt2").module()(x, s)
    assert (y.unique().tolist(), x.unique().tolist(), launches) == ([4], [2 if is_mutated else 1], [(5, 3)])
