"""Which config becomes the reference. The comparisons are real, and are made in this process."""

import asyncio
from types import SimpleNamespace

import pytest
import torch

from tests.support.launches import binary_of, launch_of, module_of, op_of, replay_of
from tuner.search.voting import vote
from tuner.workers.building import Built

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("triton")]
KERNEL = """
@triton.autotune([triton.Config({"ADDED": x, "LENGTH": n, "COPY": at}) for at, (x, n) in enumerate(CONFIGS)], key=[])
@triton.jit
def kernel(y, ADDED: tl.constexpr, LENGTH: tl.constexpr, COPY: tl.constexpr):
    at = tl.arange(0, 8)
    tl.store(y + at, tl.where(at < 4, 1.0 + ADDED, 0.0), at < LENGTH)
"""
RIGHT, WRONG, OTHER, SHORT = (0, 8), (1, 8), (2, 8), (0, 4)


def voted(folder, configs):
    y = torch.zeros(8, device="cuda" if torch.cuda.is_available() else "cpu")
    op, ran = op_of(folder, launch_of(module_of(folder, f"CONFIGS = {configs}{KERNEL}").kernel, (1,), y)), set()
    replay = replay_of(op)

    async def build(kind, variant):
        ran.add(variant)
        return Built(binary_of(variant))

    async def run(method, *arguments):
        return method(replay, *arguments)

    op = asyncio.run(vote(op, None, SimpleNamespace(pool=SimpleNamespace(build=build), run=run)))
    return op, {configs[variant.params["COPY"]] for variant in op.failures}, len(ran)


@pytest.mark.parametrize(
    ("configs", "failed", "most_run"),
    [
        ([RIGHT] * 30, set(), 3),
        ([WRONG] * 5 + [RIGHT] * 25, {WRONG}, 16),
        ([WRONG, OTHER, RIGHT, RIGHT], {WRONG, OTHER}, 4),
        ([SHORT, RIGHT], {SHORT}, 2),  # their results are the same, and one relies on the zeros that were there
    ],
)
def test_the_largest_group_wins(tmp_path, configs, failed, most_run):
    op, found, run = voted(tmp_path, configs)
    assert (configs[op.reference["COPY"]], found, op.dispute) == (RIGHT, failed, "")
    assert run <= most_run


@pytest.mark.parametrize("configs", [[WRONG, RIGHT], [WRONG, RIGHT] * 20])
def test_without_a_majority_there_is_no_reference(tmp_path, configs):
    op, failed, _ = voted(tmp_path, configs)
    assert ("divided" in op.dispute, "elements of 'y'" in op.dispute, failed) == (True, True, set())
