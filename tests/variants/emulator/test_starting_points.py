"""Every starting point of every built-in CUDA family runs on the emulator with no race and no overrun."""

import functools
import itertools
import random

import pytest

from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Emulator
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.family import family_of, why_illegal
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

TARGETS = [get_target(name) for name in ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120")]
# A family's starting points depend on the shape. These are the sizes of its first, second and third axis.
ASKED_AT = ((1, 64, 100_000), (4, 12, 24, 48, 100, 192, 256, 512, 1024, 2048, 4096, 8192, 32768), (1, 2, 4, 9, 1000))
# Beyond the gate's own shapes: each size of a team, three tiles of 128, sums that are cut, and several block columns.
FURTHER = {
    "cholesky": ("19x7", "9x13", "3x32", "3x64", "2x190", "2x330", "1x650"),
    "triangular": ("9x13x4", "2x64x300", "2x100x70", "2x128x2", "1x250x33", "1x256x4", "1x600x3", "1x300x40"),
    "inverse": ("9x13", "3x64", "2x100", "2x128"),
    "tridiagonal": ("300x33x4", "3x256x9", "2x2500x1"),
}
WIDEST_PANEL = 256  # a wider block column runs the same binary, and would need a far larger matrix


def narrowed(variant):
    if variant.family != "hybrid":
        return variant
    return family_of(variant).variant({**variant.params, "width": min(variant.params["width"], WIDEST_PANEL)})


@functools.cache
def starting_points(op):
    shapes = [Shape(op.axes, sizes) for sizes in itertools.product(*ASKED_AT[: len(op.axes)])]
    starts = (each for shape in shapes for target in TARGETS for each in op.starting_variants(shape, target))
    return list(dict.fromkeys(narrowed(each) for each in starts if family_of(each).template))


def check(op, variant, *, whole_gate):
    """The gate's hard inputs take a kernel down its rare paths."""
    emulator, family = Emulator(), family_of(variant)
    binary = build(recipe_for(variant, emulator.target))

    def legal(texts):
        shapes = (Shape.parse(op.axes, text) for text in texts)
        return [shape for shape in shapes if not why_illegal(variant, shape, emulator.target)]

    gated, further = legal(op.gate.check_shapes), legal(FURTHER[family.template.parents[1].name])
    assert further
    for shape in (gated if whole_gate else []) + further:
        evaluator = Evaluator(Experiment(op, shape, family.accuracy(variant.params)), emulator)
        finding = evaluator.gate(binary) if shape in gated else evaluator.check_at(binary, shape)
        assert finding.ok, f"at {shape}: {finding.message}"


@pytest.mark.parametrize("op", OPS, ids=repr)
def test_a_sample_passes_the_checks(op):
    check(op, random.Random(repr(op)).choice(starting_points(op)), whole_gate=False)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "variant"),
    [pytest.param(op, each, id=f"{op.precision}-{each}") for op in OPS for each in starting_points(op)],
)
def test_every_starting_point_passes_the_checks(op, variant):
    check(op, variant, whole_gate=True)
