"""What can run. The public names are `list_variants` and `load_variant`.

They import torch when called, because a build worker imports this package and needs none of it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tuner.variants.build.ninja import build as _build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import InputError
from tuner.variants.spec.family import Variant, family_of, has_binary, objection
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

if TYPE_CHECKING:
    import torch

__all__ = ["list_variants", "load_variant"]


def list_variants(op: str, *, target: str = "cpu", **axes: int) -> list[Variant]:
    """The legal variants of an op at a shape, for a target such as `cpu` or `sm_90`."""
    from tuner.variants.ops.registry import get_op

    found = get_op(op)
    return found.legal(Shape.of(found.axes, axes), get_target(target))


def load_variant(variant: Variant | str, *, device: "str | torch.device" = "auto") -> Callable[..., Any]:
    """Builds one variant, or takes it from the cache, and returns it as a function of the op's inputs.

    The function has no accuracy gate in front of it and no gradient. With `device="emulator"` it runs
    a CUDA variant on CPU tensors.
    """
    from tuner.variants.load.devices import open_device
    from tuner.variants.load.kernel import Kernel
    from tuner.variants.ops.registry import get_op, get_variant

    chosen = get_variant(variant) if isinstance(variant, str) else variant
    op, opened = get_op(family_of(chosen).op), open_device(device)
    # The shape is not known yet. The binary itself refuses one that it cannot take.
    if reason := objection(chosen, Shape.of(op.axes, dict.fromkeys(op.axes, 1)), opened.target):
        raise InputError(f"{chosen.id} is not legal on {opened.name}: {reason}")
    return Kernel(op, _build(recipe_for(chosen, opened.target)) if has_binary(chosen) else None, opened)
