"""The CPU families that take one matrix at a time."""

from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return ()
