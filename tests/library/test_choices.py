import random
from dataclasses import replace

import pytest
import torch

from tests.library.parts import Exported
from tests.support.dense import serving_row
from tests.support.parts import CHOLESKY, INTERLEAVED, row_for
from tuner import load_dispatch
from tuner.store.releases import Releases


def test_the_library_chooses_the_row_that_the_runtime_does(store):
    rows = [
        row_for("4096x32", INTERLEAVED, threads=2, time_us=200.0),
        row_for("4x40", threads=2, time_us=240.0),
        row_for("1x24", CHOLESKY.baseline_variant, threads=2),
        row_for("64x100", threads=1, time_us=280.0),
        row_for("64x12", INTERLEAVED, threads=1, device_name="another CPU"),
    ]
    Releases(store).publish(rows)
    library, dispatch, seeded, seen = Exported(rows), load_dispatch(), random.Random(0), set()
    shapes = [(round(2 ** seeded.uniform(0, 14)), seeded.randint(1, 150)) for _ in range(1500)]
    for threads in (1, 2):
        torch.set_num_threads(threads)
        for batch, n in [*shapes, (64, 100), (0, 32)]:
            choice = dispatch.select("cholesky", batch=batch, n=n)
            expected = None if choice.variant == CHOLESKY.baseline_variant.id else choice.variant
            assert library.select("tuned_cholesky_f32", batch, n) == expected, (threads, batch, n, choice)
            seen.add((choice.match, expected is None))
    assert len(seen) >= 3


@pytest.mark.full
def test_no_row_is_offered_a_shape_outside_its_range_however_few_probes_are_made(monkeypatch):
    monkeypatch.setattr("tuner.library.choices.MOST_PROBES", 0)
    library = Exported([row := row_for("4x48")])
    low, high = row.serves["n"]
    served = [n for n in range(-2, 200) if library.select("tuned_cholesky_f32", 4, n)]
    assert served == list(range(low, high + 1))


@pytest.mark.full
@pytest.mark.parametrize(("accuracy", "is_served"), [("strict", False), ("relaxed", True)])
def test_a_relaxed_row_is_held_only_if_it_is_asked_for(accuracy, is_served):
    library = Exported([row := replace(serving_row("cholesky_inverse", torch.float32), accuracy="relaxed")], accuracy)
    assert bool(library.select("tuned_cholesky_inverse_f32", 1, 8)) == is_served
    assert is_served or "relaxed accuracy" in library.made.left_out[row]
