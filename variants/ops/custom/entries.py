"""A value in an op file, which knows its place there. An error about it therefore has its name and line."""

import ast
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.variants.errors import InputError, OpFileWarning, choose
from tuner.variants.load.op_module import OpSource, located_error


@dataclass(frozen=True, eq=False)
class Entry:
    source: OpSource
    path: str  # for messages
    value: Any
    keys: tuple[str, ...] = ()  # a top-level name, and then the keys that lead from it to the value

    def get(self, key: str, default: object = None) -> "Entry":
        return Entry(self.source, self.path, self.value.get(key, default), (*self.keys, key))

    __getitem__ = get
    __iter__ = None  # or else Python would iterate through `__getitem__`, without end

    def error(self, message: str, at: str | None = None) -> InputError:
        """If the entry holds the text `at` in quotes, the error has that text's line."""
        line, (name, *keys) = self._line(at), self.keys
        where = self.path + ("" if line is None else f", line {line}")
        return InputError(f"{where}: {name}{''.join(f'[{key!r}]' for key in keys)} {message}")

    def warn(self, message: str) -> None:
        warnings.warn(str(self.error(message)), OpFileWarning, stacklevel=1)

    def entries(self, example: str) -> dict[str, "Entry"]:
        if not isinstance(self.value, Mapping) or not all(isinstance(key, str) for key in self.value):
            raise self.error(f"must be a dictionary such as {example}")
        return {key: self[key] for key in self.value}

    def sequence(self, of_what: str, lengths: range | None = None) -> Sequence[Any]:
        if not isinstance(self.value, tuple | list | range) or (lengths and len(self.value) not in lengths):
            raise self.error(f"must be a tuple of {of_what}")
        return self.value

    def is_set(self, key: str) -> bool:
        if not isinstance(value := self.value.get(key, False), bool):
            raise self[key].error(f"must be True or False, not {value!r}")
        return value

    def check_known(self, what: str, names: Iterable[str], known: Iterable[str]) -> None:
        for name in names:
            try:
                choose(what, name, dict.fromkeys(known))
            except InputError as error:
                raise self.error(f"has an {error}", at=name) from None

    def check_function(self, inputs: int, keywords: Iterable[str] = ()) -> None:
        if not callable(self.value):
            raise self.error(f"must be a function, not {self.value!r}")
        try:
            inspect.signature(self.value).bind(*[None] * inputs, **dict.fromkeys(keywords))
        except TypeError as error:
            given = ([f"{inputs} inputs"] if inputs else []) + [f"{key}=" for key in keywords]
            raise self.error(f"is called with {', '.join(given)}: {error}") from None
        except ValueError:
            pass  # torch's own functions have no signature

    def run(self, call: Callable[[Any], Any], name: str = "") -> Any:
        """`call` gets the value, which is a function. Any exception from it is reported with its line in the file."""
        try:
            return call(self.value)
        except (Exception, SystemExit) as error:
            raise located_error(self.path, error, f"{name or self.keys[-1]} raised ") from error

    def _line(self, text: str | None) -> int | None:
        """The nearest to the entry, and to a `text` in it."""
        statement = next((each for each in ast.parse(self.source.text).body if _defines(each, self.keys[0])), None)
        if statement is None:
            return None
        node: ast.AST = statement
        line = statement.lineno
        for key in self.keys[1:]:
            line, node = next(((at, value) for written, at, value in _items(node) if written == key), (line, node))
        texts = (each for each in ast.walk(node) if isinstance(each, ast.Constant))
        return next((each.lineno for each in texts if text is not None and each.value == text), line)


def _defines(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name == name
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return any((alias.asname or alias.name) == name for alias in statement.names)
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return any(each.id == name and isinstance(each.ctx, ast.Store) for each in names)


def _items(node: ast.AST) -> Iterator[tuple[object, int, ast.expr]]:
    """The key, line and value of each entry of each dictionary in the node, the outermost first."""
    for each in ast.walk(node):
        if isinstance(each, ast.Dict):
            pairs = zip(each.keys, each.values, strict=True)
            yield from ((key.value, key.lineno, value) for key, value in pairs if isinstance(key, ast.Constant))
        elif isinstance(each, ast.Call):  # as in dict(source="kernel.cu")
            yield from ((keyword.arg, keyword.lineno, keyword.value) for keyword in each.keywords)
