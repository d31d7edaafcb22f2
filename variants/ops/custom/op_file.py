"""The top-level names of an op file that hold for all its dtypes."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

from tuner.variants.load.op_module import OpSource, run_source
from tuner.variants.ops.custom.entries import Entry
from tuner.variants.ops.custom.replaces import default_reference
from tuner.variants.ops.custom.source import digest_of, imported_packages
from tuner.variants.spec.precision import ALL_PRECISIONS, Precision, dtype_name
from tuner.variants.spec.signature import as_tuple

INTERFACE = 2
NAME = re.compile(r"[a-z_][a-z0-9_]{0,39}")
_AXIS = re.compile(NAME.pattern, re.IGNORECASE | re.ASCII)
_TAKEN_AXES = ("op", "device", "dtype", "target")  # these are keyword arguments of `select` and `list_variants`


class OpFile(Entry):
    """Its value is the dictionary of those names."""

    @property
    def is_interface_1(self) -> bool:
        """Such a file cannot be tuned, but published rows hold such files, and those rows serve."""
        return bool(self["INTERFACE"].value == 1)

    @functools.cached_property
    def name(self) -> str:
        name = self["NAME"].value
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise self["NAME"].error(f"must be up to 40 lower-case letters, digits and underscores, not {name!r}")
        return name

    @functools.cached_property
    def axes(self) -> tuple[str, ...]:
        axes = (entry := self["AXES"]).sequence('one to eight names, such as ("m", "n") or ("n",)', range(1, 9))
        taken = set(_TAKEN_AXES)  # in lower case, because shapes may be typed in either
        for axis in axes:
            if not isinstance(axis, str) or not _AXIS.fullmatch(axis) or axis.lower() in taken:
                rule = f"distinct names of one word, whatever their case, other than {', '.join(_TAKEN_AXES)}"
                raise entry.error(f"needs {rule}: {axis!r}")
            taken.add(axis.lower())
        return tuple(axes)

    @functools.cached_property
    def precisions(self) -> tuple[Precision, ...]:
        """The op's dtypes, the default first."""
        entry, known = self.get("DTYPES", ("float32",)), {precision.name: precision for precision in ALL_PRECISIONS}
        if not (names := dict.fromkeys(map(dtype_name, entry.sequence('dtypes, such as ("bfloat16",)')))):
            raise entry.error("is empty")
        entry.check_known("dtype", names, known)
        return tuple(known[name] for name in names)

    @functools.cached_property
    def varying(self) -> tuple[str, ...]:
        """The axes on which a row may serve a range."""
        axes = tuple(map(str, self.get("VARYING", ()).sequence('axes, such as ("rows",)')))
        self["VARYING"].check_known("axis", axes, self.axes)
        return axes

    @property
    def families(self) -> dict[str, Entry]:
        return self["FAMILIES"].entries('{"tiled": {"template": …}}')

    def tolerance(self, precision: Precision) -> tuple[float, float] | None:
        """Returns rtol and atol, or None if the tolerance is automatic in this dtype."""
        entry = self["TOLERANCE"]
        if isinstance(entry.value, Mapping) and any(isinstance(x, Mapping) for x in entry.value.values()):
            keys = {dtype_name(key): key for key in entry.value}
            entry.check_known("dtype", keys, [each.name for each in self.precisions])
            entry = entry[keys.get(precision.name, precision.name)]
        if entry.value is None:
            return None
        entry.check_known("key", given := entry.entries('{"rtol": 1e-5, "atol": 1e-5}'), ("rtol", "atol"))
        for each in given.values():
            if type(each.value) not in (int, float) or not 0 <= each.value < math.inf:
                raise each.error(f"must be a finite number from 0 up, not {each.value!r}")
        return entry.value.get("rtol", 0), entry.value.get("atol", 0)

    @functools.cached_property
    def packages(self) -> frozenset[str]:
        return imported_packages(self.source, self.value)

    @functools.cached_property
    def definition_digest(self) -> str:
        return digest_of(self.source)


@functools.lru_cache(maxsize=64)
def run_file(source: OpSource, path: str) -> OpFile:
    file = OpFile(source, path, run_source(source, path))
    if type(version := file.get("INTERFACE", INTERFACE).value) is not int or version not in (1, INTERFACE):
        raise file["INTERFACE"].error(f"is {version!r}, and this package reads {INTERFACE}")
    if "REPLACES" in file.value and "reference" not in file.value:
        return OpFile(source, path, {**file.value, "reference": default_reference(file)})
    return OpFile(source, path, _from_interface_1(file.value)) if file.is_interface_1 else file


def _from_interface_1(names: Mapping[str, Any]) -> dict[str, Any]:
    """Its examples were cast, and DTYPES and VARYING were free for any use.

    Its FAMILIES are left out, because a row serves one shape, and so needs no constraints.
    """
    example = names.get("example")
    cast = example and (lambda **sizes: [x.float() for x in as_tuple(example(**sizes))])
    return {**names, "DTYPES": ("float32",), "VARYING": (), "FAMILIES": {}, "example": cast}
