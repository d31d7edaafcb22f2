"""The checks of an op file as a whole, made when it is read for tuning. The file in a published row is spared them."""

import ast
import difflib
from collections.abc import Iterable

from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import RESERVED_NAMES
from tuner.variants.ops.custom import interface_1
from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.op_file import INTERFACE, OpFile
from tuner.variants.spec.signature import MOST_OUTPUTS_WITH_MUTATION

_REQUIRED = ("INTERFACE", "NAME", "AXES", "INPUTS", "OUTPUTS", "reference", "FAMILIES")
_OPTIONAL = ("DTYPES", "VARYING", "TOLERANCE", "example", "flops")


def refuse_mistakes(file: OpFile) -> None:
    if interface_1.is_used_by(file.names):
        raise file.error_about("INTERFACE", interface_1.REFUSAL)
    _check_names(file)
    if file.name in RESERVED_NAMES:
        raise file.error_about("NAME", f"is {file.name!r}, which is a built-in op")
    _check_tensors(file, Declarations(file))
    if not file.families:
        raise file.error_about("FAMILIES", "is empty")


def _check_names(file: OpFile) -> None:
    for name in _REQUIRED:
        if name not in file.names:
            hint = f": add INTERFACE = {INTERFACE}" if name == "INTERFACE" else ""
            if close := _misspelling_of(name, file.names):
                hint = f": is {close} a misspelling of it?"
            raise InputError(f"{file.path}: it does not define {name}{hint}")
    # A misspelt optional name would silently do nothing. A name that the file itself uses is not taken for one.
    tree = ast.parse(file.source.text)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    defined = {node.id for node in names} | {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    unused = (defined & set(file.names)) - {node.id for node in names if isinstance(node.ctx, ast.Load)}
    for name in _OPTIONAL:
        if name not in file.names and (close := _misspelling_of(name, unused)):
            raise file.error_about(close, f"is never used: did you mean {name}?")


def _misspelling_of(name: str, names: Iterable[str]) -> str | None:
    by_upper_case = {each.upper(): each for each in names if each not in _REQUIRED + _OPTIONAL}
    close = difflib.get_close_matches(name.upper(), by_upper_case, n=1, cutoff=0.75)
    return by_upper_case[close[0]] if close else None


def _check_tensors(file: OpFile, declared: Declarations) -> None:
    axes, form = declared.axes, declared.form
    if not declared.results:
        raise file.error_about("OUTPUTS", "is empty, and no input is mutated")
    for name in form.names:
        if name in axes:
            raise file.error_about("INPUTS", "has the name of an axis", name)
    for each in declared.outputs:
        if each.name in (*axes, *form.names):
            advice = ': to write an input in place, give it "mutated": True'
            raise file.error_about("OUTPUTS", f"has the name of an axis or an input{advice}", each.name)
    if form.mutated and len(declared.outputs) > MOST_OUTPUTS_WITH_MUTATION:
        limit = f"the limit of {MOST_OUTPUTS_WITH_MUTATION} for an op that mutates an input"
        raise file.error_about("OUTPUTS", f"has more entries than {limit}")
    if declared.typed_input is None and len(file.precisions) > 1:
        raise file.error_about("DTYPES", "has several, but every input has its own, so a call could not pick one")
    needing = [*declared.scalars, *(each.name for each in declared.inputs if not each.is_floating)]
    if needing and not file.names.get("example"):
        advice = f"define example({', '.join(axes)}) to make the inputs"
        raise file.error_about("INPUTS", f"is not a floating tensor, so {advice}", needing[0])
