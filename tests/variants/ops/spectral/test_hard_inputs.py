"""Over a thousand seeded hard matrices for each op, dtype and CPU family."""

import pytest
import torch

from tests.support.spectral import DTYPES, OPS, finite_hard_matrices, hard_cases, kernel_of, shape_for
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.targets import host_target

SIZES = (2, 3, 3, 3, 3, 4, 4, 5, 7, 8, 9, 9, 12, 16, 17, 24, 32, 47)
SMALL = [(n, n) for n in SIZES] + [pair for n in SIZES[::2] for pair in ((2 * n + 1, n), (n, n + 3))]
SIDES = {
    "lanes": SMALL,
    "householder": [*SMALL, (64, 64), (128, 128)],
    "tall": [(64 + 2 * n, n) for n in range(1, 34)] + [(1100, 3), (1100, 14)],
}


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("name", "family"), [(op, each) for op in OPS for each in SIDES if (op, each) != ("eigh", "tall")]
)
def test_none_exceeds_the_gates_limit(name, family, dtype):
    torch.set_num_threads(1)  # the judges make many tiny calls
    op, count = get_op(name, dtype), 0
    starts = op.starting_variants(shape_for(op, 64, *SIDES[family][-1]), host_target())
    kernel = kernel_of(name, dtype, next(each for each in starts if each.family == family))
    for seed, (m, n) in enumerate(SIDES[family], 1):
        m = n if name == "eigh" else m
        count += len(finite_hard_matrices(name, dtype, m, n))
        for case in hard_cases(op, m, n, seed):
            assert case.judge(kernel(*case.inputs, **case.flags)).fault is None, f"{case.name}, at {m}x{n}"
    assert count >= 1000
