"""The space of interleaved.hpp."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.dense.cpu_spaces import microtile_fits, vector_fits
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

LARGEST_INTERLEAVED = 256


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    if shape["batch"] == 1 and shape["n"] <= 16:  # four lanes are the fewest that leave it to lone.hpp
        yield {"lanes": 4, "rows": 2, "columns": 2, "prefetch": 0}
    if shape["batch"] >= 4 and shape["n"] <= 128:
        widest = precision.lanes(target)
        lanes = widest if min(shape["batch"], shape["n"] ** 2) >= widest else min(widest, 4)
        for prefetch in (1, 0):
            yield {"lanes": lanes, "rows": 4, "columns": 4 if target.registers == 32 else 3, "prefetch": prefetch}


def interleaved(precision: Precision) -> Family:
    return replace(
        template_family("cholesky", precision, __file__),
        instantiation="cholesky::Interleaved<{scalar}, {lanes}, {rows}, {columns}, {prefetch}>",
        parameters={"lanes": precision.lane_counts, "rows": (2, 3, 4, 6), "columns": (2, 3, 4), "prefetch": (0, 1)},
        constraints=(
            Constraint(
                f"a matrix to each lane is for n up to {LARGEST_INTERLEAVED}",
                lambda p, shape, target: shape["n"] <= LARGEST_INTERLEAVED,
            ),
            vector_fits(precision),
            microtile_fits("rows", "columns"),
        ),
        starting_params=partial(_starting_params, precision),
        problems_at_once=lambda p: p["lanes"],
        least_rate_share=1 / 3,  # about what lone.hpp keeps at n = 48, and it keeps more above
    )
