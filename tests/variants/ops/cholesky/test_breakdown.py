"""How near to singular a matrix may be before a kernel gives up, with no fallback to torch."""

import functools
import statistics

import pytest
import torch

from benchmarks import jitter
from benchmarks.counting_build import unchecked
from tests.support.parts import (
    CHOLESKY,
    INTERLEAVED,
    ON_ANY_GPU,
    ON_THE_EMULATOR,
    PACKED,
    RESIDENT_ON_TENSOR_CORES,
    edited,
    hybrid,
    largest_n,
    shape,
    tiled,
    unchecked_binary,
    variant_of,
)
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants import load_variant
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.cholesky import gate
from tuner.variants.ops.dense.matrices import nearly_constant

CPU = torch.device("cpu")
IN_BLOCKS = variant_of("library", method="blocked", width=64)
ON_THE_CPU = [(PACKED, "cpu"), (INTERLEAVED, "cpu")]
OTHERS = (
    *(RESIDENT_ON_TENSOR_CORES, tiled("dataflow", merged=1), hybrid(width=128, merged=1)),
    *(tiled("fused", engine="fma"), hybrid("fma"), IN_BLOCKS),
)
EMULATED = [(each, "emulator") for each in (*ON_THE_EMULATOR, *OTHERS)]
ON_A_GPU = [pytest.param(each, "cuda", marks=[pytest.mark.gpu, pytest.mark.device]) for each in ON_ANY_GPU]


def slow(pairs):
    return [pytest.param(*pair, marks=pytest.mark.full) for pair in pairs]


def unchecked_kernel(variant, device):
    opened = open_device(device)
    return Kernel(CHOLESKY, unchecked_binary(variant, opened.target), opened)


def unchecked_recipes(variant, device, **_):
    return [unchecked(recipe_for(variant, open_device(device).target))]


def failures(kernel, a, added):
    return int(kernel((a + added * torch.eye(a.shape[-1])).to(kernel.device.torch_device))[1].count_nonzero())


@pytest.mark.parametrize(("variant", "device"), [*ON_THE_CPU, *EMULATED[:9], *slow(EMULATED[9:]), *ON_A_GPU], ids=str)
@pytest.mark.builds
def test_everyday_covariances_factor(variant, device):
    kernel = load_variant(variant, device=device)
    for batch, n, added in ((256, 128, 1e-6), (16, 512, 1e-5)):
        x = torch.rand(batch // 16 if device == "emulator" else batch, min(n, largest_n(variant)), 1)
        assert failures(kernel, torch.exp(-((x - x.mT) ** 2)), added) == 0


@pytest.mark.parametrize(("variant", "device"), [*ON_THE_CPU, EMULATED[0], *slow(EMULATED[1:])], ids=str)
@pytest.mark.parametrize("group", jitter.KINDS)
@pytest.mark.builds(recipes=unchecked_recipes)
def test_each_kind_needs_about_as_little_jitter_as_torch(variant, device, group):
    kernel, ratios = unchecked_kernel(variant, device), []
    for kind in jitter.KINDS[group].values():
        for n in (32, min(128, largest_n(variant))):
            a = jitter.singular(kind, (1024 if device == "cpu" else 256) // n, n, seed=0)
            ratios.append(jitter.least_jitter(kernel, a) / jitter.least_jitter(torch.linalg.cholesky_ex, a))
    assert statistics.geometric_mean(ratios) < 1.15


@pytest.mark.parametrize(("variant", "device"), [*ON_THE_CPU, EMULATED[0], *slow(EMULATED[1:])], ids=str)
@pytest.mark.builds(recipes=unchecked_recipes)
def test_six_tenths_of_the_gates_least_jitter_is_enough_at_every_size(variant, device):
    """The floor does not depend on torch, so no processor or thread count can make the gate tighter than this."""
    kernel = unchecked_kernel(variant, device)
    for n in (*range(1, 65), *range(65, 129, 1 if device == "cpu" else 9), 203, 256, 600):
        if n <= largest_n(variant):
            a = nearly_constant(3 if n <= gate.LARGEST_SHARP else 1, n, CPU)
            assert (n, failures(kernel, a, 0.6 * gate.jitter_floor(n))) == (n, 0)


def test_the_gate_gives_more_jitter_where_torch_needs_more(monkeypatch):
    exact, needed = torch.linalg.cholesky_ex, 5 * gate.jitter_floor(40)
    monkeypatch.setattr(torch.linalg, "cholesky_ex", lambda a: exact(a.double() - needed * torch.eye(40)))
    (a,) = gate.nearly_singular(3, 40, CPU).inputs
    added = (a - nearly_constant(3, 40, CPU)).diagonal(dim1=1, dim2=2).mean()
    assert 1.5 * needed < added < 2.2 * needed


# Each sums every product from zero.
ONE_RUN = ("rounding.hpp", "k < 16 ? 16 : k < 64 ? 64 : (k | 127) + 1", "1 << 24")
FROM_ZERO = {
    **dict.fromkeys((PACKED, INTERLEAVED), (ONE_RUN, ("rounding.hpp", "(first == 0)", "(false)"))),
    **dict.fromkeys(
        ON_THE_EMULATOR, (("sweep.cuh", "const OuterLane lane;", "const OuterLane lane; leading = false;"),)
    ),
}


@pytest.mark.parametrize(
    ("variant", "device", "text"),
    [
        (PACKED, "cpu", "2x64"),
        (PACKED, "cpu", "1x300"),
        (INTERLEAVED, "cpu", "32x64"),
        (ON_THE_EMULATOR[1], "emulator", "1x128"),
        *slow((each, "emulator", "1x150") for each in ON_THE_EMULATOR[2:]),
    ],
    ids=str,
)
def test_the_gate_refuses_sums_from_zero(variant, device, text, monkeypatch):
    """The stand-in for torch needs no more jitter than the floor, whatever this machine's does."""
    exact, opened = torch.linalg.cholesky_ex, open_device(device)
    evaluator = Evaluator(Experiment(CHOLESKY, shape(text), "strict"), opened)
    monkeypatch.setattr(torch.linalg, "cholesky_ex", lambda a: exact(a.double()))
    recipe = functools.reduce(lambda x, edit: edited(x, *edit), FROM_ZERO[variant], recipe_for(variant, opened.target))
    message = evaluator.gate(build(unchecked(recipe))).message
    assert message.startswith("on nearly singular input")
    assert message.endswith("for a matrix that torch factors")
