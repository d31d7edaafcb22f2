"""The parameter `fuse`, which every family has: how many right-hand sides share one elimination."""

from tuner.variants.spec.shape import Shape

FUSE_VALUES = (1, 2, 4)


def starting_fuse_values(shape: Shape) -> list[int]:
    """The values to try first: the largest that the shape fills, and then 1."""
    largest = max(fuse for fuse in FUSE_VALUES if fuse <= shape["rhs"])
    return [largest, 1] if largest > 1 else [1]
