"""Ops that are added by the steps in CONTRIBUTING.md are checked and served as the others are.

Ops cannot be taken out of a process again, so each test's body runs in one other process, which has the toys.
"""

import contextlib
import functools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.support.own_ops import row_of
from tests.variants.ops.added import add_toys
from tuner import load_dispatch
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.runtime import router
from tuner.runtime.dispatch import call_of
from tuner.store.releases import Releases
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import BY_NAME, get_op
from tuner.variants.spec.shape import Shape

TOYS = ("toy_lu", "toy_lu_solve", "toy_qr", "toy_baddbmm")
WAYS = ("eager", "autograd", "compiled", "vmap", "patched", "patched autograd")


@pytest.fixture(scope="module")
def with_toys():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), add_toys) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


def row(name):
    op = get_op(name)
    return row_of(op, next(op.families[0].variants()).id, Shape.parse(op.axes, op.gate.check_shapes[0]))


@functools.cache
def table():
    router.LEAST_DIFFERENTIATED_BYTES = 0  # so that the patch uses our formulas even for these tiny inputs
    taken = {operator for name in TOYS for operator in get_op(name).binding.aten_operators}
    for name in [name for name in BY_NAME if name not in TOYS and taken & set(get_op(name).binding.aten_operators)]:
        del BY_NAME[name]  # a toy takes its place behind torch's operator
    with tempfile.TemporaryDirectory() as store:
        Releases(Path(store)).publish(list(map(row, TOYS)))
        return load_dispatch(store)


def example(name):
    op = get_op(name)
    return op.gate.timing_case(Shape.parse(op.axes, op.gate.check_shapes[0]), "strict", torch.device("cpu"))


def _gate(name):
    op, case = get_op(name), example(name)
    evaluator = Evaluator(Experiment(op, op.signature.shape_of(*case.inputs), "strict"), Device())
    finding = evaluator.gate(row(name).binary)
    timed = call_of(Kernel(op, row(name).binary, Device()), case.inputs, case.scalars)()
    return finding.ok or finding.message, case.judge(timed if isinstance(timed, tuple) else (timed,)).fault


@pytest.mark.parametrize("name", TOYS)
def test_a_kernel_passes_the_gate(with_toys, name):
    assert with_toys(_gate, name) == (True, None)


# Each is an op's name, then a call by that name, and the same call of torch's. Each returns what the loss is taken of.
CALLS = {
    "integer outputs": (
        "toy_lu",
        lambda call, a: call("toy_lu", a)[0],
        lambda a: torch.linalg.lu_factor_ex(a).LU,
    ),
    "integer inputs": (
        "toy_lu_solve",
        lambda call, *inputs: call("toy_lu_solve", *inputs),
        torch.linalg.lu_solve,
    ),
    "the first output alone": ("toy_qr", lambda call, a: call("toy_qr", a)[0], lambda a: torch.linalg.qr(a).Q),
    "the second output alone": ("toy_qr", lambda call, a: call("toy_qr", a)[1], lambda a: torch.linalg.qr(a).R),
    "scalars": (
        "toy_baddbmm",
        lambda call, *inputs: call("toy_baddbmm", *inputs, 3, -0.25),
        lambda *inputs: torch.baddbmm(*inputs, beta=3, alpha=-0.25),
    ),
}


def _outcome(function, inputs, has_gradients):
    inputs = [x.clone().requires_grad_(has_gradients and x.is_floating_point()) for x in inputs]
    result = function(*inputs)
    leaves = [x for x in inputs if x.requires_grad]
    return result, torch.autograd.grad(result.sin().sum(), leaves) if leaves else ()


def _served(case, way):
    (name, by_name, theirs), dispatch = CALLS[case], table()
    inputs, has_gradients = example(name).inputs, way not in ("eager", "patched")
    expected, ours = _outcome(theirs, inputs, has_gradients), functools.partial(by_name, dispatch.call)
    if way == "compiled":
        torch.compiler.reset()
        ours = torch.compile(ours, backend="aot_eager", fullgraph=True)
    elif way == "vmap":
        ours = torch.vmap(ours)
    with dispatch.record() as workload, dispatch.patch_torch() if "patched" in way else contextlib.nullcontext():
        found = _outcome(theirs if "patched" in way else ours, inputs, has_gradients)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    return [use.match for use in workload.uses if use.op == name and use.match != "fallback"][:1]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CALLS)
def test_results_and_gradients_are_torchs_and_come_from_the_kernel(with_toys, case, way):
    assert with_toys(_served, case, way) == ["exact"]


def _backward_passes_under_the_patch():
    (a,), (c, *others) = example("toy_qr").inputs, example("toy_baddbmm").inputs
    with table().patch_torch():
        results = torch.linalg.qr(a.requires_grad_()).R, torch.baddbmm(c.requires_grad_(), *others)
    return ["ReverseMode" in x.grad_fn.name() for x in results]


def test_the_patch_takes_over_only_the_backward_passes_that_an_op_declares(with_toys):
    assert with_toys(_backward_passes_under_the_patch) == [True, False]


def _vmap_over_the_pivots_alone():
    lu, pivots, b = example("toy_lu_solve").inputs
    pivots = torch.stack((pivots[0], torch.arange(1, 6, dtype=torch.int32)))
    found = torch.vmap(functools.partial(table().call, "toy_lu_solve"), (None, 0, None))(lu, pivots, b)
    torch.testing.assert_close(found, torch.stack([torch.linalg.lu_solve(lu, x.repeat(3, 1), b) for x in pivots]))
    return tuple(found.shape)


def test_vmap_lines_up_inputs_of_different_ranks(with_toys):
    assert with_toys(_vmap_over_the_pivots_alone) == (2, 3, 5, 2)


def _with_a_singular_matrix():
    dispatch, (a,) = table(), example("toy_lu").inputs
    a[1, :, 2] = 0
    wide, errors = torch.linalg.lu_factor_ex(a.double()), []
    assert not torch.equal(wide.LU.float(), torch.linalg.lu_factor_ex(a).LU)
    for patch in (contextlib.nullcontext(), dispatch.patch_torch()):
        with patch, pytest.raises(RuntimeError) as raised:
            torch.linalg.lu_factor_ex(a, check_errors=True)
        errors.append(str(raised.value))
    with dispatch.patch_torch():
        results = [torch.linalg.lu_factor_ex(a), dispatch.call("toy_lu", a)]
    return [(torch.equal(lu, wide.LU.float()), info.tolist()) for lu, _, info in results], errors[0] == errors[1]


def test_an_info_that_is_a_result_stands_unless_the_program_asks_for_torchs_error(with_toys):
    assert with_toys(_with_a_singular_matrix) == ([(True, [0, 3, 0])] * 2, True)


def _with_modes(is_compiled):
    dispatch, (a,), inputs = table(), example("toy_qr").inputs, example("toy_baddbmm").inputs

    def program(a, alpha):
        factors = dispatch.call("toy_qr", a, mode="complete"), dispatch.call("toy_qr", a)
        return *factors, dispatch.call("toy_baddbmm", *inputs, 1.0, alpha, activation="relu")

    torch.compiler.reset()
    ours = torch.compile(program, backend="aot_eager", fullgraph=True) if is_compiled else program
    with dispatch.record() as workload:
        found = [ours(a, alpha) for alpha in (2.0, -3.0, 0.0)]
    for alpha, results in zip((2, -3, 0), found, strict=True):
        theirs = torch.linalg.qr(a, "complete"), torch.linalg.qr(a), torch.baddbmm(*inputs, alpha=alpha).relu()
        torch.testing.assert_close(results, theirs, check_stride=True, atol=1e-4, rtol=1e-4)
    return sorted((use.op, use.match, use.calls) for use in workload.uses)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_modes_and_scalars_change_from_call_to_call_and_a_status_leaves_one_to_torch(with_toys, is_compiled):
    expected = [("toy_baddbmm", "exact", 2), ("toy_baddbmm", "fallback", 1), ("toy_qr", "exact", 6)]
    assert with_toys(_with_modes, is_compiled) == expected


def _call(name, named):
    table().call(name, *example(name).inputs, **named)


@pytest.mark.parametrize(
    ("name", "named", "message"),
    [
        ("toy_qr", {"mode": "full"}, "mode must be 'reduced' or 'complete', not 'full'"),
        ("toy_qr", {"A": 1}, "by position, not by name"),
        ("toy_baddbmm", {}, "takes 3 tensors, and then 2 numbers"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(with_toys, name, named, message):
    with pytest.raises(InputError, match=message):
        with_toys(_call, name, named)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"gradients": None}, "must save its inputs"), ({"gives_up_in": "L"}, "only in its info")],
)
def test_a_declaration_that_would_give_wrong_results_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        replace(get_op("cholesky").binding, **changes)
