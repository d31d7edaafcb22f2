import math

import pytest
import torch

from tests.support.parts import CHOLESKY, spd
from tuner.variants.ops.cholesky import gate, residuals
from tuner.variants.ops.dense.matrices import KINDS, matrix, with_flipped_signs
from tuner.variants.spec.shape import Shape

CPU = torch.device("cpu")


@pytest.mark.parametrize("n", [1, 2, 9, 256, 300])
def test_a_factor_from_float64_passes_every_case(n):
    cases = list(CHOLESKY.gate.hard_cases(Shape(CHOLESKY.axes, (1, n)), "strict", CPU))
    assert len(cases) == 6 * 3 + 4 + (2 if n > gate.LARGEST_SHARP else 1)
    for case in cases:
        low, info = torch.linalg.cholesky_ex(case.inputs[0].double())
        assert case.judge((low.float(), info)).fault is None, case.name


def test_a_repeated_case_keeps_its_layout_and_judges_both_ends():
    for case in CHOLESKY.gate.hard_cases(Shape(CHOLESKY.axes, (1, 9)), "relaxed", CPU):
        many = gate.repeated(case, 8)
        (a,), (one,) = many.inputs, case.inputs
        assert (len(a), a.stride()[1:]) == (8 + len(one), one.stride()[1:])
        low, info = torch.linalg.cholesky_ex(a.double())
        assert many.judge((low.float(), info)).fault is None
        for end in (slice(2), slice(-2, None)):
            spoilt = low.float()
            spoilt[end] *= 1.1
            assert "times the limit" in many.judge((spoilt, info)).fault


@pytest.mark.parametrize("kind", KINDS)
def test_inputs_are_symmetric_and_seeded(kind):
    a = matrix(kind, 50, CPU)
    assert torch.equal(a, a.mT)
    assert torch.equal(a, matrix(kind, 50, CPU))


def test_the_kinds_are_as_hard_as_they_claim():
    values = {kind: torch.linalg.eigvalsh(matrix(kind, 128, CPU).double()) for kind in KINDS}
    assert (values["spectrum"][0], values["spectrum"][-1]) == pytest.approx((1e-5, 1), rel=0.05)
    assert int((values["low rank"] > 1e-2).sum()) == 16
    assert values["scaled rows"][-1] / values["scaled rows"][0] > 1e11
    assert len(with_flipped_signs(matrix("dense", 32, CPU), 50).unique(dim=0)) == 50


@pytest.mark.parametrize("piece", [64, 1 << 19])
def test_the_measures_match_their_definitions_however_they_are_cut(piece, monkeypatch):
    monkeypatch.setattr(residuals, "_CPU_PIECE", piece)
    a = spd(3, 20) * torch.logspace(0, 2, 20) * torch.logspace(0, 2, 20)[:, None]
    a = a.tril() + a.tril(-1).mT
    low = torch.linalg.cholesky(a) * (1 + 1e-5 * torch.randn(3, 20, 20))
    error, roots = low.double() @ low.double().mT - a, a.diagonal(dim1=1, dim2=2).double().sqrt()
    outer, norm = roots[:, :, None] * roots[:, None], lambda x: torch.linalg.matrix_norm(x.double(), 1)
    probed = (error / outer) @ residuals.random_signs((20, 4), CPU).double()
    assert residuals.residual(a, low) == pytest.approx((norm(error) / norm(a)).max() / 20 * 2**23)
    assert residuals.residual(a, low, unit_diagonal=True) == pytest.approx(
        (norm(error / outer) / norm(a / outer)).max() / 20 * 2**23
    )
    assert residuals.probed_error(a, low) == pytest.approx(probed.square().mean(-1).sqrt().max() * 2**23)
    assert not residuals.touches_upper(low)
    low[2, 18, 19] = math.nan
    assert residuals.touches_upper(low)


@pytest.mark.parametrize("n", [40, 300])
@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda low, info, small: low[0, :, 3].neg_(), "diagonal is not positive"),
        (lambda low, info, small: low[0, 0, 1:2].fill_(1e-30), "not zero above"),
        (lambda low, info, small: low[0, -1, :1].fill_(math.inf), "not finite"),
        (lambda low, info, small: low[0, -1, :1].fill_(math.nan), "not finite"),
        (lambda low, info, small: info.fill_(2), "info is 2"),
        (lambda low, info, small: low[0, small].mul_(1.001), "times the limit"),
    ],
)
def test_each_kind_of_wrong_answer_is_named(n, spoil, fault):
    a = matrix("scaled rows", n, CPU)[None]
    low, info = torch.linalg.cholesky_ex(a)
    spoil(low, info, int(a[0].diagonal().argmin()))
    assert fault in gate.judge_for(a, "strict")((low, info)).fault
