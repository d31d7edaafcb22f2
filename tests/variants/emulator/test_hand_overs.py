"""The race check follows mbarriers, counters and asynchronous work: it accepts what they order, and nothing more."""

import pytest
import torch

from tests.variants.emulator.units import LaunchError, Unit, source

SEVENS = torch.full((32,), 7, dtype=torch.int32)


@pytest.fixture(scope="module")
def lenient():
    return Unit(source("hand_overs.cu"))


@pytest.fixture(scope="module")
def strict():
    return Unit(source("hand_overs.cu"), flags=("-DEMULATOR_STRICT",))


def result_of(unit, kernel, **options):
    unit.launch(kernel, 1, 64, 17_000, out=(out := torch.zeros(33, dtype=torch.int32)), source=SEVENS, **options)
    return out[:32]


@pytest.mark.parametrize(
    "kernel",
    [
        *("writers_meet", "readers_meet", "writes_before_it_releases", "all_wait_for_a_bulk_copy"),
        *("waits_for_its_own_copy", "waits_for_tcgen05", "meets_before_ldmatrix"),
    ],
)
def test_a_hand_over_passes_only_if_it_is_complete(lenient, strict, kernel):
    for unit in (lenient, strict) * 20:
        assert torch.equal(result_of(unit, kernel, right=1), SEVENS)
        with pytest.raises(LaunchError, match="is in a race"):
            result_of(unit, kernel, right=0)


@pytest.mark.parametrize("kernel", ["shuffles", "lets_any_write_win", "writes_what_is_there", "fences"])
def test_built_in_kernels_get_fewer_allowances(lenient, strict, kernel):
    for _ in range(20):
        assert torch.equal(result_of(lenient, kernel), SEVENS)
        with pytest.raises(LaunchError, match="is in a race"):
            result_of(strict, kernel)
