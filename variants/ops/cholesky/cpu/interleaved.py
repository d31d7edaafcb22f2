"""The space of interleaved.hpp."""

from collections.abc import Iterator
from pathlib import Path

from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

LARGEST_INTERLEAVED = 256


def _starts(shape: Shape, target: Target) -> Iterator[Params]:
    if shape["batch"] >= 4 and shape["n"] <= 128:
        lanes = target.lanes if shape["batch"] >= target.lanes and shape["n"] ** 2 >= target.lanes else 4
        for prefetch in (1, 0):
            yield {"lanes": lanes, "rows": 4, "columns": 4 if target.registers == 32 else 3, "prefetch": prefetch}


INTERLEAVED = Family(
    op="cholesky",
    name="interleaved",
    platform="cpu",
    template=Path(__file__).with_suffix(".hpp"),
    instantiation="cholesky::Interleaved<{lanes}, {rows}, {columns}, {prefetch}>",
    parameters={"lanes": (4, 8, 16), "rows": (2, 3, 4, 6), "columns": (2, 3, 4), "prefetch": (0, 1)},
    constraints=(
        Constraint(
            f"a matrix to each lane is for n up to {LARGEST_INTERLEAVED}",
            lambda p, shape, target: shape["n"] <= LARGEST_INTERLEAVED,
        ),
        Constraint("the CPU has no vector so wide", lambda p, shape, target: p["lanes"] <= target.lanes),
        Constraint(
            "the tile and its operands need more vector registers than the CPU has",
            lambda p, shape, target: (p["rows"] + 1) * p["columns"] + 1 <= target.registers,
        ),
    ),
    starts=_starts,
    together=lambda p: p["lanes"],
    least_filled=1 / 3,  # about what lone.hpp keeps at n = 48, and it keeps more above
)
