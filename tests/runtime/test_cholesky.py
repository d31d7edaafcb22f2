"""The dispatch and the patch against torch itself: values, strides, warnings and errors."""

import math
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.parts import spd

LAYOUTS = {
    "rows": lambda a: a,
    "columns": lambda a: a.mT.contiguous().mT,
    "offset": lambda a: torch.cat([a.new_zeros(1), a.flatten()])[1:].view(a.shape),
    "spread": lambda a: torch.stack([a, a], -1)[..., 0],
    "batches swapped": lambda a: a.transpose(0, 1).contiguous().transpose(0, 1),
    "expanded": lambda a: a[:1].expand_as(a) if a.dim() > 2 else a,
    "negated": lambda a: torch._neg_view(-a),
    "parameter": lambda a: torch.nn.Parameter(a, requires_grad=False),
    "needs a gradient": lambda a: a.requires_grad_(),
}
OUTS = {
    None: lambda like: None,
    "empty": lambda like: like.new_empty(0),
    "rows": lambda like: like.new_empty(like.shape),
    "spread": lambda like: like.new_empty(*like.shape, 2)[..., 0],
    "wrong size": lambda like: like.new_empty(7, 1),
    "wrong type": lambda like: like.new_empty(like.shape, dtype=torch.float64),
}


def outcome(function, a, out, **options):
    targets = [OUTS[out](like) for like in (a.detach(), a.new_empty(a.shape[:-2], dtype=torch.int32))]
    if out is not None:
        options["out"] = tuple(targets) if "check_errors" in options else targets[0]
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = function(a, **options)
        except (RuntimeError, TypeError) as error:
            return type(error), str(error)
    tensors = tuple(result) if isinstance(result, tuple) else (result,)
    assert out is None or all(tensor is target for tensor, target in zip(tensors, targets, strict=False))
    return type(result), tensors, [tensor.requires_grad for tensor in tensors], [each.category for each in warned]


def assert_same(ours, theirs):
    assert (ours[0], *ours[2:]) == (theirs[0], *theirs[2:])
    if isinstance(theirs[1], str):
        assert ours == theirs
        return
    assert [each.stride() for each in ours[1]] == [each.stride() for each in theirs[1]]
    torch.testing.assert_close(ours[1][1:], theirs[1][1:])
    good = theirs[1][1] == 0 if len(theirs[1]) > 1 else ...
    torch.testing.assert_close(ours[1][0][good], theirs[1][0][good], atol=2e-5, rtol=0)


@settings(max_examples=500)
@given(
    batch=st.lists(st.sampled_from([2, 1, 3, 2, 1, 0]), max_size=3),
    n=st.integers(0, 70),
    dtype=st.sampled_from([torch.float32] * 4 + [torch.float64]),
    layout=st.sampled_from(list(LAYOUTS)),
    upper=st.booleans(),
    checking=st.sampled_from([{}, {"check_errors": False}, {"check_errors": True}]),
    out=st.sampled_from([None] * 4 + list(OUTS)),
    spoil=st.sampled_from([None, None, -1.0, math.nan]),
)
def test_no_difference_from_torch(dispatch, batch, n, dtype, layout, upper, checking, out, spoil):
    a = spd(*batch, n, dtype=dtype)
    a += torch.full_like(a, 9).tril(-1) if upper else torch.full_like(a, 9).triu(1)  # the half that is not read
    if spoil is not None and a.numel():
        a.view(-1, n, n)[-1, n // 2, n // 2] = spoil
    a = LAYOUTS[layout](a)
    before, name = a.detach().clone(), "cholesky_ex" if checking else "cholesky"
    theirs = outcome(getattr(torch.linalg, name), a, out, upper=upper, **checking)
    assert_same(outcome(getattr(dispatch, name), a, out, upper=upper, **checking), theirs)
    with dispatch.patch_torch():
        assert_same(outcome(getattr(torch.linalg, name), a, out, upper=upper, **checking), theirs)
    torch.testing.assert_close(a, before, atol=0, rtol=0, equal_nan=True)


def test_each_form_reaches_our_kernel(dispatch, launches):
    a, out = spd(2, 3, 9), (torch.empty(0), torch.empty(0, dtype=torch.int32))
    for face in (dispatch, torch.linalg):
        with dispatch.patch_torch():
            face.cholesky(a)
            face.cholesky(a, upper=True, out=out[0])
            face.cholesky_ex(a.transpose(0, 1), check_errors=True)
            assert face.cholesky_ex(a, out=out).L is out[0]
    assert len(launches) == 8


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(3),
        lambda: torch.ones(2, 3),
        lambda: torch.ones(2, 3, requires_grad=True),
        lambda: torch.eye(3, dtype=torch.int64),
        lambda: torch.eye(3, dtype=torch.bfloat16),
        lambda: torch.eye(3, dtype=torch.complex64, requires_grad=True),
        lambda: torch.eye(3).to_sparse(),
        lambda: torch.eye(3, device="meta"),
        lambda: torch._efficientzerotensor((3, 3)),
        lambda: torch.eye(3).numpy(),
        lambda: None,
    ],
)
@pytest.mark.parametrize("name", ["cholesky", "cholesky_ex"])
def test_what_we_have_no_kernel_for_is_torchs_to_answer(dispatch, launches, make, name):
    def answer(function):
        try:
            return repr(function(make()))
        except (RuntimeError, TypeError) as error:
            return type(error), str(error)

    assert answer(getattr(dispatch, name)) == answer(getattr(torch.linalg, name))
    assert launches == []


def test_the_field_cases(dispatch, launches):
    assert dispatch.cholesky_ex(torch.full((2, 2), math.nan)).info == 1
    low, info = dispatch.cholesky_ex(torch.stack([torch.eye(2), torch.ones(2, 2), torch.eye(2)]))
    assert info.tolist() == [0, 2, 0]
    assert torch.equal(low[::2], torch.eye(2).expand(2, 2, 2))
    assert len(launches) == 2


def test_out_may_be_the_input(dispatch):
    a = spd(3, 20)
    expected = torch.linalg.cholesky(a)
    torch.testing.assert_close(dispatch.cholesky(a, out=a), expected)


@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.device("meta"), lambda: torch.autocast("cpu")])
def test_ambient_modes_change_nothing(dispatch, launches, context):
    a = spd(3, 20)
    with context():
        low = dispatch.cholesky(a.clone())
    torch.testing.assert_close(low, torch.linalg.cholesky(a))
    assert len(launches) == 1
