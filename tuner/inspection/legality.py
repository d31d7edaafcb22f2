"""Says why no variant is legal. The first variant's first broken constraint is seldom the cause."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from tuner.variants.spec.family import Family, Variant, family_of, has_binary, why_illegal
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.targets import Target

_NO_SHAPE = Shape(Axes(()), ())


def why_none_is_legal(
    families: Sequence[Family], shapes: Sequence[Shape], target: Target, *, are_defaults: bool
) -> str:
    """If some variants would be legal at another shape, only their reasons count."""
    everything = [variant for family in families for variant in family.variants()]
    here = [each for each in everything if has_binary(each) and family_of(each).runs_on(target)]
    if not here:
        return str(why_illegal(everything[0], shapes[0], target))
    anywhere = {variant: _why_illegal_at_any_shape(variant, target) for variant in here}
    if not (hopeful := [variant for variant in here if not anywhere[variant]]):
        return str(Counter(anywhere.values()).most_common(1)[0][0])
    reasons = Counter(why_illegal(variant, shape, target) for variant in hopeful for shape in shapes)
    reason, listed = reasons.most_common(1)[0][0], " and ".join(map(str, shapes))
    if are_defaults:
        return f"{reason}, which rules out the default shapes, {listed}. Name one that suits the kernel with --shape"
    return f"{reason}, which rules out {listed}"


def _why_illegal_at_any_shape(variant: Variant, target: Target) -> str | None:
    for rule in family_of(variant).constraints:
        with contextlib.suppress(Exception):  # it needs a size
            if not rule.holds(variant.params, _NO_SHAPE, target):
                return rule.reason
    return None
