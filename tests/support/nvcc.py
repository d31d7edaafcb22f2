"""What nvcc makes of CUDA variants, kept between runs."""

import re
import resource
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tests.support.build_cache import kept
from tuner.variants.build import disassembly
from tuner.variants.build.recipe import TRANSLATION_UNIT, recipe_for
from tuner.variants.build.toolchain import find_cuda_tool, find_nvcc
from tuner.variants.spec.targets import get_target

TARGETS = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")  # the compile matrix


class Report(NamedTuple):
    kernels: tuple
    remarks: str
    ptx: str
    sass: str
    seconds: float  # of CPU time, that nvcc and nvdisasm took


def report_on(recipe):
    def make():
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        compiled = disassembly.inspect(recipe)
        sass = compiled.sass()
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        return Report(compiled.kernels, compiled.remarks, compiled.ptx, sass, seconds)

    code = [Path(file).read_text() for file in (disassembly.__file__, __file__)]
    return kept(make, recipe.digest, find_nvcc(recipe.target), find_cuda_tool("nvdisasm"), code)


def compiled_together(variants, target):
    """One run of nvcc reads the headers once, and builds each kernel once. The templates must lie in one folder."""
    recipes = [recipe_for(variant, get_target(target)) for variant in variants]
    files, unit = {}, ""
    for number, recipe in enumerate(recipes):
        includes, _, exported = recipe.files[TRANSLATION_UNIT].strip().partition("TUNER_EXPORT(")
        unit += f"{includes}auto run_{number} = &{exported.removesuffix(')')}::run;\n"
        files |= recipe.files
    return report_on(replace(recipes[0], files={**files, TRANSLATION_UNIT: unit}))


def opcodes(sass):
    """Counts the instructions in each kernel's code, by the kernel's symbol. Opcodes keep their modifiers."""
    _, *parts = re.split(r"^\.text\.(\w+):$", sass, flags=re.MULTILINE)
    instruction = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)")
    return {symbol: Counter(instruction.findall(code)) for symbol, code in zip(parts[::2], parts[1::2], strict=True)}


def spilling(compiled):
    return [kernel.symbol for kernel in compiled.kernels if kernel.spill_bytes or kernel.stack_bytes]
