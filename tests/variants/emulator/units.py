"""Builds CUDA source for the emulator as a user's kernel is built, and launches its kernels on tensors."""

import ctypes
import re
import tempfile
from pathlib import Path

import torch

from tests.support.commands import ROOT, run
from tuner.variants.build.emulation import rewritten
from tuner.variants.build.flags import target_flags
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import ORDINARY_FLAGS, TRANSLATION_UNIT, Recipe
from tuner.variants.load.devices import Emulator
from tuner.variants.load.emulated_buffers import Extent, placed

HERE = Path(__file__).parent
# Parameters often have such names, and the emulator's headers must not mind them.
COMMON_NAMES = {"T": "float", "N": 4, "BLOCK": 32, "Value": 1, "Word": 1, "bits": 1, "mask": 1, "name": 1}


class LaunchError(Exception):
    pass


def source(name):
    return (HERE / "sources" / name).read_text()


def headers():
    """The emulator's own come last, and replace those of the same name."""
    roots = (ROOT / "variants/include", ROOT / "variants/emulator")
    paths = [(root, path) for root in roots for path in root.rglob("*") if path.suffix in (".h", ".cuh")]
    return {str(path.relative_to(root)): path.read_text() for root, path in paths}


def ordinary_recipe(files, flags=()):
    unit, target = '#include "ordinary_cuda.h"\n' + files[TRANSLATION_UNIT], Emulator().target
    flags = ("-std=c++17", *target_flags(target), *ORDINARY_FLAGS, *flags)
    return Recipe(target, {**headers(), **files, TRANSLATION_UNIT: unit}, flags)


def kernels_in(text):
    return re.findall(r"^__global__ void ([a-z]\w*)\(", text, re.MULTILINE)


def compile_with_nvcc(nvcc, text, folder, defines=()):
    (folder / "kernel.cu").write_text(text)
    flags = [f"-D{name}={value}" for name, value in dict(defines).items()]
    run([*nvcc.command, "-std=c++17", "-arch=sm_90", "-cubin", *flags, "kernel.cu"], cwd=folder)
    return (folder / "kernel.cubin").read_bytes()


class Unit:
    def __init__(self, text, kernels=None, defines=(), flags=()):
        self.kernels = kernels_in(text) if kernels is None else kernels
        unit = '#include "tuner/abi.h"\n'
        unit += "".join(f"#define {name} {value}\n" for name, value in dict(defines).items())
        unit += '#include "kernel.cu"\n' + "".join(f"#undef {name}\n" for name in dict(defines))
        unit += '#include "launcher.h"\n'
        unit += "".join(f"LAUNCHER(launch_{number}, {kernel})\n" for number, kernel in enumerate(self.kernels))
        files = {TRANSLATION_UNIT: unit, "kernel.cu": rewritten(text), "launcher.h": source("launcher.h")}
        binary = build(ordinary_recipe(files, flags))
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(binary)
            self.library = ctypes.CDLL(file.name)

    def launch(self, kernel, grid, block, shared_bytes=0, watch=True, **arguments):
        """The arguments are tensors and ints, in the kernel's order. A tensor is watched under its keyword."""
        extents = [
            Extent(name, x.data_ptr(), x.nbytes * watch) if isinstance(x, torch.Tensor) else Extent(name, x, 0)
            for name, x in arguments.items()
        ]
        sizes = [size for each in (grid, block) for size in (*(each if isinstance(each, tuple) else [each]), 1, 1)[:3]]
        launcher = getattr(self.library, f"launch_{self.kernels.index(kernel)}")
        launcher.restype = ctypes.c_char_p
        with placed(self.library, extents) as words:
            fault = launcher((ctypes.c_uint * 7)(*sizes, shared_bytes), (ctypes.c_int64 * len(words))(*words))
        if fault:
            raise LaunchError(fault.decode())
