"""One entry of an op file's FAMILIES, and the keys that several kinds of family share."""

import functools
import inspect
import math
import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.variants.load.autotuned import autotuner_of, params_of
from tuner.variants.ops.custom.entries import Entry
from tuner.variants.ops.custom.signature import CustomSignature
from tuner.variants.spec.family import Constraint, Family, Params, Value
from tuner.variants.spec.shape import Shape

MOST_VARIANTS = 100_000  # in one family
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")  # values go into ids and generated source


@dataclass(frozen=True, eq=False, kw_only=True)
class FamilyEntry(Entry):
    declared: CustomSignature
    folder: Path | None  # None where the C++ files are neither needed nor present

    @functools.cached_property
    def parameters(self) -> dict[str, tuple[Value, ...]]:
        """Those of an autotuned Triton kernel are the settings in its configs."""
        if "autotuned" in self.value:
            points = params_of(autotuner_of(self.value["autotuned"]).configs)
            return {name: tuple(dict.fromkeys(point[name] for point in points)) for name in points[0]}
        parameters, taken = {}, ("family", "target", "dtype")
        for name, entry in self.get("parameters", {}).entries('{"tile": (32, 64)}').items():
            if not _WORD.fullmatch(name) or name in (*self.declared.axes, *taken):
                raise entry.error(f"needs a name that is one word, and not an axis or one of {', '.join(taken)}")
            values = entry.sequence("1 to 1,000 values, such as (32, 64) or (32,)", range(1, 1001))
            if wrong := [value for value in values if not _is_value(value)]:
                raise entry.error(f"has {wrong[0]!r}, which is neither a whole number nor one word")
            parameters[name] = tuple(dict.fromkeys(value if isinstance(value, str) else int(value) for value in values))
        if (count := math.prod(map(len, parameters.values()))) > MOST_VARIANTS:
            raise self.error(f"has {count:,} variants, over the limit of {MOST_VARIANTS:,}")
        return parameters

    def file(self, key: str) -> Path:
        path = (self.folder or Path()) / str(self.value[key])
        if self.folder and not path.is_file():
            raise self[key].error(f"names {path}, which is not a file")
        return path

    def fields(self, key: str, example: str) -> list[str]:
        """The {fields} of a C++ name. Each is a parameter, or T for the C++ type of the op's dtype."""
        try:
            fields = [field for _, field, _, _ in string.Formatter().parse(self.value[key]) if field is not None]
        except (TypeError, ValueError) as error:
            raise self[key].error(f'must be text such as "{example}": {error}') from None
        self[key].check_known("parameter", fields, (*self.parameters, "T"))
        return fields

    def formula(self, entry: Entry, *names: str, title: str = "") -> Callable[..., Any]:
        """Wraps a function that takes any parameters, axes and `names`, and the dtype. The wrapper takes all."""
        if not inspect.isfunction(entry.value):
            raise entry.error(f"must be a function, not {entry.value!r}")
        wanted = list(inspect.signature(entry.value).parameters)
        entry.check_known("argument", wanted, (*self.parameters, *names, *self.declared.axes, "dtype"))

        def call(params: Params, shape: Shape, **others: object) -> Any:
            known = {**params, **shape, **others, "dtype": self.declared.precision.name}
            return entry.run(lambda function: function(**{name: known[name] for name in wanted}), title)

        return call

    def family(self, platform: Any = None, limits: Iterable[Constraint] = (), **fields: Any) -> Family:
        """`platform` is the default for "device". `limits` are the constraints that every family of its kind has."""
        if (platform := self.value.get("device") or platform) not in ("cpu", "cuda", None):
            raise self["device"].error(f'must be "cpu" or "cuda", not {platform!r}')
        rules = self.get("constraints", {}).entries('{"why not": lambda n: n > 8}')
        has_elements = Constraint("a tensor is empty", lambda params, shape, _: not self.declared.first_empty(shape))
        fields["constraints"] = (has_elements, *map(self._constraint, rules.values()), *limits)
        fields |= {"precision": self.declared.precision, "archived": self.source.members, "folder": self.folder}
        return Family(self.declared.file.name, self.keys[-1], self.parameters, platform, **fields)

    def _constraint(self, rule: Entry) -> Constraint:
        holds = self.formula(rule, "target", title="a constraint")
        return Constraint(rule.keys[-1], lambda params, shape, target: bool(holds(params, shape, target=target.name)))


def _is_value(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 1 << 62
    return isinstance(value, str) and bool(_WORD.fullmatch(value))
