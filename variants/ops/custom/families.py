"""Checks the FAMILIES dictionary of an op file, and turns each entry into a Family."""

from collections.abc import Callable
from pathlib import Path

from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.family_entries import FamilyEntry
from tuner.variants.ops.custom.op_file import NAME, OpFile
from tuner.variants.ops.custom.plain_family import CUDA_SUFFIXES, LAUNCH_KEYS, plain_family
from tuner.variants.ops.custom.triton_family import triton_family
from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def family_in(file: OpFile, name: str, precision: Precision, folder: Path | None) -> Family:
    if not NAME.fullmatch(name) or name == "library":
        raise file.error_about("FAMILIES", "needs a lower-case name other than library, which is the reference's", name)
    example = '{"function": f, "parameters": {"tile": (32, 64)}}'
    keys = file.checked_mapping("FAMILIES", file.families[name], example, name)
    entry = FamilyEntry(file, Declarations(file), precision, folder, name, keys)
    return _reader_for(entry)(entry)


def _template_family(entry: FamilyEntry) -> Family:
    parameters, template = entry.parameters(), entry.path("template")
    fields = entry.fields("type", "Kernel<{tile}>", parameters)
    if unused := [name for name in parameters if name not in fields]:
        raise entry.error(f"has no {{{unused[0]}}}, so that parameter would change nothing", "type")
    platform = "cuda" if template.suffix in CUDA_SUFFIXES else "cpu"
    return entry.family(parameters, platform, template=template, instantiation=entry.given["type"])


def _function_family(entry: FamilyEntry) -> Family:
    entry.check_function(parameters := entry.parameters())
    return entry.family(parameters)


# Each kind of family: how it is read, the keys that it needs, and its other keys. Its first key tells it from the rest.
_KINDS: tuple[tuple[Callable[[FamilyEntry], Family], tuple[str, ...], tuple[str, ...]], ...] = (
    (plain_family, ("source", "entry", "arguments"), ("parameters", "constraints", "flags", *LAUNCH_KEYS)),
    (triton_family, ("autotuned", "function"), ("device", "constraints")),
    (_template_family, ("template", "type"), ("device", "parameters", "constraints")),
    (_function_family, ("function",), ("device", "parameters", "constraints")),
)


def _reader_for(entry: FamilyEntry) -> Callable[[FamilyEntry], Family]:
    given = entry.given
    entry.check_known(given, [key for _, needed, optional in _KINDS for key in needed + optional], "key")
    for reader, needed, optional in _KINDS:
        if needed[0] in given:
            if missing := [key for key in needed if key not in given]:
                raise entry.error(f"has {needed[0]!r}, so it needs {missing[0]!r} too")
            if foreign := [key for key in given if key not in needed + optional]:
                raise entry.error(f"does not go with {needed[0]!r}", foreign[0])
            return reader
    raise entry.error("needs either a template and its type, a source with its entry, or a function")
