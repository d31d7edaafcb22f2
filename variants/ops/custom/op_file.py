"""Reads the declarations of an op file, and says what is wrong with them."""

import ast
import difflib
import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tuner.variants.errors import InputError, choose
from tuner.variants.load.op_module import located_error, run_text
from tuner.variants.spec.precision import FLOAT32

INTERFACE = 1
PRECISION = FLOAT32  # every tensor of an op file with interface 1 has this precision
LARGEST_FILE = 1 << 20  # bytes
NAME = re.compile(r"[a-z_][a-z0-9_]{0,39}")
_REQUIRED = ("INTERFACE", "NAME", "AXES", "INPUTS", "OUTPUTS", "TOLERANCE", "reference", "FAMILIES")
_TAKEN_AXES = ("op", "device", "dtype", "target")  # these are keyword arguments of `select` and `list_variants`
Dimensions = tuple[str | int, ...]


@dataclass(frozen=True)
class OpFile:
    text: str
    path: str  # for messages
    names: Mapping[str, Any]

    def error_about(self, name: str, message: str, *keys: object) -> InputError:
        """Makes an error about a top-level name, or about its entry `name[key]...`, with the nearest line number."""
        lines = self.text.splitlines()
        line = next((at for at, text in enumerate(lines) if re.match(rf"(def\s+)?{name}\b", text)), None)
        for key in keys if line is not None else ():
            quoted = re.compile(f"""["']{re.escape(str(key))}["']""")
            line = next((at for at in range(line or 0, len(lines)) if quoted.search(lines[at])), line)
        where = self.path + ("" if line is None else f", line {line + 1}")
        return InputError(f"{where}: {name}{''.join(f'[{key!r}]' for key in keys)} {message}")

    def run_user_code(self, name: str, call: Callable[[], Any]) -> Any:
        """Runs a function of the op file, and reports any exception from it with its line in the file."""
        try:
            return call()
        except (Exception, SystemExit) as error:
            raise located_error(self.text, self.path, error, f"{name} raised ") from error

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
                raise self.error_about(name, f"has an {error}", *keys) from None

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

    def tensors(self, name: str) -> dict[str, Dimensions]:
        """Returns the dimensions of each tensor in INPUTS or OUTPUTS, whichever `name` is."""
        declared = self.checked_mapping(name, self.names[name], '{"x": ("m", "n")}')
        if not declared:
            raise self.error_about(name, "is empty")
        for tensor, dimensions in declared.items():
            if not isinstance(dimensions, tuple | list):
                raise self.error_about(name, 'must be a tuple of axes and sizes, such as ("m", 3) or ("n",)', tensor)
            sizes = [each for each in dimensions if type(each) is int and each > 0]
            self.check_known(name, (str(each) for each in dimensions if each not in sizes), self.axes, "axis", tensor)
        return {tensor: tuple(dimensions) for tensor, dimensions in declared.items()}

    @functools.cached_property
    def tolerance(self) -> tuple[float, float]:
        """Returns rtol and atol."""
        given = self.checked_mapping("TOLERANCE", self.names["TOLERANCE"], '{"rtol": 1e-5, "atol": 1e-5}')
        self.check_known("TOLERANCE", given, ("rtol", "atol"), "key")
        for key, value in given.items():
            if type(value) not in (int, float) or not 0 <= value < float("inf"):
                raise self.error_about("TOLERANCE", f"must be a finite number from 0 up, not {value!r}", key)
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
        kept = [node for node in ast.parse(self.text).body if not re.match(r"FAMILIES\b", ast.unparse(node))]
        return hashlib.sha256("".join(map(ast.dump, kept)).encode()).hexdigest()


@functools.lru_cache(maxsize=64)
def run_file(text: str, path: str) -> OpFile:
    file = OpFile(text, path, run_text(text, path))
    if (version := file.names.get("INTERFACE", INTERFACE)) != INTERFACE or type(version) is not int:
        raise file.error_about("INTERFACE", f"is {version!r}, and this package reads {INTERFACE}")
    for name in _REQUIRED:
        if name not in file.names:
            by_upper_case = {each.upper(): each for each in file.names if each not in _REQUIRED}
            close = difflib.get_close_matches(name.upper(), by_upper_case, n=1, cutoff=0.75)
            hint = ""
            if close:
                hint = f": is {by_upper_case[close[0]]} a misspelling of it?"
            elif name == "INTERFACE":
                hint = f": add INTERFACE = {INTERFACE}"
            raise InputError(f"{path}: it does not define {name}{hint}")
    return file
