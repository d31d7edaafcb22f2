"""Turns the arguments of `dispatch.call` into a call of an op. torch.compile traces through this."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from tuner.variants.errors import InputError
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.absent import stand_in
from tuner.variants.spec.call import Call, OpKey
from tuner.variants.spec.signature import CallForm, Flags, Tensors

PRODUCTS = tuple(op.name for op in OPS if op.binding.is_product)
WITH_SCALARS = (*PRODUCTS, *(op.name for op in OPS if op.signature.scalar_types))
# The number of tensors, the types of the scalars and the names of the flags, as constants that torch.compile can read.
_FORMS = {op.name: (len(op.signature.input_dtypes), op.signature.scalar_types, tuple(op.signature.flags)) for op in OPS}
_WITH_ADDEND = 3, ("float", "float"), ("addend",)  # the second form of a product


def built_in_call(op: str, given: tuple[Any, ...], flags: Flags) -> Call:
    """`given` are the tensors and then the scalars."""
    count, types, known = _WITH_ADDEND if op in PRODUCTS and flags.get("addend") else _FORMS[op]
    if flags and any(name not in known for name in flags):
        raise InputError(f"call takes the inputs of the built-in op {op} by position, not by name")
    if len(given) != count + len(types):
        raise InputError(f"{op} takes {count} tensors, and then {len(types)} numbers, not {len(given)} inputs")
    call = Call(OpKey(op, True, tuple(flags.items())), given[:count])
    for kind in types:
        position = count + len(call.scalars)
        call.add_scalar(given[position], kind, 1 + position)  # the op's name comes first
    return call


def own_call(key: OpKey, form: CallForm, given: Sequence[Any], named: Mapping[str, Any]) -> Call:
    names, tensors, scalars, scalar_types, _, _, optional = form
    passed = (*names[: len(given)], *named)  # in the program's order, after the op's name
    if named or len(given) != len(names):
        given = _in_order(key.name, form, given, named)
    inputs: Tensors = ()
    for position in tensors:
        x = given[position]
        if type(x) is not Tensor and not isinstance(x, Tensor):  # the first test is far quicker
            others = [each for each in given if isinstance(each, Tensor)]
            if x is not None or position not in optional or not others:
                raise InputError(f"{key.name} takes a tensor as {names[position]}, not {type(x).__name__}")
            x = stand_in(others[0])
        inputs += (x,)
    call = Call(key, inputs)
    call.form = form
    for position in scalars:
        call.add_scalar(given[position], scalar_types[len(call.scalars)], 1 + passed.index(names[position]))
    return call


def _in_order(op: str, form: CallForm, given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    rest = form.names[len(given) :]
    named = {**{form.names[at]: None for at in form.optional if at >= len(given)}, **named}
    if len(given) <= len(form.names) and len(named) == len(rest) and all(name in named for name in rest):
        return [*given, *[named[name] for name in rest]]
    problem = f"not {len(given) + len(named)} inputs"
    if unknown := [name for name in named if name not in form.names]:
        problem = f"and has no input named {unknown[0]}"
    elif twice := [name for name in named if name not in rest]:
        problem = f"and {twice[0]} is given twice"
    elif named:
        problem = f"and {next(name for name in rest if name not in named)} is missing"
    raise InputError(f"{op} takes {', '.join(form.names)}, {problem}")
