"""Finds the line of an op file that a message is about."""

import ast
from collections.abc import Iterator, Sequence


def line_of(source: str, name: str, keys: Sequence[object], text: str | None) -> int | None:
    """The line that defines `name`, or else the nearest to its entry `name[key]...` and to a `text` in that entry."""
    statement = next((each for each in ast.parse(source).body if _defines(each, name)), None)
    if statement is None:
        return None
    node: ast.AST = statement
    line = statement.lineno
    for key in keys:
        line, node = next(((at, value) for written, at, value in _entries(node) if written == key), (line, node))
    texts = (each for each in ast.walk(node) if isinstance(each, ast.Constant))
    return next((each.lineno for each in texts if text is not None and each.value == text), line)


def _defines(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name == name
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return any((alias.asname or alias.name) == name for alias in statement.names)
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return any(each.id == name and isinstance(each.ctx, ast.Store) for each in names)


def _entries(node: ast.AST) -> Iterator[tuple[object, int, ast.expr]]:
    """The key, line and value of each entry of each dictionary in the node, the outermost first."""
    for each in ast.walk(node):
        if isinstance(each, ast.Dict):
            pairs = zip(each.keys, each.values, strict=True)
            yield from ((key.value, key.lineno, value) for key, value in pairs if isinstance(key, ast.Constant))
        elif isinstance(each, ast.Call):  # as in dict(source="kernel.cu")
            yield from ((keyword.arg, keyword.lineno, keyword.value) for keyword in each.keywords)
