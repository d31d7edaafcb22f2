"""Everything that decides a variant's binary except the compiler, as plain data.

A recipe carries the text of each file that it includes, so it builds on a worker that shares no
files with its sender. Its digest changes only when a file that the variant uses changes.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tuner.variants.errors import BuildError
from tuner.variants.load import archive
from tuner.variants.spec.family import Variant, family_of
from tuner.variants.spec.targets import Target

TRANSLATION_UNIT = "variant.cpp"  # the generated file that the compiler is run on
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', re.MULTILINE)
_VARIANTS = Path(__file__).parents[1]
_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-fno-strict-aliasing")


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


def recipe_for(variant: Variant, target: Target) -> Recipe:
    family = family_of(variant)
    archived = dict(family.archived)
    if family.driver:
        archived[archive.DRIVER] = family.driver.read_text(encoding="utf-8")
    if archived:
        archived[archive.MANIFEST] = archive.manifest(family=family.name, params=variant.params)
    if family.template is None:
        return Recipe(target, {}, (), archived)
    fields = {"scalar": family.precision.scalar, **variant.params}
    includes = "".join(f'#include "{name.format(**fields)}"\n' for name in family.headers)
    unit = f'#include "tuner/abi.h"\n{includes}#include "{family.template.name}"\n'
    unit += f"TUNER_EXPORT({family.instantiation.format(**fields)})\n"
    # The last root is for a header that an op's cpu/ and cuda/ share, such as "tridiagonal/systems.h".
    roots = [family.template.parent, _VARIANTS / "include", _VARIANTS / "ops"]
    if target.is_emulator:
        roots.insert(0, _VARIANTS / "emulator")  # first, so that its instruction wrappers replace the real ones
    files = {TRANSLATION_UNIT: unit}
    wanted = _INCLUDE.findall(unit)
    while wanted:
        name = wanted.pop()
        if name in files:
            continue
        if name.startswith("/") or ".." in Path(name).parts:
            raise BuildError(f"{family.template} includes {name}, which lies outside its folder")
        # A name found in no root is left for the compiler to find or to report.
        if path := next((root / name for root in roots if (root / name).is_file()), None):
            files[name] = path.read_text(encoding="utf-8-sig", errors="replace")
            wanted += _INCLUDE.findall(files[name])
    return Recipe(target, files, ("-std=c++17", *_flags(target), *target.flags), archived)


def _flags(target: Target) -> tuple[str, ...]:
    if target.platform == "cpu":
        return (*_HOST_FLAGS, "-O2", "-ffp-contract=fast", "-fopenmp")
    limit = f"-DTUNER_SHARED_BYTES={target.shared_bytes}"
    if target.is_emulator:
        return (limit, *_HOST_FLAGS, "-O2", "-ffp-contract=off", "-fcf-protection=none", "-pthread")
    host = "-Xcompiler=-fPIC,-fvisibility=hidden"
    return (limit, "-x", "cu", "-O3", "--expt-relaxed-constexpr", "--cudart=static", host)
