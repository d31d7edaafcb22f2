"""A C++ loop over Eigen as a peer. In its favour, it allocates nothing and checks nothing."""

import ctypes
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from tuner.variants.build.flags import target_flags
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.targets import host_target

HEADERS = Path(os.environ.get("EIGEN3_INCLUDE_DIR", "/usr/include/eigen3"))


def is_installed() -> bool:
    return (HEADERS / "Eigen" / "Dense").exists()


def loop(step: str, precision: Precision, *inputs: torch.Tensor) -> Callable[[], torch.Tensor]:
    """`step` is a member of `Steps` in eigen_loops.cpp. The call returns its outputs, one to a row."""
    a, b = inputs[0].contiguous(), inputs[-1].contiguous()
    out, function = a.new_empty(3, a.numel()), _library(step, precision.scalar, a.shape[-1]).loop
    addresses = (ctypes.c_void_p(x.data_ptr()) for x in (a, b, out))
    arguments = *addresses, ctypes.c_int64(a[..., 0, 0].numel()), ctypes.c_int(torch.get_num_threads())

    def call(_alive: object = (a, b)) -> torch.Tensor:
        function(*arguments)
        return out

    return call


@functools.cache
def _library(step: str, scalar: str, n: int) -> ctypes.CDLL:
    target, source = host_target(), Path(__file__).with_suffix(".cpp").read_text(encoding="utf-8")
    defined = f"-DSCALAR={scalar}", f"-DORDER={n}", f"-DSTEP={step}", "-DNDEBUG"
    flags = "-std=c++17", *target_flags(target), "-O3", "-w", f"-I{HEADERS}", *defined
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(build(Recipe(target, {TRANSLATION_UNIT: source}, flags)))
        file.flush()
        return ctypes.CDLL(file.name)
