"""The LU ops as a program calls them: by the typed methods, and under `patch_torch()`."""

import contextlib
import random
import re
import warnings
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

from tests.runtime.test_repeating import repeated
from tests.support.commands import python
from tests.support.dense import DTYPES
from tests.support.lu import FUNCTIONS, OPS, random_call, regular, serving_row, whole_and_singular
from tuner.variants.load import plans
from tuner.variants.ops.lu import baselines
from tuner.variants.spec.signature import as_tuple

FACES = [*(("patched", each) for each in FUNCTIONS), *(("typed", each) for each in OPS)]
F64 = torch.float64
EACH_DTYPE = pytest.mark.parametrize("dtype", [torch.float32, pytest.param(F64, marks=pytest.mark.full)], ids=str)


@pytest.fixture
def dispatch(publish):
    torch.set_num_threads(1)
    return publish(*(serving_row(name, dtype) for name in OPS for dtype in DTYPES))


@contextlib.contextmanager
def face_of(dispatch, face):
    with dispatch.patch_torch() if face == "patched" else contextlib.nullcontext():
        yield torch.linalg if face == "patched" else dispatch


def assert_same(found, theirs):
    assert type(found) is type(theirs)
    for ours, expected in zip(as_tuple(found), as_tuple(theirs), strict=True):
        tolerance = 1e-4 if ours.dtype == torch.float32 else 1e-12
        torch.testing.assert_close(ours, expected, rtol=tolerance, atol=tolerance, check_stride=ours.numel() > 1)


def outs_for(results, form):
    make = {"like": torch.empty_like, "spread": lambda x: x.new_empty(*x.shape, 2)[..., 0]}.get(form)
    outs = tuple(make(x) if make else x.new_empty(0) for x in as_tuple(results))
    return {"out": outs if len(outs) > 1 else outs[0]} if form else {}


@EACH_DTYPE
@pytest.mark.parametrize(("face", "name"), FACES)
def test_every_form_gives_what_torch_gives_and_is_then_repeated_natively(dispatch, launches, face, name, dtype):
    rng, theirs, rounds = random.Random(1), getattr(torch.linalg, name), 40
    for _ in range(rounds):
        (make, options), form = random_call(name, dtype, rng), rng.choice([None, None, None, "like", "spread", "empty"])
        for is_first in (True, False):
            plain = theirs(*(arguments := make()), **options)
            expected = theirs(*arguments, **options, **outs_for(plain, form))
            with face_of(dispatch, face) as ours:
                call = partial(getattr(ours, name), *arguments, **options, **outs_for(plain, form))
                found = call() if is_first or form == "empty" else repeated(call)
            assert_same(found, expected)
    assert len(launches) == 2 * rounds


def test_the_older_names_and_a_solve_in_place_are_served(dispatch, launches):
    a, b = regular(3, 5), torch.randn(3, 5, 2)
    calls = (a.inverse, a.det, a.slogdet, (a @ a).logdet, lambda: torch.linalg.solve(a, x := b.clone(), out=x))
    expected = [call() for call in calls]
    with dispatch.patch_torch():
        for call, theirs in [*zip(calls, expected, strict=True)] * 2:
            assert_same(call(), theirs)
    assert len(launches) == 10


@pytest.mark.parametrize(("name", "plain", "kept"), [("solve", 2, 4), ("det", 2, 4), ("slogdet", 3, 5)])
def test_the_factors_are_written_only_for_a_gradient(dispatch, monkeypatch, name, plain, kept):
    counts, of = [], plans.Launch.of
    monkeypatch.setattr(plans.Launch, "of", lambda *given: (x := of(*given), counts.append(len(x.outputs)))[0])
    a, b = regular(3, 5), [torch.randn(3, 5, 2)] * (name == "solve")
    with dispatch.patch_torch():
        getattr(torch.linalg, name)(a, *b)
        with torch.inference_mode():
            getattr(torch.linalg, name)(a.clone(), *b)
        getattr(torch.linalg, name)(a.requires_grad_(), *b)
    assert counts == [plain, plain, kept]


SQUARE, SIDES = torch.eye(4) + 1, torch.ones(4, 2)
UNUSUAL = {
    "not square": (torch.ones(4, 3).tril(), SIDES, {}),
    "other sizes": (SQUARE, torch.ones(5, 2), {}),
    "a vector": (SQUARE, torch.ones(4), {}),
    "a vector from the right": (SQUARE, torch.ones(4), {"left": False}),
    "a number": (SQUARE, torch.tensor(1.0), {}),
    "vectors that look like a matrix": (SQUARE.repeat(4, 1, 1), SQUARE.tril(), {}),
    "batches that do not broadcast": (SQUARE.repeat(2, 1, 1), SIDES.repeat(3, 1, 1), {}),
    "a broadcast between two dimensions": (SQUARE.repeat(2, 1, 2, 1, 1), SIDES.repeat(2, 3, 2, 1, 1), {}),
    "mixed dtypes": (SQUARE, SIDES.double(), {}),
    "integers": (SQUARE.long(), SIDES.long(), {}),
    "halves": (SQUARE.half(), SIDES.half(), {}),
    "complex": (SQUARE * 1j, SIDES * 1j, {}),
    "no columns": (SQUARE, torch.ones(4, 0), {}),
    "no rows": (torch.ones(0, 0), torch.ones(0, 2), {}),
    "no batch": (torch.ones(0, 4, 4), SIDES, {}),
    "a list": (SQUARE.tolist(), SIDES, {}),
    "sparse": (SQUARE.to_sparse(), SIDES, {}),
    "a negated view": (SQUARE._neg_view(), SIDES._neg_view(), {}),
    "no pivoting": (SQUARE, SIDES, {"pivot": False}),
    "out of another dtype": (SQUARE, SIDES, {"out": torch.empty(0, dtype=torch.int32)}),
    "out of another size": (SQUARE, SIDES, {"out": torch.empty(7)}),
    "out with a gradient": (SQUARE.clone().requires_grad_(), SIDES, {"out": torch.empty(0)}),
    "singular": (torch.ones(4, 4), SIDES, {}),
    "one singular": (torch.stack([*[SQUARE] * 40, torch.ones(4, 4)]), SIDES, {}),
    "singular and checked": (torch.stack([*[SQUARE] * 40, torch.ones(4, 4)]), SIDES, {"check_errors": True}),
    "NaN": (SQUARE.index_fill(0, torch.tensor(2), torch.nan), SIDES, {}),
    "infinite": (SQUARE + torch.diag(torch.tensor([0, torch.inf, 0, 0])), SIDES, {}),
}


def outcome(function, *arguments, **options):
    options = {key: value.clone() if key == "out" else value for key, value in options.items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            results = as_tuple(function(*arguments, **options))
        except TypeError:  # a method's message is Python's
            return TypeError
        except (RuntimeError, IndexError) as error:
            return type(error), re.sub(r" \(position \d\)", "", str(error).partition("\n")[0])
    values = [torch.view_as_real(x.detach().cdouble()).nan_to_num(77).round(decimals=3).tolist() for x in results]
    return [x.dtype for x in results], values, len(caught)


@pytest.mark.parametrize(("face", "name"), FACES)
def test_an_unusual_call_gives_torchs_result_warning_or_error(dispatch, face, name):
    for case, (a, b, options) in UNUSUAL.items():
        pivots = [torch.full(torch.as_tensor(a).shape[:-1], 4, dtype=torch.int32)] * (name == "lu_solve")
        arguments = (a, *pivots, b) if "solve" in name else (a,)
        if name == "lu_solve" and case == "a broadcast between two dimensions":
            continue  # torch reads past its factors
        theirs = outcome(getattr(torch.linalg, name), *arguments, **options)
        with face_of(dispatch, face) as ours:
            assert [outcome(getattr(ours, name), *arguments, **options) for _ in range(2)] == [theirs] * 2, case


@pytest.mark.parametrize("face", ["patched", "typed"])
def test_pivots_out_of_range_get_torchs_error_even_after_good_ones(dispatch, face):
    lu, good = torch.eye(4).repeat(3, 1, 1), torch.full((3, 4), 4, dtype=torch.int32)
    for pivots in (good, good - 4, good, good + 1, good.long(), good[:2]):
        theirs = outcome(torch.linalg.lu_solve, lu, pivots, SIDES)
        with face_of(dispatch, face) as ours:
            assert outcome(ours.lu_solve, lu, pivots, SIDES) == theirs


def error_of(function, *arguments):
    try:
        function(*arguments)
    except RuntimeError as error:
        return type(error), str(error)
    return None


@EACH_DTYPE
@pytest.mark.parametrize("face", ["patched", "typed"])
@pytest.mark.parametrize("name", ["lu_factor", "solve", "inv"])
def test_a_singular_matrix_raises_just_where_torch_does(dispatch, face, name, dtype):
    matrices = [a for n in (2, 3, 4, 7, 17) for a in whole_and_singular(40, n, dtype)]
    calls = [(a, a[0])[: 1 + (name == "solve")] for a in matrices]
    theirs = [error_of(getattr(torch.linalg, name), *each) for each in calls]
    with face_of(dispatch, face) as ours:
        assert [error_of(getattr(ours, name), *each) for each in calls] == theirs
    assert 0 < theirs.count(None) < len(theirs)


@pytest.mark.parametrize("n", [3, 17])
@pytest.mark.parametrize("name", ["lu_factor_ex", "solve_ex", "inv_ex", "det", "slogdet"])
def test_only_the_doubtful_matrices_of_a_batch_are_redone_and_they_get_torchs_bits(dispatch, monkeypatch, name, n):
    a, singular = regular(2, 203, n), [0, 21, 22, 39, 405]
    a.view(-1, n, n)[singular] = whole_and_singular(5, n)
    function, arguments = getattr(torch.linalg, name), (a, torch.randn(2, 203, n))[: 1 + (name == "solve_ex")]
    theirs, redone, redo = function(*arguments), [], baselines.redo_marked
    monkeypatch.setattr(baselines, "redo_marked", lambda *given: (redone.append(redo(*given)), redone[-1])[1])
    with dispatch.patch_torch():
        found = function(*arguments)
    assert redone == [True]
    for ours, expected in zip(as_tuple(found), as_tuple(theirs), strict=True):
        ours, expected = ours.flatten(0, 1), expected.flatten(0, 1)
        torch.testing.assert_close(ours[singular], expected[singular], rtol=0, atol=0, equal_nan=True)
        torch.testing.assert_close(ours[1:21], expected[1:21], rtol=1e-4, atol=1e-4)


def differentiable_calls(ours, face):
    a, b = regular(2, 3, dtype=F64), torch.randn(2, 3, 3, dtype=F64)
    lu, pivots = torch.linalg.lu_factor(a)
    yield from ((ours.inv, a), (lambda a: ours.lu_factor(a).LU, a))
    yield from ((ours.solve, a, b), (ours.solve, a.mT, b[..., 0]), (ours.solve, a[0], b[:, :, :2]))
    for left, adjoint in ((True, False), (True, True), (False, False), (False, True)):
        yield partial(lambda lu, b, **flags: ours.lu_solve(lu, pivots, b, **flags), left=left, adjoint=adjoint), lu, b
    if face == "patched":
        yield from ((function, x) for function in (ours.det, lambda a: ours.slogdet(a)[1]) for x in (a, a.mT))
    else:
        yield partial(ours.solve, left=False), a, b[:, :2]


@pytest.mark.parametrize("face", ["patched", "typed"])
def test_first_and_second_derivatives_are_right_on_our_kernels(dispatch, launches, face):
    with face_of(dispatch, face) as ours:
        for function, *inputs in differentiable_calls(ours, face):
            inputs = [x.clone().requires_grad_() for x in inputs]
            launches.clear()
            function(*inputs)
            assert len(launches) == 1
            assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
            assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_a_determinant_by_name_has_torchs_derivatives(dispatch):
    a = regular(2, 3, dtype=F64).requires_grad_()
    for kind, at in (("det", 0), ("slogdet", 1)):
        assert gradcheck(lambda a: dispatch.call("lu_factor", a, determinant=kind)[at], a)  # noqa: B023


@pytest.mark.parametrize("name", ["solve", "det", "slogdet"])
def test_the_solve_in_torchs_gradient_is_served(dispatch, name):
    a, b = regular(5, 4).requires_grad_(), [torch.randn(5, 4, 2)] * (name == "solve")
    with dispatch.record() as workload, dispatch.patch_torch():
        as_tuple(getattr(torch.linalg, name)(a, *b))[-1].sum().backward()
    assert len({each.op for each in workload.uses} & set(OPS)) == 2


def test_a_repeated_call_does_not_hide_from_a_tangent_or_a_mode(dispatch):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            seen.append(function)
            return function(*arguments, **options or {})

    def tangent():
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(torch.linalg.solve(forward_ad.make_dual(a, moved), b)).tangent

    a, moved, b, seen = regular(3, 4), torch.randn(3, 4, 4), torch.randn(3, 4, 2), []
    theirs = tangent()
    with dispatch.patch_torch():
        torch.linalg.solve(a, b)
        torch.testing.assert_close(tangent(), theirs)
        with Watching():
            torch.linalg.solve(a, b)
        repeated(torch.linalg.solve, a, b)
    assert seen[0] is torch.ops.aten._linalg_solve_ex.default


def test_autograd_notices_a_repeated_write_to_a_saved_tensor(dispatch):
    a, b, out = regular(3, 4), torch.randn(3, 4, 1), torch.ones(3, 1, 4).mT
    with dispatch.patch_torch():
        torch.linalg.solve(a, b, out=out)
        loss = (torch.ones((), requires_grad=True) * out).sum()
        repeated(torch.linalg.solve, a, b, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_first_result_is_no_view(dispatch):
    with dispatch.patch_torch(), torch.no_grad():
        x = torch.linalg.solve(regular(3, 4), torch.randn(3, 4))
    assert x.add_(torch.ones(4, requires_grad=True)).requires_grad


def program(face, a, b):
    lu, pivots = face.lu_factor(a)
    return face.solve(a, b[..., 0]) + (face.inv(a) @ b + face.lu_solve(lu, pivots, b)).sum(-1) * torch.linalg.det(a[0])


@pytest.mark.full
@pytest.mark.parametrize("face", ["patched", "typed"])
def test_a_compiled_program_runs_our_kernels_and_raises_torchs_error(dispatch, launches, face):
    a, b = regular(3, 4).requires_grad_(), torch.randn(3, 4, 2)
    theirs = program(torch.linalg, a, b)
    with face_of(dispatch, face) as ours:
        compiled = torch.compile(partial(program, ours), backend="aot_eager", fullgraph=True)
        found = compiled(a, b)
        assert len(launches) == 4 + (face == "patched")
        torch.testing.assert_close(*(torch.autograd.grad(x.sum(), a) for x in (found, theirs)), rtol=1e-4, atol=1e-4)
        with torch.inference_mode():
            torch.testing.assert_close(compiled(a.detach(), b), theirs.detach(), rtol=1e-4, atol=1e-4)
        singular = torch.ones_like(a).requires_grad_()
        error = error_of(compiled, singular, b)
    # torch 2.11 drops the check from a graph, and so raises nothing.
    assert error == error_of(torch.compile(partial(program, torch.linalg), backend="aot_eager"), singular, b)


@pytest.mark.parametrize("dims", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("face", ["patched", "typed"])
def test_vmap_of_a_gradient_gives_what_torch_gives(dispatch, launches, face, dims):
    def per_example(face):
        return torch.vmap(torch.func.grad(lambda a, b: program(face, a, b).sum(), (0, 1)), dims)(a, b)

    a, b = (x if dim == 0 else x[0] for x, dim in zip((regular(5, 3, 4), torch.randn(5, 3, 4, 2)), dims, strict=True))
    theirs = per_example(torch.linalg)
    with face_of(dispatch, face) as ours:
        torch.testing.assert_close(per_example(ours), theirs, rtol=1e-3, atol=1e-3)
    assert len(launches) >= 4


@pytest.mark.full
def test_on_a_gpu_info_is_read_only_for_an_error_and_then_once():
    """In a process of its own, because a patch may stay installed. The emulated GPU's tensors have the CPU's keys."""
    code = """
import torch
from dataclasses import replace
from tests.runtime.test_lu import error_of
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.lu import EVERYWHERE, regular, whole_and_singular
from tests.support.parts import binary_of, row_for
from tuner.runtime.dispatch import Dispatch, Lookup, Router, TableOps
from tuner.runtime.operators import patch
from tuner.store.rows import Serves
from tuner.variants.ops.registry import get_variant
from tuner.variants.spec.shape import Sizes
patch._GPUS, warp = ("CPU",), get_variant("solve/warp/warps=4")
changes = dict(op="solve", shape=Sizes(dict(batch=1, n=4, k=1)), serves=Serves(EVERYWHERE))
lookup = Lookup([row_for("1x4", warp, EmulatedGpu(), **changes)], "strict")
dispatch = Dispatch(Router(TableOps(()), lookup, lambda _: EmulatedGpu()))
a, b, singular = regular(3, 4), torch.ones(4), whole_and_singular(30, 4)
errors = lambda gradient: [error_of(torch.linalg.solve, x.clone().requires_grad_(gradient), b) for x in singular]
theirs = errors(False)
with dispatch.patch_torch():
    for gradient in (False, True):
        assert errors(gradient) == theirs
        for function in (torch.linalg.solve_ex, torch.linalg.solve):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
                function(a.requires_grad_(gradient), b)
            names = [each.name for each in profile.events()]
            assert "aten::linalg_lu_solve" not in names
            print(names.count("aten::any"))
    assert torch.linalg.solve_ex(singular, b).info.min() == 0
"""
    assert python(code).split() == ["0", "1"] * 2
