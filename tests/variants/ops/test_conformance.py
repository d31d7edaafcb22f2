"""Every family of every op, on every device, through the full gate.

The quick run has every family, and for float32 Cholesky every value of a parameter that changes a kernel. The full
run has every pair of values in each family in float32, and every value in float64.
The gate's cases and repeats each draw another schedule.
"""

import functools

import pytest
import torch

from tests.support.parts import launched
from tuner.inspection.covering import covering_sample
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import OPS, get_op
from tuner.variants.spec.family import family_of, has_binary, why_illegal
from tuner.variants.spec.precision import DEFAULT_PRECISION
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

SAMPLE = {"cholesky": 10}
DEVICES = {"cpu": [pytest.mark.device], "emulator": [], "cuda": [pytest.mark.gpu, pytest.mark.device]}


@functools.cache
def ours(op, device):
    target = get_target("sm_80") if device == "cuda" and not torch.cuda.is_available() else open_device(device).target
    return list(filter(has_binary, op.legal(Shape.parse(op.axes, op.gate.check_shapes[0]), target)))


@functools.cache
def sample(op, device):
    """One variant of each family comes first. Only a GPU and float32 Cholesky get more than that."""
    variants = ours(op, device)
    is_wide = device == "cuda" or op is get_op("cholesky")
    size = SAMPLE.get(op.name, 4) if is_wide else len({variant.family for variant in variants})
    return covering_sample(variants, size, seed=0)


@functools.cache
def evaluator(op, device, shape, accuracy):
    return Evaluator(Experiment(op, shape, accuracy), open_device(device))


def conform(op, device, variant):
    opened, family = open_device(device), family_of(variant)
    binary = build(recipe_for(variant, opened.target))
    for shape in (Shape.parse(op.axes, text) for text in op.gate.check_shapes):
        if why_illegal(variant, shape, opened.target):
            continue
        finding = evaluator(op, device, shape, family.accuracy(variant.params)).gate(binary)
        assert finding.ok, f"{variant} at {shape}: {finding.message}"
        if device == "emulator" and family.footprint:  # the constraints rest on it
            launched(kernel := Kernel(op, binary, opened))
            kernel(*op.gate.timing_case(shape, "relaxed", opened.torch_device).inputs)
            assert launched(kernel)[0] == family.footprint(variant.params, shape), f"{variant} at {shape}"


@pytest.mark.parametrize(
    ("op", "device", "variant"),
    [
        pytest.param(op, device, variant, marks=marks, id=f"{device}-{op.precision}-{variant}")
        for op in OPS
        for device, marks in DEVICES.items()
        for variant in sample(op, device)
    ],
)
def test_a_sample_passes_the_gate_that_it_is_meant_for(op, device, variant):
    conform(op, device, variant)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "device", "family"),
    [
        pytest.param(op, device, family, marks=marks, id=f"{device}-{op.precision}-{op.name}-{family}")
        for op in OPS
        for device, marks in DEVICES.items()
        for family in dict.fromkeys(variant.family for variant in ours(op, device))
    ],
)
def test_every_pair_of_values_passes(op, device, family):
    """float64 has the same templates, so there it is enough to try each value."""
    tried = set()
    for variant in covering_sample([each for each in ours(op, device) if each.family == family], None, seed=0):
        if op.precision is DEFAULT_PRECISION or not tried.issuperset(variant.params.items()):
            conform(op, device, variant)
            tried.update(variant.params.items())


@pytest.mark.parametrize("op", OPS, ids=repr)
@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_the_sample_has_every_family(op, device):
    assert {each.family for each in sample(op, device)} == {each.family for each in ours(op, device)}


@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_choleskys_sample_has_every_engine_and_policy(device):
    def values(variants):
        named = ("engine", "access", "tile", "rank", "stages", "split_tf32")
        return {(key, each.params.get(key)) for each in variants for key in named}

    assert values(sample(get_op("cholesky"), device)) == values(ours(get_op("cholesky"), device))


def test_a_cover_with_no_size_has_every_pair():
    def pairs(variants):
        return {(one, other) for each in variants for one in each.params.items() for other in each.params.items()}

    fused = [each for each in ours(get_op("cholesky"), "emulator") if each.family == "fused"]
    cover = covering_sample(fused, None, seed=0)
    assert (pairs(cover), len(cover) < len(fused) / 10) == (pairs(fused), True)
