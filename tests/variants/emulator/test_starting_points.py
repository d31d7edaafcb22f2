"""Every starting point of every built-in CUDA family runs on the emulator with no race and no overrun."""

import random

import pytest

from tests.support.parts import binary_of
from tests.support.starting_points import starting_points
from tests.variants.ops.test_conformance import conform, evaluator
from tuner.variants.load.devices import Emulator
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.family import family_of, why_illegal
from tuner.variants.spec.shape import Shape

pytestmark = pytest.mark.builds(device="emulator")
# Beyond the gate's own shapes: each size of a team, three tiles of 128, sums that are cut, and several block columns.
FURTHER = {
    "cholesky": ("19x7", "9x13", "3x32", "3x64", "2x190", "2x330", "1x650"),
    "triangular": ("9x13x4", "2x64x300", "2x100x70", "2x128x2", "1x250x33", "1x256x4", "1x600x3", "1x300x40"),
    "inverse": ("9x13", "3x64", "2x100", "2x128"),
    "lu": ("150x4x1", "19x7x2", "9x13x5", "3x32x33", "2x65x1", "1x128x6"),
    "spectral": ("37x4x4", "5x8x9", "3x33x7"),
    "tridiagonal": ("300x33x4", "3x256x9", "2x2500x1"),
    "matmul": ("300x3x2x3", "1x9x20x2100"),
}


def check_further(op, variant):
    family, binary = family_of(variant), binary_of(variant, "emulator")
    folder = family.template.parents[1].name  # some of its ops may lack the last axis
    shapes = [Shape.parse(op.axes, "x".join(text.split("x")[: len(op.axes)])) for text in FURTHER[folder]]
    shapes = [shape for shape in shapes if not why_illegal(variant, shape, Emulator().target)]
    assert shapes
    for shape in shapes:
        finding = evaluator(op, "emulator", shape, family.accuracy(variant.params)).check_at(binary, shape)
        assert finding.ok, f"at {shape}: {finding.message}"


@pytest.mark.parametrize(
    ("op", "variant"),
    [pytest.param(op, random.Random(repr(op)).choice(starting_points(op)), id=repr(op)) for op in OPS],
)
def test_a_sample_passes_the_checks(op, variant):
    check_further(op, variant)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "variant"),
    [pytest.param(op, each, id=f"{op.precision}-{each}") for op in OPS for each in starting_points(op)],
)
def test_every_starting_point_passes_the_checks(op, variant):
    """The gate's hard inputs take a kernel down its rare paths. test_conformance.py counts these pairs as tried."""
    conform(op, "emulator", variant)
    check_further(op, variant)
