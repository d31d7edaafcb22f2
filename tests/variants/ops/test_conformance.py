"""Every family of every op, on every device, through the full gate.

The quick run has a sample with every family, and in float32 with every value of a parameter that changes a kernel.
The full run has every pair of values in each family in float32, and every value in float64.
The gate's cases and repeats each draw another schedule.
"""

import functools
import itertools
import random

import pytest
import torch

from tests.support.parts import launched
from tests.support.starting_points import starting_points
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

# These ops share their templates, so without a GPU the quick run has each op in one dtype, with a variant to a family.
ONLY_IN = {"lu_factor": "float64", "lu_solve": "float32", "solve": "float32", "inv": "float64"}
ONLY_IN |= {"eigh": "float32", "svd": "float32", "qr": "float64"}
SAMPLE = {"cholesky": 10} | dict.fromkeys(ONLY_IN, 1)
DEVICES = {"cpu": [pytest.mark.device], "emulator": [], "cuda": [pytest.mark.gpu, pytest.mark.device]}


@functools.cache
def ours(op, device):
    target = get_target("sm_80") if device == "cuda" and not torch.cuda.is_available() else open_device(device).target
    return list(filter(has_binary, op.legal(Shape.parse(op.axes, op.gate.check_shapes[0]), target)))


@functools.cache
def sample(op, device):
    """One variant of each family comes first. Without a GPU, that is enough for float64's same templates."""
    variants = ours(op, device)
    families = len({variant.family for variant in variants})
    is_wide = device == "cuda" or op.precision is DEFAULT_PRECISION
    return covering_sample(variants, max(SAMPLE.get(op.name, 4) * is_wide, families), seed=0)


def quick_sample(op, device):
    return sample(op, device) if device == "cuda" or ONLY_IN.get(op.name) in (None, op.precision.name) else []


def combinations(op, variant):
    """What the full run must try in the variant's family: each value, and in float32 each pair of values."""
    values, most = sorted(variant.params.items()), 2 if op.precision is DEFAULT_PRECISION else 1
    return {(variant.family, *each) for count in range(most + 1) for each in itertools.combinations(values, count)}


def gated_as_starting_points(op, device):
    """test_starting_points.py puts these through `conform`."""
    return set(starting_points(op)).intersection(ours(op, device)) if device == "emulator" else set()


def completing(op, device):
    """Few variants that have every combination which the starting points lack. Each adds as many as any would."""
    variants = random.Random(0).sample(ours(op, device), len(ours(op, device)))
    lacking = {variant: combinations(op, variant) for variant in variants}
    covered = set().union(*(lacking[variant] for variant in gated_as_starting_points(op, device)))
    while lacking := {variant: rest for variant, each in lacking.items() if (rest := each - covered)}:
        yield (best := max(lacking, key=lambda variant: len(lacking[variant])))
        covered = lacking[best]


def cases(choose):
    return [
        pytest.param(op, device, variant, marks=marks, id=f"{device}-{op.precision}-{variant}")
        for op in OPS
        for device, marks in DEVICES.items()
        for variant in choose(op, device)
    ]


def pytest_generate_tests(metafunc):
    """Choosing the variants takes seconds, which a quick run is spared."""
    if metafunc.function is test_every_pair_of_values_passes:
        metafunc.parametrize(
            ("op", "device", "variant"), cases(completing) if metafunc.config.getoption("full") else []
        )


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


@pytest.mark.builds
@pytest.mark.parametrize(("op", "device", "variant"), cases(quick_sample))
def test_a_sample_passes_the_gate_that_it_is_meant_for(op, device, variant):
    conform(op, device, variant)


@pytest.mark.full
@pytest.mark.builds
def test_every_pair_of_values_passes(op, device, variant):
    conform(op, device, variant)


@pytest.mark.full
@pytest.mark.parametrize("op", OPS, ids=repr)
@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_the_full_run_misses_no_combination(op, device):
    def of(variants):
        return {each for variant in variants for each in combinations(op, variant)}

    assert of([*completing(op, device), *gated_as_starting_points(op, device)]) == of(ours(op, device))


@pytest.mark.parametrize("op", OPS, ids=repr)
@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_the_sample_has_every_family_engine_and_policy(op, device):
    def traits(variants):
        is_wide = op.precision is DEFAULT_PRECISION and op.name != "matmul"  # which has Cholesky's engines and policies
        named = ("engine", "access", "tile", "rank", "stages", "split_tf32") * is_wide
        return {each.family for each in variants} | {(key, each.params.get(key)) for each in variants for key in named}

    assert traits(sample(op, device)) == traits(ours(op, device))


def test_a_cover_with_no_size_has_every_pair():
    def pairs(variants):
        return {(one, other) for each in variants for one in each.params.items() for other in each.params.items()}

    fused = [each for each in ours(get_op("cholesky"), "emulator") if each.family == "fused"]
    cover = covering_sample(fused, None, seed=0)
    assert (pairs(cover), len(cover) < len(fused) / 10) == (pairs(fused), True)
