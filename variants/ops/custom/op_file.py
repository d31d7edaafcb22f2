"""Reads the declarations of an op file, and says what is wrong with them."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.variants.errors import InputError, OpFileWarning, choose
from tuner.variants.load.op_module import OpSource, located_error, run_source
from tuner.variants.ops.custom import interface_1
from tuner.variants.ops.custom.definition import digest_of
from tuner.variants.ops.custom.imports import imported_packages
from tuner.variants.ops.custom.lines import line_of
from tuner.variants.ops.custom.sizes import Size
from tuner.variants.spec.precision import ALL_PRECISIONS, Precision, dtype_name

INTERFACE = 2
NAME = re.compile(r"[a-z_][a-z0-9_]{0,39}")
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
        line = line_of(self.source.text, name, keys, at)
        where = self.path + ("" if line is None else f", line {line}")
        return InputError(f"{where}: {name}{''.join(f'[{key!r}]' for key in keys)} {message}")

    def warn_about(self, name: str, message: str, *keys: object) -> None:
        warnings.warn(str(self.error_about(name, message, *keys)), OpFileWarning, stacklevel=1)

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

    @property
    def families(self) -> Mapping[str, Any]:
        return self.checked_mapping("FAMILIES", self.names["FAMILIES"], '{"tiled": {"template": …}}')

    def _optional_tuple(self, name: str, example: str, default: tuple[str, ...]) -> Sequence[Any]:
        given = self.names.get(name, default)
        if not isinstance(given, tuple | list):
            raise self.error_about(name, f"must be a tuple, such as {example}")
        return given

    def size(self, name: str, written: object, *keys: object) -> Size:
        try:
            return Size(written, self.axes)
        except InputError as error:
            raise self.error_about(name, f"has an {error}", *keys) from None

    def tolerance(self, precision: Precision) -> tuple[float, float] | None:
        """Returns rtol and atol, or None if the tolerance is automatic in this dtype."""
        given, example = self.names.get("TOLERANCE"), '{"rtol": 1e-5, "atol": 1e-5}'
        keys: tuple[str, ...] = ()
        if isinstance(given, Mapping) and any(isinstance(x, Mapping) for x in given.values()):
            by_dtype = {dtype_name(key): value for key, value in given.items()}
            self.check_known("TOLERANCE", by_dtype, [each.name for each in self.precisions], "dtype")
            given, keys = by_dtype.get(precision.name), (precision.name,)
        if given is None:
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
    def packages(self) -> frozenset[str]:
        return imported_packages(self.source, self.names)

    @functools.cached_property
    def definition_digest(self) -> str:
        return digest_of(self.source)


@functools.lru_cache(maxsize=64)
def run_file(source: OpSource, path: str) -> OpFile:
    file = OpFile(source, path, names := run_source(source, path))
    if interface_1.is_used_by(names):
        return OpFile(source, path, interface_1.translated(names))
    if type(version := names.get("INTERFACE", INTERFACE)) is not int or version != INTERFACE:
        raise file.error_about("INTERFACE", f"is {version!r}, and this package reads {INTERFACE}")
    return file
