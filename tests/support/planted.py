"""The op `cholesky` with families made for a test."""

import shutil
from dataclasses import replace
from pathlib import Path

from tests.support.parts import CHOLESKY, PACKED
from tuner.variants.spec.family import Constraint, Family, family_of


def cholesky_with(family):
    return replace(CHOLESKY, families=(family, family_of(CHOLESKY.baseline_variant)))


def planted_family(folder, faults=("none",), delays=(1,), only=lambda params: True):
    folder.mkdir(exist_ok=True)
    for source in (*family_of(PACKED).template.parent.glob("*.hpp"), Path(__file__).with_suffix(".hpp")):
        if not (folder / source.name).exists():
            shutil.copy(source, folder)
    return Family(
        "cholesky",
        "planted",
        {"fault": faults, "delay": delays},
        "cpu",
        folder / "planted.hpp",
        instantiation="Planted<Fault::{fault}, {delay}>",
        constraints=(Constraint("not in this test", lambda params, shape, target: only(params)),),
    )
