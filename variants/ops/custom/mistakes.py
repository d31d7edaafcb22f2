"""The checks of an op file as a whole, made when it is read for tuning. The file in a published row is spared them."""

import ast
import difflib
from collections.abc import Iterable

from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import RESERVED_NAMES
from tuner.variants.ops.custom.op_file import INTERFACE, OpFile
from tuner.variants.ops.custom.replaces import refuse_misfit
from tuner.variants.ops.custom.signature import CustomSignature
from tuner.variants.spec.signature import MOST_OUTPUTS_WITH_MUTATION

_REQUIRED = ("INTERFACE", "NAME", "AXES", "INPUTS", "OUTPUTS", "reference", "FAMILIES")
_OPTIONAL = ("DTYPES", "VARYING", "TOLERANCE", "example", "flops", "REPLACES")
_UPGRADE = (
    "is 1, which can no longer be tuned: write INTERFACE = 2, and tune all of the op's shapes again. "
    "Its published rows serve until the first new one is published"
)


def refuse_mistakes(file: OpFile) -> None:
    if file.is_interface_1:
        raise file["INTERFACE"].error(_UPGRADE)
    _check_names(file)
    if file.name in RESERVED_NAMES:
        raise file["NAME"].error(f"is {file.name!r}, which is a built-in op")
    _check_tensors(file, declared := CustomSignature(file, file.precisions[0]))
    refuse_misfit(file)
    if not file.families:
        raise file["FAMILIES"].error("is empty")
    file["reference"].check_function(len(declared.form.names))
    for optional in (file["flops"], file["example"]):
        if optional.value:
            optional.check_function(0, file.axes)
    for precision in file.precisions:
        file.tolerance(precision)


def _check_names(file: OpFile) -> None:
    for name in _REQUIRED:
        if name not in file.value:
            hint = f": add INTERFACE = {INTERFACE}" if name == "INTERFACE" else ""
            if close := _misspelling_of(name, file.value):
                hint = f": is {close} a misspelling of it?"
            raise InputError(f"{file.path}: it does not define {name}{hint}")
    # A misspelt optional name would silently do nothing. A name that the file itself uses is not taken for one.
    tree = ast.parse(file.source.text)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    defined = {node.id for node in names} | {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    unused = (defined & set(file.value)) - {node.id for node in names if isinstance(node.ctx, ast.Load)}
    for name in _OPTIONAL:
        if name not in file.value and (close := _misspelling_of(name, unused)):
            raise file[close].error(f"is never used: did you mean {name}?")


def _misspelling_of(name: str, names: Iterable[str]) -> str | None:
    by_upper_case = {each.upper(): each for each in names if each not in _REQUIRED + _OPTIONAL}
    close = difflib.get_close_matches(name.upper(), by_upper_case, n=1, cutoff=0.75)
    return by_upper_case[close[0]] if close else None


def _check_tensors(file: OpFile, declared: CustomSignature) -> None:
    axes, form, inputs, outputs = declared.axes, declared.form, file["INPUTS"], file["OUTPUTS"]
    if not declared.results:
        raise outputs.error("is empty, and no input is mutated")
    if taken := [name for name in form.names if name in axes]:
        raise inputs[taken[0]].error("has the name of an axis")
    if taken := [name for name in outputs.value if name in (*axes, *form.names)]:
        advice = 'to write an input in place, give it "mutated": True'
        raise outputs[taken[0]].error(f"has the name of an axis or an input: {advice}")
    if form.mutated and form.outputs > (limit := MOST_OUTPUTS_WITH_MUTATION):
        raise outputs.error(f"has more entries than the limit of {limit} for an op that mutates an input")
    if declared.typed_input is None and len(file.precisions) > 1:
        raise file["DTYPES"].error("has several, but every input has its own, so a call could not pick one")
    needing = [*declared.scalars, *(each.name for each in declared.inputs if not each.dtype.is_floating_point)]
    if needing and not file["example"].value:
        advice = f"define example({', '.join(axes)}) to make the inputs"
        raise inputs[needing[0]].error(f"is not a floating tensor, so {advice}")
