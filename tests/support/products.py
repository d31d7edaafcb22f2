"""The op `matmul` with one plain kernel, and its rows."""

import functools
from dataclasses import replace
from pathlib import Path

import torch

from tests.support.own_ops import row_of
from tuner.store.rows import Serves
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import Family, family_of
from tuner.variants.spec.shape import Shape

LOOPS = "matmul/loops/unroll=1"


@functools.cache
def plain_op(dtype=torch.float32):
    op, template = get_op("matmul", dtype), Path(__file__).with_suffix(".hpp")
    loops = Family("matmul", "loops", {"unroll": (1,)}, platform="cpu", template=template, precision=op.precision)
    return replace(op, families=(replace(loops, instantiation="Loops<{scalar}>"), family_of(op.baseline_variant)))


def product_shape(text):
    return Shape.parse(plain_op().axes, text)


@functools.cache
def product_row(dtype=torch.float32, **serves):
    """It serves every batch, up to sizes of 200, and claims to be far faster than torch."""
    ranges = Serves({"batch": (1, 10_000), **dict.fromkeys("mnk", (1, 200)), **serves})
    return row_of(plain_op(dtype), LOOPS, product_shape("1x8x8x8"), serves=ranges, time_us=1.0, baseline_us=1000.0)
