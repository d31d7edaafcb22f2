"""Ops, their kernel variants, and how those are built and loaded. `list_variants` and `load_variant` are public.

Both import the rest of the package only when they are called, so that a build worker needs no torch, and a program that
loads a table needs no compiler.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tuner.variants.errors import InputError
from tuner.variants.spec.family import Variant, family_of, has_binary, why_illegal
from tuner.variants.spec.precision import DEFAULT_PRECISION
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

if TYPE_CHECKING:
    import torch

__all__ = ["list_variants", "load_variant"]


def list_variants(op: str, *, target: str = "cpu", dtype: "torch.dtype | None" = None, **axes: int) -> list[Variant]:
    """The legal variants of an op at a shape, for a target such as `cpu` or `sm_90`. The default dtype is float32."""
    from tuner.variants.ops.registry import get_op

    found = get_op(op, dtype or DEFAULT_PRECISION.name)
    return found.legal(Shape.of(found.axes, axes), get_target(target))


def load_variant(
    variant: Variant | str, *, device: "str | torch.device" = "auto", dtype: "torch.dtype | None" = None
) -> Callable[..., Any]:
    """Builds one variant, or takes it from the cache, and returns it as a function of the op's inputs.

    The function has no accuracy gate in front of it and no gradient. With `device="emulator"` it runs a CUDA variant
    on CPU tensors. The default dtype is the one that the variant was listed for, and float32 for a variant's id.
    """
    from tuner.variants.build.ninja import build
    from tuner.variants.build.recipe import recipe_for
    from tuner.variants.load.devices import open_device
    from tuner.variants.load.kernel import Kernel
    from tuner.variants.ops.registry import get_op, get_variant

    if isinstance(variant, str) or dtype is not None:
        variant = get_variant(str(variant), dtype or DEFAULT_PRECISION.name)
    family, home = family_of(variant), open_device(device)
    op = get_op(family.op, family.precision.name)
    # The shape is not known yet. The binary itself refuses one that it cannot take.
    if reason := why_illegal(variant, Shape.of(op.axes, dict.fromkeys(op.axes, 1)), home.target):
        raise InputError(f"{variant.id} is not legal on {home.name}: {reason}")
    return Kernel(op, build(recipe_for(variant, home.target)) if has_binary(variant) else None, home)
