"""Restates a Python function of sizes as C++, by running it on numbers that note what is done to them.

A trace follows one path. Each comparison on the way becomes a guard, so the C++ is right wherever its guards hold.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any


@dataclass
class Trace:
    guards: dict[str, None] = field(default_factory=dict)  # in order, because one may protect the next one's division
    is_pinned: bool = False  # whether Python took a number's value, so that the trace holds only for that value


class Traced:
    """It is not an int, or Python's own functions would read its value unnoticed. What it lacks raises an error."""

    def __init__(self, value: float, code: str, trace: Trace) -> None:
        self._value, self.code, self._trace = value, code, trace

    def _guard(self, test: Callable[[Any, Any], bool], sign: str, other: Any) -> bool:
        holds = test(self._value, _value_of(other))
        self._trace.guards[f"{'' if holds else '!'}({self.code} {sign} {code_of(other)})"] = None
        return holds

    def _pinned(self) -> float:
        self._trace.is_pinned = True
        self._guard(operator.eq, "==", self._value)
        return self._value

    def _rounded(self, function: Callable[[float], int]) -> "Traced":
        if isinstance(self._value, int):
            return self
        return Traced(function(self._value), f"Wide({function.__name__}({self.code}))", self._trace)

    def __bool__(self) -> bool:
        return self._guard(operator.ne, "!=", 0)

    def __index__(self) -> int:
        return operator.index(self._pinned())  # type: ignore[arg-type]

    def __int__(self) -> int:
        return int(self._rounded(math.trunc)._pinned())

    def __float__(self) -> float:
        return float(self._pinned())

    def __hash__(self) -> int:
        return hash(self._pinned())

    def __repr__(self) -> str:
        return repr(self._pinned())

    def __neg__(self) -> "Traced":
        return Traced(-self._value, f"(-{self.code})", self._trace)

    def __ceil__(self) -> "Traced":
        return self._rounded(math.ceil)

    def __floor__(self) -> "Traced":
        return self._rounded(math.floor)


def code_of(number: Any) -> str:
    if isinstance(number, Traced):
        return number.code
    if isinstance(number, float):
        return number.hex().replace("inf", "INFINITY").replace("nan", "NAN")
    if abs(whole := operator.index(number)) >> 63:
        raise OverflowError("C++ has no literal for so large a number")
    return f"Wide({whole})"


def _value_of(number: Any) -> Any:
    return number._value if isinstance(number, Traced) else number


def _arithmetic(name: str, form: str, is_reflected: bool) -> Callable[[Traced, Any], Traced]:
    def method(self: Traced, other: Any) -> Traced:
        left, right = (other, self) if is_reflected else (self, other)
        value = getattr(operator, f"__{name}__")(_value_of(left), _value_of(right))
        if name in ("floordiv", "mod") and isinstance(value, float):
            raise TypeError("only whole numbers have a traced quotient and remainder")
        if name in ("floordiv", "mod", "truediv"):
            bool(right)  # guards against a divisor of zero
        return Traced(value, form.format(code_of(left), code_of(right)), self._trace)

    return method


def _comparison(name: str, sign: str) -> Callable[[Traced, Any], bool]:
    return lambda self, other: self._guard(getattr(operator, name), sign, other)


_FORMS = {
    **{"add": "({} + {})", "sub": "({} - {})", "mul": "({} * {})", "and": "({} & {})"},
    **{"floordiv": "quotient({}, {})", "mod": "modulo({}, {})", "truediv": "(double({}) / double({}))"},
}
for _name, _form in _FORMS.items():
    setattr(Traced, f"__{_name}__", _arithmetic(_name, _form, is_reflected=False))
    setattr(Traced, f"__r{_name}__", _arithmetic(_name, _form, is_reflected=True))
for _name, _sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    setattr(Traced, f"__{_name}__", _comparison(_name, _sign))
Integral.register(Traced)


def traced(function: Callable[[tuple[Any, ...]], Any], sizes: tuple[int, ...]) -> tuple[Trace, list[list[str]]]:
    """The function takes sizes, which the C++ has in `s`, and returns lists of whole numbers."""
    expected, trace = [list(map(int, each)) for each in function(sizes)], Trace()
    try:
        found = function(tuple(Traced(size, f"Wide(s[{at}])", trace) for at, size in enumerate(sizes)))
        if [list(map(_value_of, each)) for each in found] == expected:
            return trace, [list(map(code_of, each)) for each in found]
    except Exception:  # noqa: BLE001 - it has just run on ints, so it only does something that cannot be traced
        pass
    guards = dict.fromkeys(f"s[{at}] == {size}" for at, size in enumerate(sizes))
    return Trace(guards, is_pinned=True), [list(map(code_of, each)) for each in expected]
