"""Every starting point of an op's built-in CUDA families, at any shape and on any GPU."""

import functools
import itertools

from tuner.variants.spec.family import family_of
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

TARGETS = [get_target(name) for name in ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120")]
# A family's starting points depend on the shape. These are the sizes of its first, second and third axis.
ASKED_AT = ((1, 64, 100_000), (4, 12, 24, 48, 100, 192, 256, 512, 1024, 2048, 4096, 8192, 32768), (1, 2, 4, 9, 1000))
PRODUCTS_ASKED_AT = ((1, 5000), *[(1, 20, 64, 4000)] * 3)
WIDEST_PANEL = 256  # a wider block column runs the same binary, and would need a far larger matrix


def narrowed(variant):
    if variant.family != "hybrid":
        return variant
    return family_of(variant).variant({**variant.params, "width": min(variant.params["width"], WIDEST_PANEL)})


@functools.cache
def starting_points(op):
    asked_at = PRODUCTS_ASKED_AT if op.name == "matmul" else ASKED_AT[: len(op.axes)]
    shapes = [Shape(op.axes, sizes) for sizes in itertools.product(*asked_at)]
    starts = (each for shape in shapes for target in TARGETS for each in op.starting_variants(shape, target))
    return list(dict.fromkeys(narrowed(each) for each in starts if family_of(each).template))
