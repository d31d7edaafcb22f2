"""Reads the declarations of an op file, and says what is wrong with them."""

import ast
import difflib
import functools
import hashlib
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.variants.errors import InputError, OpFileWarning, choose
from tuner.variants.load.op_module import OpSource, located_error, run_source
from tuner.variants.ops.custom.definition import defining_statements
from tuner.variants.ops.custom.lines import line_of
from tuner.variants.ops.custom.local_modules import tree_of
from tuner.variants.ops.custom.sizes import Size
from tuner.variants.spec.precision import ALL_PRECISIONS, Precision, dtype_name

INTERFACES = (1, 2)
NAME = re.compile(r"[a-z_][a-z0-9_]{0,39}")
_REQUIRED = ("INTERFACE", "NAME", "AXES", "INPUTS", "OUTPUTS", "reference", "FAMILIES")
_OPTIONAL = ("DTYPES", "VARYING", "TOLERANCE", "example", "flops")
_TAKEN_AXES = ("op", "device", "dtype", "target")  # these are keyword arguments of `select` and `list_variants`


@dataclass(frozen=True, eq=False)
class OpFile:
    source: OpSource
    path: str  # for messages
    names: Mapping[str, Any]

    def error_about(self, name: str, message: str, *keys: object, at: str | None = None) -> InputError:
        """Makes an error about a top-level name, or about its entry `name[key]...`, with the nearest line number.

        If the entry holds the text `at` in quotes, the line is that text's.
        """
        line = line_of(tree_of(self.source.text), name, keys, at)
        where = self.path + ("" if line is None else f", line {line}")
        return InputError(f"{where}: {name}{''.join(f'[{key!r}]' for key in keys)} {message}")

    def warn_about(self, name: str, message: str, *keys: object) -> None:
        warnings.warn(str(self.error_about(name, message, *keys)), OpFileWarning, stacklevel=1)

    def require_interface_2(self, name: str, what: str, *keys: object) -> None:
        if self.interface < 2:
            raise self.error_about(name, f"{what}, which needs INTERFACE = 2", *keys)

    def run_user_code(self, name: str, call: Callable[[], Any]) -> Any:
        """Runs a function of the op file, and reports any exception from it with its line in the file."""
        try:
            return call()
        except (Exception, SystemExit) as error:
            raise located_error(self.source, self.path, error, f"{name} raised ") from error

    def checked_mapping(self, name: str, value: object, example: str, *keys: object) -> Mapping[str, Any]:
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise self.error_about(name, f"must be a dictionary such as {example}", *keys)
        return value

    def check_known(self, name: str, entries: Iterable[str], known: Iterable[str], what: str, *keys: object) -> None:
        """Raises an error for the first of `entries` that is not in `known`."""
        for entry in entries:
            try:
                choose(what, entry, dict.fromkeys(known))
            except InputError as error:
                raise self.error_about(name, f"has an {error}", *keys, at=entry) from None

    @property
    def interface(self) -> int:
        return int(self.names["INTERFACE"])

    @functools.cached_property
    def name(self) -> str:
        name = self.names["NAME"]
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise self.error_about("NAME", f"must be up to 40 lower-case letters, digits and underscores, not {name!r}")
        return name

    @functools.cached_property
    def axes(self) -> tuple[str, ...]:
        axes = self.names["AXES"]
        if not isinstance(axes, tuple | list) or not 1 <= len(axes) <= 8:
            raise self.error_about("AXES", 'must be a tuple of one to eight names, such as ("m", "n") or ("n",)')
        for axis in axes:
            if not isinstance(axis, str) or not NAME.fullmatch(axis) or axis in _TAKEN_AXES or axes.count(axis) > 1:
                raise self.error_about(
                    "AXES", f"needs distinct lower-case names other than {', '.join(_TAKEN_AXES)}: {axis!r}"
                )
        return tuple(axes)

    @functools.cached_property
    def precisions(self) -> tuple[Precision, ...]:
        """The op's dtypes, the default first."""
        known = {precision.name: precision for precision in ALL_PRECISIONS}
        names = [dtype_name(each) for each in self._optional_tuple("DTYPES", '("bfloat16",)', ("float32",))]
        if not names:
            raise self.error_about("DTYPES", "is empty")
        self.check_known("DTYPES", names, known, "dtype")
        return tuple(known[name] for name in dict.fromkeys(names))

    @functools.cached_property
    def varying(self) -> tuple[str, ...]:
        """The axes on which a row may serve a range."""
        axes = tuple(dict.fromkeys(map(str, self._optional_tuple("VARYING", '("rows",)', ()))))
        self.check_known("VARYING", axes, self.axes, "axis")
        return axes

    def _optional_tuple(self, name: str, example: str, default: tuple[str, ...]) -> Sequence[Any]:
        """A file of interface 1 may use the name for something else."""
        given = self.names.get(name, default) if self.interface > 1 else default
        if not isinstance(given, tuple | list):
            raise self.error_about(name, f"must be a tuple, such as {example}")
        return given

    def size(self, name: str, written: object, *keys: object) -> Size:
        try:
            return Size.parse(written, self.axes)
        except InputError as error:
            raise self.error_about(name, f"has an {error}", *keys) from None

    def tolerance(self, precision: Precision) -> tuple[float, float] | None:
        """Returns rtol and atol, or None if the tolerance is automatic in this dtype."""
        given, example = self.names.get("TOLERANCE"), '{"rtol": 1e-5, "atol": 1e-5}'
        keys: tuple[str, ...] = ()
        if self.interface > 1 and isinstance(given, Mapping) and any(isinstance(x, Mapping) for x in given.values()):
            by_dtype = {dtype_name(key): value for key, value in given.items()}
            self.check_known("TOLERANCE", by_dtype, [each.name for each in self.precisions], "dtype")
            given, keys = by_dtype.get(precision.name), (precision.name,)
        if self.interface > 1 and given is None:
            return None
        given = self.checked_mapping("TOLERANCE", given, example, *keys)
        self.check_known("TOLERANCE", given, ("rtol", "atol"), "key", *keys)
        for key, value in given.items():
            if type(value) not in (int, float) or not 0 <= value < float("inf"):
                raise self.error_about("TOLERANCE", f"must be a finite number from 0 up, not {value!r}", *keys, key)
        return given.get("rtol", 0), given.get("atol", 0)

    def checked_function(self, name: str, value: Any, positional: int, keywords: Iterable[str], *keys: object) -> Any:
        """Returns `value` if it can be called with this many positional arguments and these keywords."""
        if not callable(value):
            raise self.error_about(name, f"must be a function, not {value!r}", *keys)
        try:
            inspect.signature(value).bind(*[None] * positional, **dict.fromkeys(keywords))
        except TypeError as error:
            given = [f"{key}=" for key in keywords]
            if positional:
                given.insert(0, f"{positional} inputs")
            raise self.error_about(name, f"is called with {', '.join(given)}: {error}", *keys) from None
        except ValueError:
            pass  # torch's own functions have no signature
        return value

    def function_of_axes(self, name: str) -> Any:
        """Returns an optional function of the file that takes a size for each axis, or None if it is not defined."""
        return self.names.get(name) and self.checked_function(name, self.names[name], 0, self.axes)

    @functools.cached_property
    def definition_digest(self) -> str:
        """A digest that is equal for files that differ only in comments, layout and FAMILIES."""
        return hashlib.sha256("".join(map(ast.dump, defining_statements(self.source))).encode()).hexdigest()


@functools.lru_cache(maxsize=64)
def run_file(source: OpSource, path: str) -> OpFile:
    file = OpFile(source, path, run_source(source, path))
    version = file.names.get("INTERFACE", INTERFACES[-1])
    if type(version) is not int or version not in INTERFACES:
        raise file.error_about("INTERFACE", f"is {version!r}, and this package reads 1 and 2")
    for name in _REQUIRED if version > 1 else (*_REQUIRED, "TOLERANCE"):
        if name not in file.names:
            hint = f": add INTERFACE = {INTERFACES[-1]}" if name == "INTERFACE" else ""
            if close := _misspelling_of(name, file.names):
                hint = f": is {close} a misspelling of it?"
            raise InputError(f"{path}: it does not define {name}{hint}")
    if version > 1:
        _refuse_misspelt_options(file)
    return file


def _refuse_misspelt_options(file: OpFile) -> None:
    """A misspelt optional name would silently do nothing. A name that the file itself uses is not taken for one."""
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
