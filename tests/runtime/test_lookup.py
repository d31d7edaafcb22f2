from dataclasses import replace

import pytest
import torch

from tests.support.emulated_gpu import EmulatedGpu
from tests.support.parts import CHOLESKY, INTERLEAVED, PACKED, blocked, edited, row_for, shape, spd
from tuner.runtime.lookup import Lookup
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device


@pytest.fixture(autouse=True)
def _two_threads(_same_threads_and_seed):
    torch.set_num_threads(2)


@pytest.mark.parametrize(
    ("changes", "asked", "match", "words"),
    [
        ({}, "4x48", "exact", "was 3.00× torch"),
        ({}, "900x69", "nearest", "covers 900x69"),
        ({}, "1x33", "nearest", "covers 1x33"),
        ({}, "4x70", "fallback", "no cpu row for cholesky covers 4x70"),
        ({}, "4x32", "fallback", "covers 4x32"),
        ({"threads": 1}, "4x48", "nearest", "threads=1"),
        ({"device_name": "another CPU"}, "4x48", "nearest", "another CPU"),
        ({"time_us": 280.0}, "4x48", "exact", "1.07×"),
        ({"time_us": 280.0}, "4x49", "fallback", "speed-up is 1.07×, and 1.2× is needed"),
        ({"time_us": 150.0}, "4x49", "nearest", "2.00×"),
        ({"time_us": 150.0}, "1x49", "fallback", "speed-up is 1.00×, and 1.2× is needed"),
        ({"accuracy": "relaxed"}, "4x48", "fallback", "relaxed accuracy, which was not asked for"),
        ({"target": "sm_90"}, "4x48", "fallback", "is built for sm_90"),
        ({"binary": b"no library"}, "4x48", "fallback", "does not load"),
        ({"device": "cuda"}, "4x48", "fallback", "no cpu row"),
        ({"kind": "hologram"}, "4x48", "fallback", "no cpu row"),
        ({"op": "gemm"}, "4x48", "fallback", "no cpu row"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is unusable")
def test_select_says_what_a_call_does(publish, launches, changes, asked, match, words):
    row = row_for("4x48")
    dispatch, sizes = publish(replace(row, **changes)), shape(asked)
    choice = dispatch.select("cholesky", device="cpu", **sizes)
    assert (choice.match, words in choice.reason) == (match, True), choice
    assert choice.variant == (CHOLESKY.baseline_variant if match == "fallback" else PACKED).id
    a = spd(*sizes.sizes)
    torch.testing.assert_close(dispatch.cholesky(a), torch.linalg.cholesky(a))
    assert len(launches) == (match != "fallback")


def test_the_nearest_row_decides_even_when_it_is_torch(publish):
    dispatch = publish(row_for("4x40"), row_for("4x52", CHOLESKY.baseline_variant), row_for("400x52"))
    choices = [dispatch.select("cholesky", **shape(text)) for text in ("4x42", "4x50", "4x52", "300x50")]
    assert [choice.match for choice in choices] == ["nearest", "fallback", "exact", "nearest"]
    assert [
        text in choice.reason for text, choice in zip(("4x40", "4x52", "4x52", "400x52"), choices, strict=True)
    ] == [True] * 4


def test_a_row_of_another_abi_is_skipped_for_the_next(publish):
    newer = build(edited(recipe_for(PACKED, Device().target), "tuner/abi.h", "kAbiVersion = 1", "kAbiVersion = 2"))
    assert "ABI version 2" in publish(row_for("4x48", binary=newer)).select("cholesky", batch=4, n=48).reason
    assert publish(row_for("4x50")).select("cholesky", batch=4, n=48).match == "nearest"


def test_the_thread_count_is_read_at_each_call(publish):
    dispatch = publish(row_for("4x48"))
    assert dispatch.select("cholesky", n=48, batch=4).match == "exact"
    torch.set_num_threads(1)
    assert dispatch.select("cholesky", n=48, batch=4).match == "nearest"


def test_a_gpu_row_is_not_trusted_with_much_less_work():
    gpu = EmulatedGpu()
    lookup = Lookup([row_for("64x48", blocked(), gpu)], "strict")
    assert [lookup(CHOLESKY, shape(text), gpu)[0].match for text in ("640x48", "32x48", "16x48")] == [
        "nearest",
        "nearest",
        "fallback",
    ]


def test_other_questions(dispatch):
    assert "float64" in dispatch.select("cholesky", dtype=torch.float64, batch=1, n=8).reason
    assert dispatch.select("cholesky", batch=0, n=8).match == "fallback"
    assert dispatch.select("cholesky", device="cuda:63", batch=1, n=8).match == "fallback"
    for arguments, cause in (({"n": 8}, "axes"), ({"batch": 1, "n": 8, "device": "gpu"}, "unknown device")):
        with pytest.raises(ValueError, match=cause):
            dispatch.select("cholesky", **arguments)


def test_a_row_with_a_matrix_to_each_lane_is_not_counted_on_for_a_batch_that_leaves_lanes_empty():
    lookup = Lookup([row_for("64x32", INTERLEAVED), row_for("64x100", PACKED)], "strict")
    matches = [lookup(CHOLESKY, shape(text), Device())[0].match for text in ("2x32", "16x32", "2x100")]
    assert matches == ["fallback", "nearest", "nearest"]


def test_a_row_far_enough_ahead_serves_a_single_matrix_at_a_third_of_its_rate_on_one_of_two_threads():
    lookups = (Lookup([row_for("64x32", INTERLEAVED, baseline_us=theirs)], "strict") for theirs in (700.0, 750.0))
    assert [lookup(CHOLESKY, shape("1x32"), Device())[0].match for lookup in lookups] == ["fallback", "nearest"]
