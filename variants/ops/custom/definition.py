"""The digest of what an op file defines. Exported programs hold it, and may run under another version of Python."""

import ast
import hashlib
import re
from collections.abc import Callable
from functools import partial

from tuner.variants.load.op_module import OpSource
from tuner.variants.ops.custom.imports import tree_of

_PYTHONS = ((3, 11), (3, 12), (3, 13))  # those in which the text of `ast.dump` changed
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def digest_of(source: OpSource, dump: Callable[[ast.AST], str] = ast.dump) -> str:
    """It is equal for files that differ only in comments, layout and FAMILIES."""
    kept = [node for node in ast.parse(source.text).body if not re.match(r"FAMILIES\b", ast.unparse(node))]
    kept += [node for _, text in source.modules for node in tree_of(text).body]
    return hashlib.sha256("".join(map(dump, kept)).encode()).hexdigest()


def digests_in_every_python(source: OpSource) -> tuple[str, ...]:
    return tuple(digest_of(source, partial(_dump, python=python)) for python in _PYTHONS)


def _dump(node: object, python: tuple[int, int]) -> str:
    """`ast.dump` as that Python has it: 3.12 adds `type_params`, and 3.13 leaves out empty lists."""
    if isinstance(node, list):
        return f"[{', '.join(_dump(each, python) for each in node)}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, _DEFINITIONS):
        fields["type_params"] = fields.get("type_params", []) if python >= (3, 12) else None
    shown = (
        f"{name}={_dump(value, python)}"
        for name, value in fields.items()
        if (value is not None or (name == "value" and isinstance(node, ast.Constant | ast.MatchSingleton)))
        and (value != [] or python < (3, 13))
    )
    return f"{type(node).__name__}({', '.join(shown)})"
