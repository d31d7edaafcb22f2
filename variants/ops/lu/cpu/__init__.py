"""The spaces of the templates in this folder."""

from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return ()
