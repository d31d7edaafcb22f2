"""The digest of what an op file defines. Exported programs hold it, and may run under another version of Python."""

import ast
import hashlib
import re

from tuner.variants.load.op_module import OpSource
from tuner.variants.ops.custom.local_modules import tree_of

_PYTHONS = ((3, 11), (3, 12), (3, 13))  # those in which the text of `ast.dump` changed
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def defining_statements(source: OpSource) -> list[ast.stmt]:
    """They are equal for files that differ only in comments, layout and FAMILIES."""
    kept = [node for node in ast.parse(source.text).body if not re.match(r"FAMILIES\b", ast.unparse(node))]
    return kept + [node for _, text in source.modules for node in tree_of(text).body]


def digests_in_every_python(source: OpSource) -> tuple[str, ...]:
    """What `OpFile.definition_digest` is under each version."""
    statements = defining_statements(source)
    texts = ("".join(_dump(each, python) for each in statements) for python in _PYTHONS)
    return tuple(hashlib.sha256(text.encode()).hexdigest() for text in texts)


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
