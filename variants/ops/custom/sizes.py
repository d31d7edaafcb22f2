"""A size in an op file: a whole number, an axis, or an expression in those, such as "n + 16"."""

import ast
import contextlib
from collections.abc import Mapping, Sequence

from tuner.variants.errors import InputError, choose
from tuner.variants.ops.custom.entries import Entry

_LONGEST = 200  # characters
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)


class Size:
    def __init__(self, written: object, axes: Sequence[str]) -> None:
        """The message of an InputError from here continues "… has an"."""
        if not isinstance(written, str | int) or isinstance(written, bool):
            raise InputError(f"entry {written!r}, which is neither a whole number nor text")
        # An axis may have the name of a keyword, which would not parse.
        tree = ast.Name(written, ast.Load()) if isinstance(written, str) and written in axes else _parsed(str(written))
        self.written, self._code = written, compile(ast.fix_missing_locations(ast.Expression(tree)), "size", "eval")
        self.axes = tuple(dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)))
        for name in self.axes:
            choose("axis", name, dict.fromkeys(axes))
        self.line: tuple[int, int] | None = None  # the slope and offset, if it is `slope * axis + offset`
        if len(self.axes) <= 1 and _degree(tree) <= 1:
            try:
                offset, at_one = (self.at(dict.fromkeys(self.axes, size)) for size in (0, 1))
            except InputError:
                raise InputError(f"entry {written!r}, which divides by zero") from None
            self.line = (at_one - offset, offset) if at_one != offset else None

    def at(self, shape: Mapping[str, int]) -> int:
        try:
            size: int = eval(self._code, {}, shape)  # it has only arithmetic on axes and whole numbers
        except ZeroDivisionError:
            raise InputError(f"the size {self.written} divides by zero at {dict(shape)}") from None
        return size

    def __repr__(self) -> str:
        return repr(self.written)


def size_in(entry: Entry, written: object, axes: Sequence[str]) -> Size:
    try:
        return Size(written, axes)
    except InputError as error:
        raise entry.error(f"has an {error}") from None


def _parsed(text: str) -> ast.expr:
    with contextlib.suppress(SyntaxError, ValueError):
        if len(text) <= _LONGEST and all(map(_is_allowed, ast.walk(tree := ast.parse(text.strip(), mode="eval").body))):
            return tree
    raise InputError(f"entry {text[:_LONGEST]!r}, which is not made of axes, whole numbers, +, -, *, // and %")


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    return isinstance(node, (ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.USub, *_OPERATORS))


def _degree(node: ast.expr) -> int:
    """As a polynomial in the axes. It is above 1 for a quotient or a remainder that has an axis, which is no line."""
    if isinstance(node, ast.UnaryOp):
        return _degree(node.operand)
    if not isinstance(node, ast.BinOp):
        return int(isinstance(node, ast.Name))
    left, right = _degree(node.left), _degree(node.right)
    if isinstance(node.op, ast.Add | ast.Sub):
        return max(left, right)
    return (left + right) * (1 if isinstance(node.op, ast.Mult) else 2)
