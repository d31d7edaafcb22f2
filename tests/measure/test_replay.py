"""What the configs of a program's Triton kernel must agree on."""

import re

import pytest
import torch

from tests.support.launches import binary_of, launch_of, messages, module_of, op_of, replay_of
from tuner.measure.failures import Fatal

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("triton")]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FAULTS = {
    "wrong": "disagrees in 40 of the 40 elements of 'y'",
    "one element": "disagrees in 1 of the 40 elements of 'y'",
    "unwritten": "(disagrees in|leaves) 8 .*elements of 'y'",
    "nothing": "(disagrees in|leaves) 40 .*elements of 'y'",
    "past the end": "writes outside the memory of 'y'",
    "into its input": "writes to 'x', which the others leave alone",
    "adds": "(disagrees in|leaves) 40 .*elements of 'y'",
}
DOUBLING = """
@triton.autotune([triton.Config({"FAULT": each}) for each in FAULTS], key=["n"])
@triton.jit
def double(x, y, n, FAULT: tl.constexpr):
    at = tl.arange(0, 64)
    result = 2 * tl.load(x + at, at < n, 0)
    if FAULT == "wrong":
        result = result * 1.001
    if FAULT == "one element":
        result = tl.where(at == 7, 0, result)
    if FAULT == "adds":
        result += tl.load(y + at, at < n, 0)
    if FAULT == "into its input":
        tl.store(x + at, result, at == 3)
    end = n - 8 * (FAULT == "unwritten") - 40 * (FAULT == "nothing") + (FAULT == "past the end")
    tl.store(y + at, result, at < end)
"""
SUMS = """
CONFIGS = [triton.Config({"BLOCK": block}) for block in (16, 32, 128)]
def zeroing(name):
    return lambda named, name=name: named[name].zero_() if named["BLOCK"] else None

@triton.jit
def add_up(x, total, n, BLOCK: tl.constexpr, IS_WHOLE: tl.constexpr = False):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at) if IS_WHOLE else tl.load(x + at, at < n, 0)))

plain = triton.autotune(CONFIGS, key=["n"])(add_up)
reset = triton.autotune(CONFIGS, key=["n"], reset_to_zero=["total"])(add_up)
hooked = triton.autotune([triton.Config(x.kwargs, pre_hook=zeroing("total")) for x in CONFIGS], key=["n"])(add_up)
whole = triton.heuristics({"IS_WHOLE": lambda named: named["n"] % named["BLOCK"] == 0})(add_up)
above_heuristics = triton.autotune(CONFIGS, key=["n"])(whole)

@triton.autotune(CONFIGS, key=["n"])
@triton.jit
def scatter(source, target, index, stride, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    place = target + tl.load(index + at, at < n, 0) * stride
    tl.store(place, tl.load(place, at < n) + tl.load(source + at * stride, at < n), at < n)

@triton.autotune(CONFIGS, key=["n"])
@triton.jit
def with_partials(x, partials, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n, 0)
    tl.store(partials + tl.program_id(0), tl.sum(values))
    tl.store(y + at, values.to(tl.int32), at < n)
"""


def by_blocks(meta):
    return (-(-meta["n"] // meta["BLOCK"]),)


def doubling(tmp_path, *faults):
    return module_of(tmp_path, f"FAULTS = {('none', *faults)}{DOUBLING}").double


@pytest.mark.parametrize("before", ["anything", "zeros", "the right result"])
def test_each_fault_is_named_whatever_the_output_held_before(tmp_path, before):
    x = torch.rand(40, device=DEVICE) + 1
    y = {"anything": torch.rand_like(x) + 5, "zeros": torch.zeros_like(x), "the right result": 2 * x}[before]
    right, *found = messages(op_of(tmp_path, launch_of(doubling(tmp_path, *FAULTS), (1,), x, y, 40)))
    assert right == ""
    assert [text for pattern, text in zip(FAULTS.values(), found, strict=True) if not re.search(pattern, text)] == []


def test_an_overrun_spoils_the_worker_and_one_inside_a_larger_storage_is_seen_too(tmp_path):
    kernel, x, buffer = doubling(tmp_path, "past the end"), *torch.rand(2, 100, device=DEVICE)
    op = op_of(tmp_path, launch_of(kernel, (1,), x[:40].clone(), buffer[:40].clone(), 40))
    assert isinstance(replay_of(op).trial(binary_of(list(op.family.variants())[1])), Fatal)
    _, message = messages(op_of(tmp_path, launch_of(kernel, (1,), x[:40].clone(), buffer[:40], 40)))
    assert "the memory around 'y'" in message


@pytest.mark.parametrize("name", ["plain", "reset", "hooked", "above_heuristics"])
def test_sums_in_any_order_agree_and_every_timed_call_starts_from_the_same_state(tmp_path, name):
    x, total, seen = torch.randn(96, device=DEVICE), torch.full((1,), 5.0, device=DEVICE), []
    op = op_of(tmp_path, launch_of(getattr(module_of(tmp_path, SUMS), name), by_blocks, x, total, 96))
    assert messages(op) == ["", "", ""]

    def clock(call, repeats):
        call()
        seen.append(float(replay._arguments._named["total"]))
        return 50_000

    replay = replay_of(op, clock_for=lambda device: clock)
    assert replay.trial(None).time_us == 50_000
    assert seen == pytest.approx([float(x.sum()) + 5 * (name not in ("reset", "hooked"))] * len(seen), abs=1e-4)
    assert (len(seen) > 1, float(total)) == (True, 5)


def test_aliases_strides_and_indices_survive(tmp_path):
    pairs, index = torch.randn(50, 2, device=DEVICE), torch.randperm(50, device=DEVICE)
    op = op_of(
        tmp_path, launch_of(module_of(tmp_path, SUMS).scatter, by_blocks, pairs[:, 0], pairs[:, 1], index, 2, 50)
    )
    assert (len(op.saved.storages), messages(op)) == (2, ["", "", ""])
    (written,) = replay_of(op)._effect(1).written.values()
    pairs[index, 1] += pairs[:, 0]
    assert torch.equal(written.view(torch.float32).view(50, 2), pairs)


def test_scratch_need_not_agree_once_it_is_declared(tmp_path):
    x, y = 9 * torch.randn(96, device=DEVICE), torch.empty(96, dtype=torch.int32, device=DEVICE)
    launch = launch_of(module_of(tmp_path, SUMS).with_partials, by_blocks, x, torch.empty_like(x[:6]), y, 96)
    assert ["'partials'" in message for message in messages(op_of(tmp_path, launch))] == [False, True, True]
    assert messages(op_of(tmp_path, launch, ["partials"])) == ["", "", ""]


@pytest.mark.skipif(DEVICE == "cuda" and torch.cuda.get_device_capability() < (9, 0), reason="needs sm_90")
def test_a_hook_may_set_the_block_of_a_descriptor(tmp_path):
    text = """
def set_block(named):
    named["x"].block_shape = [named["ROWS"], 16]

@triton.autotune([triton.Config({"ROWS": rows}, pre_hook=set_block) for rows in (8, 16)], key=[])
@triton.jit
def copy(x, y, ROWS: tl.constexpr):
    first = tl.program_id(0) * ROWS
    tl.store(y + (first + tl.arange(0, ROWS))[:, None] * 16 + tl.arange(0, 16)[None, :], x.load([first, 0]))
"""
    x, y = torch.randn(2, 32, 16, device=DEVICE)
    descriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor.from_tensor(x, [1, 16])
    op = op_of(tmp_path, launch_of(module_of(tmp_path, text).copy, lambda meta: (32 // meta["ROWS"],), descriptor, y))
    assert (messages(op), op.description.arguments) == (["", ""], "")
