"""One entry of an op file's FAMILIES, and the keys that several kinds of family share."""

import inspect
import math
import re
import string
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.variants.errors import InputError
from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.spec.family import Constraint, Family, Params, Value
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

MOST_VARIANTS = 100_000  # in one family
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")  # values go into ids and generated source
Parameters = dict[str, tuple[Value, ...]]


@dataclass(frozen=True)
class FamilyEntry:
    file: OpFile
    declared: Declarations
    precision: Precision
    folder: Path | None  # None where the C++ files are neither needed nor present
    name: str
    given: Mapping[str, Any]

    def error(self, message: str, *keys: object) -> InputError:
        return self.file.error_about("FAMILIES", message, self.name, *keys)

    def check_known(self, entries: Iterable[str], known: Iterable[str], what: str, *keys: object) -> None:
        self.file.check_known("FAMILIES", entries, known, what, self.name, *keys)

    def mapping(self, key: str, example: str) -> Mapping[str, Any]:
        return self.file.checked_mapping("FAMILIES", self.given.get(key, {}), example, self.name, key)

    def parameters(self) -> Parameters:
        parameters, taken = {}, ("family", "target", "dtype")
        for name, values in self.mapping("parameters", '{"tile": (32, 64)}').items():
            keys = ("parameters", name)
            if not _WORD.fullmatch(name) or name in (*self.file.axes, *taken):
                raise self.error(f"needs a name that is one word, and not an axis or one of {', '.join(taken)}", *keys)
            if not isinstance(values, tuple | list | range) or not 1 <= len(values) <= 1000:
                raise self.error("must be a tuple of 1 to 1,000 values, such as (32, 64) or (32,)", *keys)
            if wrong := [value for value in values if not _is_value(value)]:
                raise self.error(f"has {wrong[0]!r}, which is neither a whole number nor one word", *keys)
            parameters[name] = tuple(dict.fromkeys(value if isinstance(value, str) else int(value) for value in values))
        if (count := math.prod(map(len, parameters.values()))) > MOST_VARIANTS:
            raise self.error(f"has {count:,} variants, over the limit of {MOST_VARIANTS:,}")
        return parameters

    def path(self, key: str) -> Path:
        path = (self.folder or Path()) / str(self.given[key])
        if self.folder and not path.is_file():
            raise self.error(f"names {path}, which is not a file", key)
        return path

    def fields(self, key: str, example: str, parameters: Parameters) -> list[str]:
        """The {fields} of a C++ name. Each is a parameter, or T for the C++ type of the op's dtype."""
        try:
            fields = [field for _, field, _, _ in string.Formatter().parse(self.given[key]) if field is not None]
        except (TypeError, ValueError) as error:
            raise self.error(f'must be text such as "{example}": {error}', key) from None
        self.check_known(fields, (*parameters, "T"), "parameter", key)
        return fields

    def check_function(self, parameters: Iterable[str]) -> None:
        inputs = len(self.declared.form.names)
        self.file.checked_function("FAMILIES", self.given["function"], inputs, parameters, self.name, "function")

    def family(
        self, parameters: Parameters, platform: Any = None, limits: Iterable[Constraint] = (), **fields: Any
    ) -> Family:
        """`platform` is the default for "device". `limits` are the constraints that every family of its kind has."""
        if (platform := self.given.get("device") or platform) not in ("cpu", "cuda", None):
            raise self.error(f'must be "cpu" or "cuda", not {platform!r}', "device")
        rules = self.mapping("constraints", '{"why not": lambda n: n > 8}')
        constraints = (
            Constraint("a tensor is empty", lambda params, shape, _: not self.declared.first_empty(shape)),
            *(self._constraint(reason, rule, parameters) for reason, rule in rules.items()),
            *limits,
        )
        fields |= {"precision": self.precision, "archived": self.file.source.members, "folder": self.folder}
        return Family(self.file.name, self.name, parameters, platform, constraints=constraints, **fields)

    def formula(self, what: str, function: Any, names: Iterable[str], *keys: object) -> Callable[..., Any]:
        """Wraps a function of the file that takes any of `names`, the axes and the dtype. The wrapper takes all."""
        if not inspect.isfunction(function):
            raise self.error(f"must be a function, not {function!r}", *keys)
        wanted = list(inspect.signature(function).parameters)
        self.check_known(wanted, (*names, *self.file.axes, "dtype"), "argument", *keys)

        def call(**known: object) -> Any:
            known["dtype"] = self.precision.name
            arguments = {name: known[name] for name in wanted}
            return self.file.run_user_code(what, lambda: function(**arguments))

        return call

    def _constraint(self, reason: str, rule: object, parameters: Parameters) -> Constraint:
        formula = self.formula("a constraint", rule, (*parameters, "target"), "constraints", reason)

        def holds(params: Params, shape: Shape, target: Target) -> bool:
            return bool(formula(**params, **shape, target=target.name))

        return Constraint(reason, holds)


def _is_value(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 1 << 62
    return isinstance(value, str) and bool(_WORD.fullmatch(value))
