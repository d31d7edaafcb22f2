"""Everything that decides a variant's binary except the compiler, as plain data.

A recipe carries the text of each file that it includes, so it builds on a worker that shares no
files with its sender. Its digest changes only when a file that the variant uses changes.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.variants.build import emulation
from tuner.variants.build.flags import EMULATOR_CHECKS, own_flags, target_flags
from tuner.variants.build.own_sources import OwnSources, gather, read
from tuner.variants.build.wrapper import defined_parameters, refusing_redefinitions, wrapper
from tuner.variants.errors import BuildError
from tuner.variants.load import archive
from tuner.variants.spec.family import Family, Params, Variant, family_of
from tuner.variants.spec.targets import Target

TRANSLATION_UNIT = "variant.cpp"  # the generated file that the compiler is run on
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', re.MULTILINE)
_VARIANTS = Path(__file__).absolute().parents[1]
_CUDA_RUNTIME, _ORDINARY_CUDA = "cuda_runtime.h", "ordinary_cuda.h"  # the emulator's core, and its whole language
ORDINARY_FLAGS = ("-fwrapv", "-Wno-narrowing")  # integers wrap on a GPU, and nvcc only warns of narrowing
# The C++ type of a dtype, and its header, where the precision's own `scalar` will not do alone.
_HALF_TYPES = {
    ("cuda", "float16"): ("__half", "<cuda_fp16.h>"),
    ("cuda", "bfloat16"): ("__nv_bfloat16", "<cuda_bf16.h>"),
    ("cpu", "float16"): ("_Float16", '"tuner/float16.h"'),
    ("cpu", "bfloat16"): ("tuner::bfloat16", '"tuner/bfloat16.h"'),
}

Files = dict[str, str]


@dataclass(frozen=True)
class Recipe:
    target: Target
    files: Mapping[str, str]  # C++ texts by their #include names; it is empty if there is nothing to compile
    flags: tuple[str, ...]
    archived: Mapping[str, str] = field(default_factory=dict)  # other files; if any, the binary is an archive of them

    @property
    def digest(self) -> str:
        parts = [dict(self.files), self.flags, dict(self.archived)]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    def unchecked(self) -> "Recipe":
        """The same build for the emulator, but the compiler does not report the kernel's accesses to its checks."""
        return replace(self, flags=tuple(flag for flag in self.flags if flag not in EMULATOR_CHECKS))

    def explained(self, message: str) -> str:
        """Adds to a compiler's message what the emulator lacks, if that is why the build failed."""
        return emulation.explained(message) if self.target.is_emulator else message


def recipe_for(variant: Variant, target: Target) -> Recipe:
    family = family_of(variant)
    archived = dict(family.archived)
    if family.driver:
        archived[archive.DRIVER] = family.driver.read_text(encoding="utf-8")
    if archived:
        archived[archive.MANIFEST] = archive.manifest(family=family.name, params=variant.params)
    if family.template is None:
        return Recipe(target, {}, (), archived)
    if family.folder:
        return Recipe(
            target, *_of_interface_2(family, family.template, family.folder, variant.params, target), archived
        )
    files = _template_files(family, family.template, variant.params, target)
    is_built_in = family.template.resolve().is_relative_to(_VARIANTS.resolve() / "ops")
    strictness = ("-DEMULATOR_STRICT",) if target.is_emulator and is_built_in else ()  # see front_end/threads.h
    recipe = Recipe(target, files, ("-std=c++17", *target_flags(target), *strictness), archived)
    return recipe if _CUDA_RUNTIME in files else recipe.unchecked()  # only that header answers the compiler's calls


def _template_files(family: Family, template: Path, params: Params, target: Target) -> Files:
    """For a built-in family, or a template under interface 1."""
    fields = {"scalar": family.precision.scalar, **params}
    headers = [name.format(**fields) for name in family.headers]
    unit = _exporting([*headers, template.name], family.instantiation.format(**fields))
    # The last root is for a header that an op's cpu/ and cuda/ share, such as "tridiagonal/systems.h".
    roots = [template.parent, _VARIANTS / "include", _VARIANTS / "ops"]
    if target.is_emulator:
        roots.insert(0, _VARIANTS / "emulator")  # first, so that its instruction wrappers replace the real ones
    files = {TRANSLATION_UNIT: unit}
    wanted = _INCLUDE.findall(unit)
    while wanted:
        name = wanted.pop()
        if name in files:
            continue
        if name.startswith("/") or ".." in Path(name).parts:
            raise BuildError(f"{template} includes {name}, which lies outside its folder")
        # A name found in no root is left for the compiler to find or to report.
        if path := next((root / name for root in roots if (root / name).is_file()), None):
            files[name] = read(path)
            wanted += _INCLUDE.findall(files[name])
    return files


def _exporting(headers: Sequence[str], instantiation: str) -> str:
    includes = "".join(f'#include "{name}"\n' for name in ("tuner/abi.h", *headers))
    return f"{includes}TUNER_EXPORT({instantiation})\n"


def _of_interface_2(
    family: Family, source: Path, folder: Path, params: Params, target: Target
) -> tuple[Files, tuple[str, ...]]:
    """The files and flags of a plain function or a template."""
    given = own_flags(family.plain.flags, target) if family.plain else ()
    relative = [flag for flag in given if flag.startswith("-I") and not flag.startswith("-I/")]
    own = OwnSources(source, [folder / flag.removeprefix("-I") for flag in relative])
    scalar, header = _HALF_TYPES.get((target.platform, family.precision.name), (family.precision.scalar, ""))
    name, files = family.instantiation.format(**{"T": scalar, **params}), own.files
    if family.plain:
        defined = defined_parameters(family, params)
        unit = wrapper(family.plain, name, defined, own.source, files, is_cuda=target.platform == "cuda")
        files = {path: refusing_redefinitions(text, defined) for path, text in files.items()}
    else:
        unit = _exporting([own.source], name)
    if header and "{T}" in family.instantiation:
        unit = f"#include {header}\n{unit}"
    roots, flags = [_VARIANTS / "include"], target_flags(target)
    if target.is_emulator:
        unit = f'#include "{_ORDINARY_CUDA}"\n{unit}'
        files = {path: emulation.rewritten(text) for path, text in files.items()}
        roots, flags = [_VARIANTS / "emulator", *roots], (*flags, *ORDINARY_FLAGS)
    language = ("-x", "c") if source.suffix == ".c" and family.plain else ("-std=c++17",)
    # Warnings about a source that its owner will not edit would only push an error out of the message.
    flags = (*language, *flags, "-w", "-I.", *own.include_flags, *(flag for flag in given if flag not in relative))
    files[TRANSLATION_UNIT] = unit
    return _our_headers(files, roots) | files, flags


def _our_headers(files: Files, roots: Sequence[Path]) -> Files:
    """The headers of this package that the files include. A name stands for the file in the first root that has it."""
    includers = {roots[0] / name: text for name, text in files.items()}
    found = {path: text for path, text in gather(includers, roots).items() if path not in includers}
    return {
        path.relative_to(root).as_posix(): text
        for root in reversed(roots)
        for path, text in found.items()
        if path.is_relative_to(root)
    }
