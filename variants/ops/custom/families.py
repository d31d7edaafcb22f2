"""Checks the FAMILIES dictionary of an op file, and turns each entry into a Family."""

from collections.abc import Callable
from pathlib import Path

from tuner.variants.ops.custom.family_entries import FamilyEntry
from tuner.variants.ops.custom.op_file import NAME
from tuner.variants.ops.custom.plain_family import CUDA_SUFFIXES, PLAIN_KEYS, plain_family
from tuner.variants.ops.custom.signature import CustomSignature
from tuner.variants.ops.custom.triton_family import triton_family
from tuner.variants.spec.family import Family


def _template_family(entry: FamilyEntry) -> Family:
    template, fields = entry.file("template"), entry.fields("type", "Kernel<{tile}>")
    if unused := [name for name in entry.parameters if name not in fields]:
        raise entry["type"].error(f"has no {{{unused[0]}}}, so that parameter would change nothing")
    platform = "cuda" if template.suffix in CUDA_SUFFIXES else "cpu"
    return entry.family(platform, template=template, instantiation=entry.value["type"])


def _function_family(entry: FamilyEntry) -> Family:
    entry["function"].check_function(len(entry.declared.form.names), entry.parameters)
    return entry.family()


# Each kind of family: how it is read, the keys that it needs, and its other keys. Its first key tells it from the rest.
_KINDS: tuple[tuple[Callable[[FamilyEntry], Family], tuple[str, ...], tuple[str, ...]], ...] = (
    (plain_family, ("source", "entry"), PLAIN_KEYS),
    (plain_family, ("text", "entry"), PLAIN_KEYS),
    (triton_family, ("autotuned", "function"), ("device", "constraints")),
    (_template_family, ("template", "type"), ("device", "parameters", "constraints")),
    (_function_family, ("function",), ("device", "parameters", "constraints")),
)


def family_in(declared: CustomSignature, name: str, folder: Path | None) -> Family:
    entry = FamilyEntry(**vars(declared.file.families[name]), declared=declared, folder=folder)
    if not NAME.fullmatch(name) or name == "library":
        raise entry.error("needs a lower-case name other than library, which is the reference's")
    given = entry.entries('{"function": f, "parameters": {"tile": (32, 64)}}')
    entry.check_known("key", given, [key for _, needed, optional in _KINDS for key in needed + optional])
    for reader, needed, optional in _KINDS:
        if needed[0] in given:
            if missing := [key for key in needed if key not in given]:
                raise entry.error(f"has {needed[0]!r}, so it needs {missing[0]!r} too")
            if foreign := [key for key in given if key not in needed + optional]:
                raise entry[foreign[0]].error(f"does not go with {needed[0]!r}")
            return reader(entry)
    raise entry.error("needs either a template and its type, a source or text with its entry, or a function")
