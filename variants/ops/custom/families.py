"""Checks the FAMILIES dictionary of an op file, and turns each entry into a Family."""

import inspect
import math
import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.variants.load import archive
from tuner.variants.ops.custom.op_file import NAME, OpFile
from tuner.variants.spec.family import Constraint, Family, Params, Value
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Platform, Target

MOST_VARIANTS = 100_000  # in one family
_KEYS = ("template", "type", "function", "device", "parameters", "constraints")
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")  # values go into ids and generated source


def families_of(file: OpFile, folder: Path) -> tuple[Family, ...]:
    declared = file.checked_mapping("FAMILIES", file.names["FAMILIES"], '{"tiled": {"template": …}}')
    if not declared:
        raise file.error_about("FAMILIES", "is empty")
    return tuple(_family(file, folder, name, entries) for name, entries in declared.items())


def _family(file: OpFile, folder: Path, name: str, given: object) -> Family:
    if not NAME.fullmatch(name) or name == "library":
        raise file.error_about("FAMILIES", "needs a lower-case name other than library, which is the reference's", name)
    entries = file.checked_mapping("FAMILIES", given, '{"function": f, "parameters": {"tile": (32, 64)}}', name)
    file.check_known("FAMILIES", entries, _KEYS, "key", name)
    if ("template" in entries) == ("function" in entries) or ("type" in entries) != ("template" in entries):
        raise file.error_about("FAMILIES", "needs either a template and its type, or a function", name)
    parameters = _parameters(file, name, entries.get("parameters", {}))
    template = _template(file, folder, name, entries, parameters) if "template" in entries else None
    if template is None:
        file.checked_function(
            "FAMILIES", entries["function"], len(file.tensors("INPUTS")), parameters, name, "function"
        )

    default_device = None
    if template is not None:
        default_device = "cuda" if template.suffix in (".cu", ".cuh") else "cpu"
    platforms: dict[object, Platform | None] = {"cpu": "cpu", "cuda": "cuda", None: None}
    if (device := entries.get("device") or default_device) not in tuple(platforms):
        raise file.error_about("FAMILIES", f'must be "cpu" or "cuda", not {device!r}', name, "device")
    rules = file.checked_mapping(
        "FAMILIES", entries.get("constraints", {}), '{"why not": lambda n: n > 8}', name, "constraints"
    )
    return Family(
        op=file.name,
        name=name,
        parameters=parameters,
        platform=platforms[device],
        template=template,
        instantiation=entries.get("type", ""),
        archived={archive.OP_FILE: file.text},
        constraints=tuple(_constraint(file, name, reason, rule, parameters) for reason, rule in rules.items()),
    )


def _parameters(file: OpFile, family: str, given: object) -> dict[str, tuple[Value, ...]]:
    parameters = {}
    for name, values in file.checked_mapping("FAMILIES", given, '{"tile": (32, 64)}', family, "parameters").items():
        keys = (family, "parameters", name)
        if not _WORD.fullmatch(name) or name in (*file.axes, "family", "target"):
            raise file.error_about(
                "FAMILIES", "needs a name that is one word, and not an axis, family or target", *keys
            )
        if not isinstance(values, tuple | list | range) or not 1 <= len(values) <= 1000:
            raise file.error_about("FAMILIES", "must be a tuple of 1 to 1,000 values, such as (32, 64) or (32,)", *keys)
        for value in values:
            if not (isinstance(value, int) and abs(value) < 1 << 62) and not (
                isinstance(value, str) and _WORD.fullmatch(value)
            ):
                raise file.error_about(
                    "FAMILIES", f"has {value!r}, which is neither a whole number nor one word", *keys
                )
        parameters[name] = tuple(dict.fromkeys(value if isinstance(value, str) else int(value) for value in values))
    if (count := math.prod(map(len, parameters.values()))) > MOST_VARIANTS:
        raise file.error_about("FAMILIES", f"has {count:,} variants, over the limit of {MOST_VARIANTS:,}", family)
    return parameters


def _template(
    file: OpFile, folder: Path, family: str, entries: Mapping[str, Any], parameters: Mapping[str, object]
) -> Path:
    template, text = folder / str(entries["template"]), entries["type"]
    if not template.is_file():
        raise file.error_about("FAMILIES", f"names {template}, which is not a file", family, "template")
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(text) if field is not None]
    except (TypeError, ValueError) as error:
        raise file.error_about(
            "FAMILIES", f'must be text such as "Kernel<{{tile}}>": {error}', family, "type"
        ) from None
    file.check_known("FAMILIES", fields, parameters, "parameter", family, "type")
    if unused := [name for name in parameters if name not in fields]:
        raise file.error_about(
            "FAMILIES", f"has no {{{unused[0]}}}, so that parameter would change nothing", family, "type"
        )
    return template


def _constraint(file: OpFile, family: str, reason: str, rule: Any, parameters: Mapping[str, object]) -> Constraint:
    """`rule` is called with the arguments that it names, each of which is a parameter, an axis or `target`."""
    if not inspect.isfunction(rule):
        raise file.error_about("FAMILIES", f"must be a function, not {rule!r}", family, "constraints", reason)
    wanted = list(inspect.signature(rule).parameters)
    file.check_known("FAMILIES", wanted, (*parameters, *file.axes, "target"), "argument", family, "constraints", reason)

    def holds(params: Params, shape: Shape, target: Target) -> bool:
        known = {**params, **shape, "target": target.name}
        return bool(file.run_user_code("a constraint", lambda: rule(**{name: known[name] for name in wanted})))

    return Constraint(reason, holds)
