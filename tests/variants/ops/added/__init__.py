"""Stands for `variants/ops/`, with a folder of new ops in it."""

from pathlib import Path

from tuner.variants import ops
from tuner.variants.ops.catalog import AXES
from tuner.variants.spec.shape import Axes


def add_toys():
    """Takes the two steps that add an op. Call it before the registry is imported."""
    ops.__path__.append(str(Path(__file__).parent))
    AXES["toy_lu"] = Axes(("batch", "n"))
    AXES["toy_lu_solve"] = Axes(("batch", "n", "k"))
    AXES["toy_qr"] = Axes(("batch", "m", "n"))
    AXES["toy_baddbmm"] = Axes(("batch", "m", "n", "k"))
