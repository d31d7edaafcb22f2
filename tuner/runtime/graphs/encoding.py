"""How our operators' arguments name an op and a table. Exported programs hold them, so this is a stored format.

`op` is a user's op's name. A built-in op's has the prefix `tuner.`, which the reserved names may lack, and then its
flags, as in `tuner.solve_triangular,left=0,upper=1`. `router` is twice a router's number, plus 1 if it is relaxed.

torch.export saves only lists of one type. So if an op's scalars have several, `types` has a letter for each, which is
f, i or b. `floats` then holds the floats, and `scalars` the others as ints.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tuner.runtime.graphs import schema
from tuner.variants.ops.catalog import RESERVED_NAMES
from tuner.variants.spec.call import Call, OpKey
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.signature import Flag, Scalars, Tensors

_BUILT_IN = "tuner."
_BOOLS: dict[str, Flag] = {"0": False, "1": True}


class Node(NamedTuple):
    """What a graph holds about a call, besides its tensors."""

    op: OpKey
    router: int  # the number that its router had in the process that traced it
    accuracy: Accuracy  # and that router's accuracy
    scalars: Scalars = ()
    version: str = ""
    checked_as: str = ""

    def call(self, inputs: Sequence[Any]) -> Call:
        call = Call(self.op, tuple(inputs))
        call.scalars, call.checked_as = self.scalars, self.checked_as
        return call


def encode(op: OpKey, router: int, accuracy: Accuracy) -> tuple[str, int]:
    """The first two arguments of every operator. torch.compile traces through this."""
    text = _BUILT_IN + op.name if op.is_built_in else op.name
    for name, value in op.flags:
        text += f",{name}={int(value) if isinstance(value, bool) else value}"
    return text, 2 * router + int(accuracy == "relaxed")


def decode(
    op: str, router: int, scalars: Sequence[Any] = (), version: str = "", transposed: bool = False, checked_as: str = ""
) -> Node:
    """torch leaves out the last arguments if they have their defaults. Earlier graphs hold one flag as `transposed`."""
    number, is_relaxed = divmod(router, 2)
    key = _key(op + ",transposed=1" if transposed else op)
    return Node(key, number, "relaxed" if is_relaxed else "strict", tuple(scalars), version, checked_as)


def node_of(operator: object, op: str, router: int, rest: Sequence[Any]) -> Node:
    """From the arguments of `tuner::call` or `tuner::call_with`. `rest` are those that follow the tensors."""
    return _with_scalars(op, router, *rest) if operator is schema.call_with else decode(op, router, (), *rest)


def _with_scalars(
    op: str,
    router: int,
    scalars: Sequence[Any],
    version: str = "",
    types: str = "",
    floats: Sequence[float] | None = None,
) -> Node:
    if types:
        left = {"f": iter(floats or ()), "i": (ints := iter(scalars)), "b": map(bool, ints)}
        scalars = [next(left[each]) for each in types]
    return decode(op, router, scalars, version)


def run_operator(call: Call, router: int, accuracy: Accuracy, version: str = "") -> Tensors:
    op, number = encode(call.op, router, accuracy)
    inputs, form = list(call.inputs), call.form
    if form and form.mutated:
        mutated = [inputs[index] for index in form.mutated]
        others = [x for index, x in enumerate(inputs) if index not in form.mutated]
        scalars = call.scalars or (0,)  # torch.export cannot save an empty list of numbers
        return tuple(schema.update(op, number, mutated, others, *_last_arguments(scalars, version))[: form.outputs])
    if call.scalars:
        return tuple(schema.call_with(op, number, inputs, *_last_arguments(call.scalars, version)))
    return tuple(schema.call(op, number, inputs, version, False, call.checked_as))


def _last_arguments(scalars: Scalars, version: str) -> tuple[Any, ...]:
    values = _guarded(scalars)
    types = ["f" if isinstance(x, (float, torch.SymFloat)) else "b" if isinstance(x, bool) else "i" for x in values]
    if len(set(types)) == 1:
        return values, version
    ints = [int(x) if each == "b" else x for x, each in zip(values, types, strict=True) if each != "f"]
    return ints, version, "".join(types), [x for x, each in zip(values, types, strict=True) if each == "f"] or None


def _guarded(scalars: Scalars) -> list[Any]:
    """Makes torch.compile trace again for each new value of a float.

    It puts a float that an operator of ours takes into the graph as a constant. If the program also does arithmetic
    with that float, it does not guard the constant by itself, and later calls would get the old value.
    """
    if not torch.compiler.is_compiling():
        return list(scalars)
    guard = torch.fx.experimental.symbolic_shapes.guard_scalar
    return [guard(each) if isinstance(each, (float, torch.SymFloat)) else each for each in scalars]


@functools.lru_cache(maxsize=1024)
def _key(text: str) -> OpKey:
    name, *settings = text.split(",")
    flags = tuple((flag, _BOOLS.get(value, value)) for flag, _, value in (each.partition("=") for each in settings))
    return OpKey(name.removeprefix(_BUILT_IN), name.startswith(_BUILT_IN) or name in RESERVED_NAMES, flags)
