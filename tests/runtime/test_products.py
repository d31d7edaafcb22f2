"""Products give what torch gives, on first and on repeated calls, and leave to torch what it does better."""

import contextlib
import itertools
import math
import random
import re
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

from tests.runtime.test_repeating import decisions, repeated
from tests.support.dense import DTYPES, LAYOUTS, stored_as
from tests.support.matmul_flags import MATMUL_FLAGS
from tests.support.own_ops import own_op_named, row_of
from tests.support.products import LOOPS, plain_op, product_row, product_shape
from tuner.runtime.operators import patch
from tuner.store.rows import Serves
from tuner.variants import load_variant
from tuner.variants.errors import InputError
from tuner.variants.load.host import float32_products_are_exact
from tuner.variants.spec.shape import Shape

NUMBERS = (0, 1, -1, 2, 0.0, 1.0, -0.5, 1.7, 1e-60, 1e60, math.nan, math.inf, True, 1j)


@pytest.fixture
def dispatch(publish):
    torch.set_num_threads(1)
    return publish(*map(product_row, DTYPES))


def operand(draw, dtype, *size):
    """Small whole numbers, so that every order of summing gives the same bits."""
    own = [1 if draw.random() < 0.1 else each for each in size]
    x = torch.randint(-3, 4, own).to(dtype)
    if x.numel() and draw.random() < 0.15:
        x.view(-1)[draw.randrange(x.numel())] = draw.choice([math.nan, math.inf])
    return (stored_as(draw.choice(LAYOUTS), x) if len(size) > 1 and x.numel() else x).expand(size)


def drawn_call(seed):
    """One of the four operators. One call in a few is empty, unusual or in error."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    name, dtype = (
        draw.choice(["mm", "bmm", "addmm", "baddbmm"]),
        draw.choice([*DTYPES * 6, torch.bfloat16, torch.int64]),
    )
    batch, m, n, k = (draw.choice([1, 2, 3, 5, 17] * 5 + [0]) for _ in range(4))
    leading, options = (batch,) * name.startswith("b"), {}
    make = partial(operand, draw, dtype if dtype.is_floating_point else torch.float32)
    inputs = [make(*leading, m, k), make(*leading, k + (draw.random() < 0.03), n)]
    size = (*leading, m, n)
    if "add" in name:
        own = [draw.choice([each] * 20 + [1] * 6 + [4]) for each in size][draw.choice([0, 0, 1, 2, 3]) :]
        inputs.insert(0, make(*own))
        numbers = NUMBERS[:8] * 3 + NUMBERS
        options = {each: draw.choice(numbers) for each in ("alpha", "beta") if draw.random() < 0.7}
    inputs = [x if dtype.is_floating_point else x.nan_to_num(0, 0).long() for x in inputs]
    if draw.random() < 0.04:
        inputs[0] = draw.choice([torch.Tensor.half, lambda x: x[None], lambda x: x._neg_view()])(inputs[0])
    if draw.random() < 0.3:
        out = torch.full(size, 7, dtype=dtype)
        others = [out.mT.contiguous().mT, out.new_empty(0), out.half(), out[..., :1].expand_as(out)]
        options["out"] = draw.choice([out] * 4 + others)
    return getattr(torch, name), inputs, options


def outcome(function, inputs, options):
    try:
        result = function(*inputs, **options)
    except (RuntimeError, TypeError, IndexError) as error:
        return type(error), str(error)
    assert result is options.get("out", result)
    return result


def assert_same(found, wanted, note):
    if isinstance(wanted, tuple):
        assert found == wanted, note
    else:
        torch.testing.assert_close(found, wanted, equal_nan=True, check_stride=True, msg=lambda why: f"{note}: {why}")


def test_the_four_operators_match_torch_on_first_and_repeated_calls(dispatch, launches):
    seeds, served = range(700), 0
    wanted = [outcome(*drawn_call(seed)) for seed in seeds]
    with dispatch.patch_torch():
        for seed, theirs in zip(seeds, wanted, strict=True):
            first, second = drawn_call(seed), drawn_call(seed)
            launches.clear()
            assert_same(outcome(*first), theirs, seed)
            with decisions() as seen:
                again = outcome(*second)
            assert_same(again, theirs, seed)
            assert (len(launches) in (0, 2), not seen or isinstance(theirs, tuple)) == (True, True), seed
            served += bool(launches)
    assert (served > 250, sum(isinstance(each, tuple) for each in wanted) > 50) == (True, True)


def test_a_route_serves_other_numbers_but_not_those_that_torch_treats_apart(dispatch, launches):
    c, a, b = torch.randn(3, 4, 4)
    a[0, 0] = c[1, 1] = math.nan
    options = [{"alpha": alpha, "beta": beta} for alpha, beta in itertools.product(NUMBERS, repeat=2)]
    wanted = [outcome(torch.addmm, (c, a, b), each) for each in options]
    with dispatch.patch_torch():
        for each, theirs in zip(options, wanted, strict=True):
            assert_same(outcome(torch.addmm, (c, a, b), each), theirs, each)
        repeated(torch.addmm, c, a, b, alpha=-3.5, beta=9)
    assert len(launches) == 6 * 8 + 1


def test_the_method_matches_torch_for_vectors_and_broadcasts(dispatch, launches):
    firsts, seconds = [(), (4,), (0, 4), (3, 4), (2, 3, 4), (5, 1, 3, 4)], [(4,), (3,), (4, 6), (1, 4, 6), (2, 4, 6)]
    for seed, (first, second, has_out) in enumerate(itertools.product(firsts, seconds * 2, (False, True))):
        draw = random.Random(seed)
        inputs = [operand(draw, torch.float32, *size) for size in (first, second)]
        wanted = outcome(torch.matmul, inputs, {})
        for _ in range(2):
            is_filled = has_out and not isinstance(wanted, tuple)
            found = outcome(dispatch.matmul, inputs, {"out": torch.empty_like(wanted)} if is_filled else {})
            assert_same(found if isinstance(found, tuple) else found.contiguous().view(found.shape), wanted, seed)
    assert len(launches) == 4 * 4 * 2 * 2 * 2
    a, b = torch.randn(2, 3, 4), torch.randn(4)
    with dispatch.record() as workload:
        assert torch.equal(dispatch.matmul(a, b), repeated(dispatch.matmul, a, b))
    assert [(use.shape, use.calls) for use in workload.uses] == [("1x6x1x4", 2)]


def test_both_forms_can_be_called_by_name_and_as_a_variant(dispatch, launches):
    a, b, c = torch.randn(2, 1, 3, 4), torch.randn(4, 5), torch.randn(2, 3, 5)
    for multiply in (partial(dispatch.call, "matmul"), load_variant("matmul/library/method=batched", device="cpu")) * 2:
        torch.testing.assert_close(multiply(a, b), a @ b)
        torch.testing.assert_close(multiply(a, b, c, 2, -0.5, addend=True), 2 * a @ b - c / 2)
    assert len(launches) == 8  # the baseline of a variant counts too
    with pytest.raises(InputError, match="matmul takes 2 tensors, and then 0 numbers, not 3 inputs"):
        dispatch.call("matmul", a, b, c)


def test_in_place_forms_and_an_out_that_overlaps_an_input_stay_right(dispatch):
    memory, (a, b) = torch.randn(40), torch.randn(2, 4, 4)
    first, apart, overlapping = (memory[start:][:16].view(4, 4) for start in (0, 20, 3))
    with dispatch.patch_torch():
        for out in (apart, apart, overlapping):
            wanted = (first.double() @ b.double()).float()
            torch.testing.assert_close(torch.mm(first, b, out=out), wanted)
        for update in (partial(torch.addmm, first, out=first), first.addmm_) * 2:
            wanted = 2 * first + a @ b
            torch.testing.assert_close(update(a, b, beta=2), wanted)


def test_torchs_own_gradients_reach_the_kernel_with_no_python(dispatch, launches):
    layer, x = torch.nn.Linear(6, 7), torch.randn(2, 5, 6, requires_grad=True)

    def step():
        return torch.autograd.grad((y := layer(x)).square().sum(), (x, *layer.parameters())), y.grad_fn.name()

    wanted, name = step()
    with dispatch.patch_torch():
        first, (second, our_name) = step()[0], repeated(step)
        assert [hook._key for hook in patch._installed["matmul on CPU"]] == ["CPU"] * 8
    torch.testing.assert_close(first, wanted)
    assert (all(map(torch.equal, first, second)), our_name, len(launches)) == (True, name, 6)


def test_forward_mode_needs_no_python_under_the_patch(dispatch):
    a, b, moved = torch.randn(3, 4, 4)
    with dispatch.patch_torch(), forward_ad.dual_level():
        (dual := forward_ad.make_dual(a, moved)) @ b
        tangent = forward_ad.unpack_dual(repeated(torch.mm, dual, b)).tangent
    torch.testing.assert_close(tangent, moved @ b)


def test_our_own_derivatives_and_transforms(dispatch, launches):
    a, b, c = (torch.randn(size, dtype=torch.float64, requires_grad=True) for size in ((2, 3, 2), (2, 2), (3, 2)))
    for function, inputs in (
        (dispatch.matmul, (a, b)),
        (lambda a, b: dispatch.matmul(b[0], a.mT), (a, b)),
        (lambda *given: dispatch.call("matmul", *given, -2.0, 0.5, addend=True), (a, b, c)),
    ):
        launches.clear()
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
        assert launches
    torch.testing.assert_close(torch.vmap(dispatch.matmul, (0, None))(a, b[0]), a @ b[0])


def test_it_compiles_whole_and_then_obeys_autocast(dispatch, launches):
    def both(a, b, c):
        return dispatch.matmul(a, b), dispatch.call("matmul", a[0], b, c, 2.0, 1.0, addend=True)

    a, b, c = torch.randn(2, 3, 4), torch.randn(4, 5), torch.randn(3, 5)
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(a, b, c), (a @ b, 2 * a[0] @ b + c))
    with torch.autocast("cpu"):
        assert [x.dtype for x in compiled(a, b, c)] == [torch.bfloat16] * 2
    assert len(launches) == 2


@pytest.mark.parametrize("setting", ["medium precision", "tf32 everywhere", "new tf32", "autocast"])
@pytest.mark.parametrize("is_patched", [False, True], ids=["directly", "patched"])
def test_a_program_that_allows_rounding_gets_torch_whenever_it_does(dispatch, launches, setting, is_patched):
    allowed = partial(torch.autocast, "cpu") if setting == "autocast" else MATMUL_FLAGS[setting]
    multiply, (a, b) = torch.matmul if is_patched else dispatch.matmul, torch.randn(2, 20, 20)
    with allowed():
        wanted, is_exact = a @ b, setting != "autocast" and float32_products_are_exact(a.device)
    assert is_exact == (setting == "new tf32")  # which is for GPUs alone
    with dispatch.patch_torch() if is_patched else contextlib.nullcontext(), dispatch.record() as workload:
        for call in (multiply, partial(repeated, multiply)):
            with allowed():
                torch.testing.assert_close(call(a, b), wanted)
            call(a, b)
    assert (len(launches), sum(use.calls for use in workload.uses)) == (2 + 2 * is_exact,) * 2


def test_a_row_serves_only_its_layouts(publish, launches):
    dispatch, (a, b) = publish(product_row(storage_order=(0, 1, 3))), torch.randn(2, 5, 5)
    served = []
    for x, y in itertools.product((a, a.mT), (b, b.mT)):
        launches.clear()
        dispatch.matmul(x, y)
        served.append(len(launches))
    assert served == [1, 1, 0, 1]


def test_away_from_its_shape_a_row_needs_more_of_a_lead_in_each_layout(publish, launches):
    row = row_of(plain_op(), LOOPS, product_shape("1x20x20x20"), time_us=100.0, baseline_us=140.0)
    dispatch = publish(replace(row, serves=Serves({**row.serves, "gain by order": (100, 80, 100, 100)})))
    for m, n, is_transposed in ((20, 20, False), (20, 20, True), (30, 20, False), (31, 20, True), (40, 40, False)):
        dispatch.matmul(torch.ones(m, 20), torch.ones(n, 20).mT if is_transposed else torch.ones(20, n))
    assert launches == [(20, 20), (20, 20), (30, 20)]
    assert re.search("estimated speed-up is 1.13", dispatch.select("matmul", batch=1, m=40, n=40, k=20).reason)


def test_a_recording_leaves_out_other_dtypes_and_the_products_inside_other_ops(publish):
    dispatch, a = publish(product_row()), torch.eye(3) + 0.1
    with dispatch.patch_torch(), dispatch.record() as workload:
        for _ in range(2):
            a.half() @ a.half(), torch.bmm(a[None, :2], a[None]), torch.addmm(a[0], a[:2], a)
            dispatch.call("cholesky_backward", a, a)
    assert {(use.op, use.shape, use.calls) for use in workload.uses} == {
        ("matmul", "1x2x3x3", 4),
        ("cholesky_backward", "1x3", 2),
    }


def test_a_users_op_of_the_same_name_keeps_it(publish, tmp_path, launches):
    op = own_op_named("matmul", tmp_path)
    dispatch = publish(product_row(), row_of(op, "loop/unroll=1", Shape(op.axes, (3, 4))))
    x, s = torch.randn(3, 4), torch.randn(4)
    with MATMUL_FLAGS["medium precision"]():
        torch.testing.assert_close(dispatch.call("matmul", x, s), x * s * s)
    torch.testing.assert_close(dispatch.matmul(x, s), x @ s)
    assert len(launches) == 2
