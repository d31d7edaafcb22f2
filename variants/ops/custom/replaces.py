"""How the INPUTS and OUTPUTS of an op file fit the operator that it REPLACES."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tuner.variants.load.operator_library import replaced_operator
from tuner.variants.ops.custom.entries import Entry
from tuner.variants.spec.private_torch import schema_of
from tuner.variants.spec.signature import Tensors, as_tuple

_TYPES = {float: ("float", "number"), int: ("int", "number"), bool: ("bool",)}  # those of torch's that each may have
_IMPORT_IT = "import the library that defines it in the op file"


def operator_named(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


class Replaced:
    """Making one raises an InputError unless the op fits the operator."""

    def __init__(self, file: Entry, name: str) -> None:
        schema, inputs = schema_of(name), file["INPUTS"].entries('{"x": ("m", "n")}')
        self.name, self._operator, self._returns = name, operator_named(name), len(schema.returns)
        self._defaults = {each.name: each.default_value for each in schema.arguments}
        names, is_of = list(self._defaults), f"and the operator is {schema}"
        if len(inputs) > len(names):
            raise file["INPUTS"].error(f"has {len(inputs)} entries, {is_of}")
        # The place of each input among the operator's arguments.
        self.places = [*map(names.index, inputs)] if inputs.keys() <= set(names) else [*range(len(inputs))]
        self._keywords = [names[at] for at in self.places]
        for entry, at in zip(inputs.values(), self.places, strict=True):
            if problem := _misfit(entry.value, schema.arguments[at]):
                raise entry.error(f"{problem}, {is_of}")
        self.left_out = {at: x.default_value for at, x in enumerate(schema.arguments) if at not in self.places}
        if needed := [names[at] for at in self.left_out if not schema.arguments[at].has_default_value()]:
            raise file["INPUTS"].error(f"leaves out {needed[0]}, which has no default, {is_of}")
        written = {frozenset(x.alias_info.before_set): at for at, x in enumerate(schema.arguments) if _is_written(x)}
        # For each result, the place of the argument that it is, or None if it is the next output.
        self.echoed = [x.alias_info and written.get(frozenset(x.alias_info.before_set)) for x in schema.returns]
        if any(str(x.type) != "Tensor" or (x.alias_info and not _is_written(x)) for x in schema.returns):
            raise file["REPLACES"].error(f"must return only new tensors and those that it writes, {is_of}")
        if (count := len(file.get("OUTPUTS", {}).value)) != self.echoed.count(None):
            raise file["OUTPUTS"].error(f"has {count} entries, and needs one for each new tensor of {schema}")

    def __call__(self, *inputs: Any) -> Tensors:
        """Calls the operator as the op, with the inputs in their declared order."""
        returned = self._operator(**dict(zip(self._keywords, inputs, strict=True)))
        results = as_tuple(returned) if self._returns else ()
        return tuple(x for x, at in zip(results, self.echoed, strict=True) if at is None)

    def values(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
        """All the arguments of a call, from which torch leaves out those that have their defaults."""
        return [*arguments, *[*{**self._defaults, **options}.values()][len(arguments) :]]

    def result(self, values: Sequence[Any], outputs: Tensors) -> Any:
        """What the operator returns."""
        new = iter(outputs)
        results = tuple(next(new) if at is None else values[at] for at in self.echoed)
        return results[0] if len(results) == 1 else results or None


def _is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def _misfit(declared: Any, argument: Any) -> str | None:
    kinds = _TYPES.get(declared, ()) if isinstance(declared, type) else ("Tensor",)
    if str(argument.type).removeprefix("Optional[").removesuffix("]") not in kinds:
        return f"cannot stand for {argument.name}, which is of another type"
    if _is_written(argument) != (isinstance(declared, Mapping) and declared.get("mutated") is True):
        return f'stands for {argument.name}, so it must {"" if _is_written(argument) else "not "}be "mutated"'
    return None


def replaced_by(file: Entry) -> Replaced | None:
    """None if the file replaces no operator, or if this process has not defined that."""
    name = replaced_operator(file.source.text)
    return _replaced(file, name) if name and schema_of(name) else None


_replaced = functools.lru_cache(maxsize=64)(Replaced)


def default_reference(file: Entry) -> Callable[..., Tensors]:
    found = functools.cache(lambda: _required(file))
    return lambda *inputs: found()(*inputs)


def refuse_misfit(file: Entry) -> None:
    if "REPLACES" not in file.value:
        return
    if (name := replaced_operator(file.source.text)) is None:
        raise file["REPLACES"].error('must be an operator\'s name in quotes, such as "aten::softplus" or "mylib::norm"')
    has_own_reference = getattr(file["reference"].value, "__module__", None) != __name__
    if has_own_reference and not name.startswith("aten::") and not replaced_by(file):
        file["REPLACES"].warn(f"is not defined here, so kernels race against the reference instead: {_IMPORT_IT}")
    else:
        _required(file)


def _required(file: Entry) -> Replaced:
    name = str(replaced_operator(file.source.text))
    namespace, _, rest = name.partition("::")
    if namespace != "aten" and not schema_of(name):
        with contextlib.suppress(ImportError):  # most libraries name their operators after themselves
            importlib.import_module(namespace)
    if replaced := replaced_by(file):
        return replaced
    packet = getattr(getattr(torch.ops, namespace), base := rest.partition(".")[0], None)
    overloads = (
        [f"{namespace}::{base}.{each}".removesuffix(".default") for each in packet.overloads()] if packet else []
    )
    known = ", ".join(filter(schema_of, overloads))
    advice = f"name one of {known}" if known else "check its spelling" if namespace == "aten" else _IMPORT_IT
    raise file["REPLACES"].error(f"is {name!r}, and there is no such operator: {advice}")
