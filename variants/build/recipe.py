"""Everything that decides a variant's binary except the compiler, as plain data.

A recipe carries the text of each file that it includes, so it builds on a worker that shares no
files with its sender. Its digest changes only when a file that the variant uses changes.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.variants.build import emulation
from tuner.variants.build.flags import own_flags, target_flags
from tuner.variants.build.includes import Files, own_sources, with_includes
from tuner.variants.build.parameters import clash_in
from tuner.variants.build.torch_sources import needs_extension_key, without_registrations
from tuner.variants.build.wrapper import wrapper
from tuner.variants.load import archive
from tuner.variants.load.torch_install import torch_version
from tuner.variants.spec.family import Family, Params, Variant, family_of
from tuner.variants.spec.targets import Target

TRANSLATION_UNIT = "variant.cpp"  # the generated file that the compiler is run on
_VARIANTS = Path(__file__).absolute().parents[1]
# Integers wrap on a GPU, nvcc only warns of narrowing, and a fault is traced to its line.
ORDINARY_FLAGS = ("-fwrapv", "-Wno-narrowing", "-g1")
# Code that the entry never reaches is dropped, so it may refer to a library or a file that is not linked.
_DROP_UNUSED = {
    "cpu": ("-ffunction-sections", "-fdata-sections"),
    "cuda": ("-Xcompiler=-ffunction-sections,-fdata-sections", "-Xlinker=--gc-sections"),
}
# The C++ type of a dtype, and its header, where the precision's own `scalar` will not do alone.
_HALF_TYPES = {
    ("cuda", "float16"): ("__half", "<cuda_fp16.h>"),
    ("cuda", "bfloat16"): ("__nv_bfloat16", "<cuda_bf16.h>"),
    ("cpu", "float16"): ("_Float16", '"tuner/float16.h"'),
    ("cpu", "bfloat16"): ("tuner::bfloat16", '"tuner/bfloat16.h"'),
}
_TORCH_TYPES = {"float16": "at::Half", "bfloat16": "at::BFloat16"}  # the same, for an extension


@dataclass(frozen=True)
class Recipe:
    target: Target
    files: Mapping[str, str]  # C++ texts by their #include names; it is empty if there is nothing to compile
    flags: tuple[str, ...]
    archived: Mapping[str, str] = field(default_factory=dict)  # other files; if any, the binary is an archive of them
    torch: str = ""  # for an extension, the version of torch to build against

    @property
    def digest(self) -> str:
        parts = [dict(self.files), self.flags, dict(self.archived), *filter(None, [self.torch])]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    def explained(self, message: str) -> str:
        """Puts a sentence before a compiler's message, if the cause is one that the compiler cannot know."""
        sentence = clash_in(message, self.files[TRANSLATION_UNIT], self.files)
        if sentence := sentence or (None if self.torch else needs_extension_key(message)):
            return f"{sentence}\n{message}"
        return emulation.explained(message) if self.target.is_emulator else message


def recipe_for(variant: Variant, target: Target) -> Recipe:
    family = family_of(variant)
    archived = dict(family.archived)
    if family.driver:
        archived[archive.DRIVER] = family.driver.read_text(encoding="utf-8")
    torch = torch_version() if family.plain and family.plain.is_extension else ""
    if archived:
        needs = {archive.TORCH: torch} if torch else {}
        archived[archive.MANIFEST] = archive.manifest(family=family.name, params=variant.params, **needs)
    if family.template is None:
        return Recipe(target, {}, (), archived)
    # The emulator's headers come first, so that its models of instructions replace the real ones.
    roots = [_VARIANTS / "emulator"] if target.is_emulator else []
    if family.folder:
        files, flags = _own_unit(family, family.template, family.folder, variant.params, target)
        roots.append(_VARIANTS / "include")
    else:
        files, flags = _built_in_unit(family, family.template, variant.params, target)
        # The last root is for a header that an op's cpu/ and cuda/ share, such as "tridiagonal/systems.h".
        roots += [family.template.parent, _VARIANTS / "include", _VARIANTS / "ops"]
    return Recipe(target, with_includes(files, roots), flags, archived, torch)


def _built_in_unit(family: Family, template: Path, params: Params, target: Target) -> tuple[Files, tuple[str, ...]]:
    fields = {"scalar": family.precision.scalar, **params}
    headers = [name.format(**fields) for name in family.headers]
    unit = _exporting([*headers, template.name], family.instantiation.format(**fields))
    strictness = ("-DEMULATOR_STRICT",) if target.is_emulator else ()  # see front_end/threads.h
    return {TRANSLATION_UNIT: unit}, ("-std=c++17", *target_flags(target), *strictness)


def _own_unit(
    family: Family, path: Path, folder: Path, params: Params, target: Target
) -> tuple[Files, tuple[str, ...]]:
    """The user's files, and the flags, of a plain function or a template."""
    plain = family.plain
    given, is_extension = own_flags(plain.flags, target) if plain else (), bool(plain and plain.is_extension)
    relative = [flag for flag in given if flag.startswith("-I") and not flag.startswith("-I/")]
    searched = [folder / flag.removeprefix("-I") for flag in relative]
    source, files, folders = own_sources(path, searched, plain.text if plain else None)
    if is_extension:
        files = {name: without_registrations(text) for name, text in files.items()}
    scalar, header = _HALF_TYPES.get((target.platform, family.precision.name), (family.precision.scalar, ""))
    if is_extension and header:
        scalar, header = _TORCH_TYPES[family.precision.name], ""
    entry, flags = family.instantiation, target_flags(target)
    entry = entry if "T" in params else entry.replace("{T}", scalar)
    if plain:
        unit, files = wrapper(plain, entry, params, source, files, is_cuda=target.platform == "cuda")
        flags += () if target.is_emulator else _DROP_UNUSED[target.platform]  # the emulator's flags always do
    else:
        unit = _exporting([source], entry.format(**params))
    if header and "{T}" in family.instantiation:
        unit = f"#include {header}\n{unit}"
    if target.is_emulator:
        unit, flags = f'#include "ordinary_cuda.h"\n{unit}', (*flags, *ORDINARY_FLAGS)
        files = {name: emulation.rewritten(text) for name, text in files.items()}
        if is_extension:
            files = {name: emulation.with_cpu_tensors(text) for name, text in files.items()}
    language = ("-x", "c") if path.suffix == ".c" and plain else ("-std=c++20" if is_extension else "-std=c++17",)
    others = [*(f"-I{each}" for each in folders), *(flag for flag in given if flag not in relative)]
    # Warnings about a source that its owner will not edit would only push an error out of the message.
    return {**files, TRANSLATION_UNIT: unit}, (*language, *flags, "-w", "-I.", *others)


def _exporting(headers: Sequence[str], instantiation: str) -> str:
    includes = "".join(f'#include "{name}"\n' for name in ("tuner/abi.h", *headers))
    return f"{includes}TUNER_EXPORT({instantiation})\n"
