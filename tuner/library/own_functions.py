"""The C function of a user's op, and what it passes to each row's kernel, which the op file's Python decides."""

import itertools
import random
from typing import Any

from tuner.library.functions import Case, Function, Parameter, name_of
from tuner.library.traced import traced
from tuner.store.rows import Row
from tuner.variants.errors import InputError
from tuner.variants.ops.custom.op import CustomOp
from tuner.variants.spec.family import family_of
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Layout
from tuner.variants.spec.targets import get_target

_SAMPLES = 32  # shapes inside a row's range, besides its corners, at which a branch of the op file may be found


def own_function(op: CustomOp) -> Function:
    signature, form = op.signature, op.signature.form
    tensors = [
        Parameter(x.name, x.dtype, " x ".join(str(size.written) for size in x.sizes), *role)
        for x in signature.tensors
        for role in [(any(x is each for each in signature.returned), x.mutated, x.zeroed, x.optional)]
    ]
    count, scalars = len(signature.inputs), [*map(Parameter, signature.scalars, form.scalar_types)]
    parameters = form.in_declared_order(tensors[:count] + scalars) + tensors[count:]
    return Function(
        name_of(op), op, parameters, [*form.tensors, *range(len(form.names), len(parameters)), *form.scalars]
    )


def own_cases(op: CustomOp, row: Row) -> tuple[list[Case], bool]:
    """Also returns whether they leave out sizes of the row's range that the runtime would serve."""
    signature, variant, target = op.signature, op.variant_in(row.binary), get_target(row.target)

    def arguments(sizes: tuple[Any, ...]) -> list[Any]:
        shape = Shape(op.axes, sizes)
        rules = [rule for rule in family_of(variant).constraints if not rule.only_in_search] if variant else []
        if variant and not all(rule.holds(variant.params, shape, target) for rule in rules):
            raise InputError("the variant is not legal at this shape")
        dims = family_of(variant).dims(variant.params, shape) if variant else sizes
        strides = [step for x in signature.inputs for step in Layout.contiguous(x.size_at(shape), x.dtype).stride]
        return [dims, strides, [x.nbytes(shape) for x in signature.tensors]]

    ranges, seeded = [row.serves.get(axis, (1, 1)) for axis in op.axes], random.Random(0)
    samples = [tuple(seeded.randint(low, high) for low, high in ranges) for _ in range(_SAMPLES)]
    cases: dict[str, Case] = {}
    is_partial = False
    for sizes in dict.fromkeys([tuple(row.shape[axis] for axis in op.axes), *itertools.product(*ranges), *samples]):
        try:
            trace, numbers = traced(arguments, sizes)
        except InputError:
            continue
        condition = " && ".join(trace.guards) or "true"
        is_partial |= trace.is_pinned and bool(cases) and condition not in cases
        cases.setdefault(condition, Case(condition, *numbers))
    return list(cases.values()), is_partial
