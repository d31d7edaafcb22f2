"""A size in an op file: a whole number, an axis, or an expression in those, such as "n + 16"."""

import ast
import contextlib
from collections.abc import Collection, Mapping, Sequence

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
        self._linear_in = [axis for axis in self.axes if _degree(tree, axis) == 1]
        if self._linear_in or not self.axes:
            try:  # the sizes differ, so that a difference of two axes is not zero
                usual = {axis: 7919 * 31**place for place, axis in enumerate(self.axes)}
                self.at(usual)
                self._linear_in = [axis for axis in self._linear_in if self._line(axis, usual)[0]]
            except InputError:
                raise InputError(f"entry {written!r}, which divides by zero") from None

    def tells(self, axis: str, known: Collection[str]) -> bool:
        """Whether it is `slope * axis + offset`, where those two follow from the `known` axes."""
        return axis in self._linear_in and all(each == axis or each in known for each in self.axes)

    def solved(self, axis: str, size: int, known: Mapping[str, int]) -> int:
        """The axis's value at which this has the given size, rounded down."""
        slope, offset = self._line(axis, known)
        if slope == 0:
            raise InputError(f"the size {self.written} does not tell {axis} at {dict(known)}")
        return (size - offset) // slope

    def _line(self, axis: str, known: Mapping[str, int]) -> tuple[int, int]:
        offset = self.at({**known, axis: 0})
        return self.at({**known, axis: 1}) - offset, offset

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


def _degree(node: ast.expr, axis: str) -> int:
    """As a polynomial in the axis. It is above 1 for a quotient or a remainder that has the axis, which is no line."""
    if isinstance(node, ast.UnaryOp):
        return _degree(node.operand, axis)
    if not isinstance(node, ast.BinOp):
        return int(isinstance(node, ast.Name) and node.id == axis)
    left, right = _degree(node.left, axis), _degree(node.right, axis)
    if isinstance(node.op, ast.Add | ast.Sub):
        return max(left, right)
    return (left + right) * (1 if isinstance(node.op, ast.Mult) else 2)
