"""Calls the operator that a user's op REPLACES, which is what that op's kernels race against."""

from collections.abc import Callable
from functools import partial

from tuner.runtime.source.op_files import GivenOp
from tuner.runtime.table_ops import TableOps
from tuner.variants.ops.custom.op import CustomOp
from tuner.variants.ops.custom.replaces import Replaced, replaced_by
from tuner.variants.spec.absent import or_none
from tuner.variants.spec.gate import Case
from tuner.variants.spec.op import Op
from tuner.variants.spec.signature import Tensors

_LIKENESS = 0.05  # the operator may round worse than the gate lets a kernel, but may not compute something else


def replaced_call(op: Op, inputs: Tensors, case: Case) -> tuple[Callable[[], Tensors], TableOps] | None:
    """The call, and the ops with which a patch serves it. It is None unless the op replaces a known operator."""
    if not (isinstance(op, CustomOp) and (replaced := replaced_by(op.file))):
        return None
    given = GivenOp(op.name, op.file.path, op.file.source.text, op.file.source.modules)
    return _checked_call(op, replaced, inputs, case), TableOps((), [given])


def _checked_call(op: CustomOp, replaced: Replaced, inputs: Tensors, case: Case) -> Callable[[], Tensors]:
    """The gate has compared kernels with the reference, so they can stand in only if the operator is like that too."""
    signature = op.signature

    def call_with(tensors: Tensors) -> Callable[[], Tensors]:
        return partial(replaced, *signature.form.in_declared_order([*map(or_none, tensors), *case.scalars]))

    theirs, ours = (tuple(x.clone() if at in signature.mutated else x for at, x in enumerate(inputs)) for _ in range(2))
    found = *call_with(theirs)(), *(theirs[at] for at in signature.mutated)
    expected = *op.binding.baseline(*ours, *case.scalars), *(ours[at] for at in signature.mutated)
    for declared, x, y in zip(signature.results, found, expected, strict=True):
        if (x.shape, x.dtype) != (y.shape, declared.dtype) or not x.is_contiguous():
            layout = f"sizes {tuple(x.shape)}, strides {x.stride()} and {x.dtype}"
            raise op.file["REPLACES"].error(
                f"gives {declared.name} with {layout}, and a kernel's is contiguous and as declared"
            )
        x, y = (each.double().nan_to_num(0, 0, 0) for each in (x, y))
        if (x - y).norm() > _LIKENESS * y.norm():
            raise op.file["REPLACES"].error(f"gives another {declared.name} than the reference does")
    return call_with(inputs)
