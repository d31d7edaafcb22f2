"""The op `cholesky` with families made for a test."""

import shutil
from pathlib import Path

from tuner.variants.ops.cholesky import LIBRARY, Cholesky
from tuner.variants.ops.cholesky.cpu.packed import PACKED
from tuner.variants.spec.family import Constraint, Family


class TestOp(Cholesky):
    __test__ = False

    def __init__(self, family):
        self.families = (family, LIBRARY)


def planted_family(folder, faults=("none",), delays=(1,), only=lambda params: True):
    folder.mkdir(exist_ok=True)
    for source in (*PACKED.template.parent.glob("*.hpp"), Path(__file__).with_suffix(".hpp")):
        if not (folder / source.name).exists():
            shutil.copy(source, folder)
    return Family(
        "cholesky",
        "planted",
        {"fault": faults, "delay": delays},
        "cpu",
        folder / "planted.hpp",
        "Planted<Fault::{fault}, {delay}>",
        constraints=(Constraint("not in this test", lambda params, shape, target: only(params)),),
    )
