"""The rule of signs and the parting of ties, which all families take from problem.h."""

import pytest
import torch

from tests.support.spectral import DTYPES, finite_hard_matrices, kernel_of
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.spectral.conventions import leanings, stand_in
from tuner.variants.spec.shape import Shape


@pytest.mark.parametrize(("n", "most"), [(2, 9), (3, 4), (4, 2), (8, 1)])
def test_no_vector_of_small_integers_is_near_a_change_of_sign(n, most):
    vectors = torch.cartesian_prod(*[torch.arange(-most, most + 1.0)] * n)
    vectors = torch.nn.functional.normalize(vectors[vectors.any(1)]).mT
    ((_, leaning),) = leanings(vectors, (vectors, vectors))
    assert leaning.abs().min() > 5e-4


def test_the_weights_are_those_of_published_kernels():
    ((_, weights),) = leanings(torch.eye(4), (torch.ones(4), torch.eye(4)))
    assert weights[0].tolist() == pytest.approx([1.1726, 0.8142, 0.6015, 0.6781], abs=1e-4)


def signed_torch(name, a, mode):
    op = get_op(name).with_flags({"mode": mode})
    return stand_in(op.binding.baseline, Shape(op.axes, (1,) * len(op.axes)), mode)(a)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_null_vectors_of_singular_matrices_have_the_same_signs_from_torch(dtype):
    """They are skew-symmetric times a scale for each row, as in the geometry of two views."""
    skew = torch.randint(1, 9, (300, 3, 3)).to(dtype).triu(1)
    a = (skew - skew.mT) * torch.tensor([[1], [2], [3.0]], dtype=dtype)
    for ours, theirs in zip(kernel_of("svd", dtype)(a), signed_torch("svd", a, "reduced"), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("tiny", [-1e-12, 1e-12])
def test_a_tiny_value_that_is_no_rounding_keeps_its_pair_of_vectors(tiny):
    a = torch.tensor([[2, 1, 0], [1, 3, 0], [0, 0, tiny]])
    for u, s, vh in (kernel_of("svd")(a), signed_torch("svd", a, "reduced")):
        assert float((u * s @ vh)[2, 2]) == pytest.approx(tiny, rel=1e-5, abs=0)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_the_zeros_that_pad_a_matrix_stay_exact(name):
    a = torch.nn.functional.pad(torch.tensor([[2, 1], [1, 3.0]]), (0, 3, 0, 3))
    assert int((kernel_of(name)(a)[-2] == 0).sum()) == 3


def test_parting_makes_no_eigenvalue_negative():
    values, _ = kernel_of("eigh")(torch.block_diag(torch.zeros(3, 3), torch.tensor([[2, 1], [1, 3.0]])))
    assert (bool(values[0] == 0), bool((values.diff() > 0).all()), bool(values[2] < 1e-6)) == (True, True, True)


def test_a_crowded_cluster_is_not_spread():
    values = kernel_of("svd")(torch.eye(100).flip(0))[1]
    assert torch.equal(values, torch.ones(100))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("name", "m", "n"), [("eigh", 3, 3), ("eigh", 9, 9), ("svd", 3, 3), ("svd", 9, 5), ("svd", 4, 7)]
)
def test_no_divisor_of_a_gradient_is_zero_unless_one_of_torchs_is(name, m, n, dtype):
    def has_zero_divisor(values):
        squared = torch.nn.functional.pad(values, (0, int(m != n))) ** 2
        return ((values if name == "eigh" else squared).diff() == 0).any(-1)

    kinds = [each for seed in range(20) for each in finite_hard_matrices(name, dtype, m, n, seed).items()]
    a = torch.stack([x for kind, x in kinds if kind != "subnormal" and (name == "eigh" or 1e-12 < x.norm() < 1e12)])
    ours, theirs = kernel_of(name, dtype)(a)[-2], get_op(name).binding.baseline(a)[-2]
    assert not (has_zero_divisor(ours) & ~has_zero_divisor(theirs)).any()
    assert has_zero_divisor(kernel_of(name, dtype)(a, mode="values")[-2]).sum() > has_zero_divisor(ours).sum()
