"""Each way to be fast and wrong, planted in a right result, and the gate's word on it."""

import functools
import math

import pytest
import torch

from tests.support.spectral import DTYPES, OPS, hard_cases, kernel_of, shape_for
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.spectral.matrices import hard_matrices
from tuner.variants.spec.precision import FLOAT32

KINDS = list(hard_matrices(2, 2, False, FLOAT32, 0))


@functools.cache
def cases_of(name, dtype=torch.float32):
    return hard_cases(get_op(name, dtype), 6, 6)


def planted(name, kind, edit, mode=0):
    """`edit` changes the outputs for both matrices of that kind."""
    case = cases_of(name)[mode]
    outputs = kernel_of(name)(*case.inputs, **case.flags)
    assert case.judge(outputs).fault is None
    for place in (KINDS.index(kind), -1 - KINDS.index(kind)):
        edit(*(x[place] if x.numel() else x for x in outputs))
    return case.judge(outputs).fault


def swap(x):
    x[..., 1:3] = x[..., 1:3].flip(-1)


FAULTS = {
    "small beside large": ("eigh", "too small to square", lambda w, v: w.mul_(1.0001), "too small to square"),
    "not orthogonal": ("svd", "rank one", lambda u, s, vh: u[:, 5].copy_(u[:, 4]), "loss of orthogonality"),
    "vectors swapped": ("eigh", "normal", lambda w, v: swap(v), "residual"),
    "a small column": ("qr", "graded columns", lambda q, r: r[:, 0].mul_(1.001), "graded columns"),
    "values alone": ("svd", "ill-conditioned", lambda u, s, vh: s[-1].add_(1e-4), "error of the values", 2),
    "R alone": ("qr", "normal", lambda q, r: r[0, 1].add_(0.01), "error of the values", 2),
    "gives up": ("eigh", "huge", lambda w, v: w[0].fill_(math.nan), "not finite"),
    "hides NaN": ("svd", "NaN", lambda u, s, vh: s.zero_(), "not left to torch"),
    "hides infinity": ("qr", "infinite", lambda q, r: r.zero_(), "finite R"),
    "out of order": ("eigh", "tied", lambda w, v: w[:2].copy_(w[:2].flip(0)), "out of order"),
    "negative": ("svd", "rank one", lambda u, s, vh: s[-1].fill_(-1e-12), "out of order", 2),
    "inexact identity": ("eigh", "identity", lambda w, v: w[-1].add_(2.0**-23), "exact values"),
    "a tie": ("svd", "tied", lambda u, s, vh: s[-2].copy_(s[-1]), "tied values"),
    "an eigenvector's sign": ("eigh", "normal", lambda w, v: v[:, 2].neg_(), "sign"),
    "a pair's sign": ("svd", "normal", lambda u, s, vh: (u[:, 2].neg_(), vh[2].neg_()), "sign"),
    "a null vector's sign": ("svd", "zero", lambda u, s, vh: u[:, -1].neg_(), "sign"),
    "a sign in R": ("qr", "normal", lambda q, r: (q[:, 1].neg_(), r[1].neg_()), "LAPACK"),
    "dust below R": ("qr", "normal", lambda q, r: r[3, 0].fill_(1e-20), "not triangular"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named(fault):
    name, kind, edit, words, *mode = FAULTS[fault]
    assert words in planted(name, kind, edit, *mode)


@pytest.mark.parametrize("name", OPS)
def test_one_bit_that_depends_on_the_place_fails(name):
    case = cases_of(name)[0]
    outputs = kernel_of(name)(*case.inputs)
    outputs[0][-1] = outputs[0][-1].nextafter(torch.zeros(()))
    assert "another place" in case.judge(outputs).fault


@pytest.mark.parametrize("name", OPS)
def test_float64_cannot_pass_on_float32s_digits(name):
    op = get_op(name, torch.float64)
    case = op.gate.timing_case(shape_for(op, 5, 9, 7), "strict", torch.device("cpu"))
    assert "times the limit" in case.judge(tuple(x.double() for x in op.binding.baseline(case.inputs[0].float()))).fault


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", OPS)
def test_torch_passes_the_timing_case_with_its_own_signs(name, dtype):
    op = get_op(name, dtype)
    case = op.gate.timing_case(shape_for(op, 5, 9, 7), "strict", torch.device("cpu"))
    assert case.judge(op.binding.baseline(*case.inputs)).error < 0.11


def test_an_svd_through_the_gram_matrix_fails():
    case = cases_of("svd")[2]
    _, values, _ = outputs = kernel_of("svd")(*case.inputs, mode="values")
    for place in (KINDS.index("ill-conditioned"), -1 - KINDS.index("ill-conditioned")):
        a = case.inputs[0][place]
        values[place] = torch.linalg.eigvalsh(a.mT @ a).abs().sqrt().sort(descending=True).values
    assert "ill-conditioned" in case.judge(outputs).fault
