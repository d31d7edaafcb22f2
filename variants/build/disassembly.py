"""What nvcc makes of a CUDA variant: its PTX, its SASS, and each kernel's resources. It needs no GPU."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.variants.build.extensions import header_flags
from tuner.variants.build.ninja import TIME_LIMIT_S
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.build.toolchain import find_cuda_tool, find_nvcc, library_header_flags, run_tool
from tuner.variants.errors import BuildError

_REPORT = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers([^\n]*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class KernelReport:
    symbol: str
    registers: int  # per thread
    stack_bytes: int  # per thread
    spill_bytes: int  # per thread
    static_shared_bytes: int

    @property
    def name(self) -> str:
        """A short form of the mangled symbol: the function's name and its leading numeric template arguments."""
        name, rest = self.symbol, self.symbol.removeprefix("_Z").removeprefix("N")
        while length := re.match(r"\d+", rest):
            end = length.end() + int(length[0])
            name, rest = rest[length.end() : end], rest[end:]
        numbers = re.match(r"I[fd]?((?:L[ib]\d+E)+)", rest)
        return f"{name}<{', '.join(re.findall('[0-9]+', numbers[1]))}>" if numbers else name


@dataclass(frozen=True)
class Compiled:
    kernels: tuple[KernelReport, ...]
    remarks: str  # everything that the compiler printed
    ptx: str
    cubin: bytes

    def sass(self, *options: str) -> str:
        """The disassembly. `options` go to nvdisasm."""
        if (tool := find_cuda_tool("nvdisasm")) is None:
            raise BuildError("no nvdisasm: pip install nvidia-cuda-nvdisasm")
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            (Path(folder) / "variant.cubin").write_bytes(self.cubin)
            return _run([tool, "--print-code", *options, "variant.cubin"], Path(folder)).stdout


def inspect(recipe: Recipe) -> Compiled:
    with tempfile.TemporaryDirectory(prefix="tuner-") as scratch:
        recipe.write(folder := Path(scratch))
        headers = (*header_flags(recipe), *library_header_flags(), "-I.")
        options = (*headers, "-cubin", "--keep", "-Xptxas=-v", TRANSLATION_UNIT, "-o", "cubin")
        remarks = _run([*find_nvcc(recipe.target).command, *recipe.flags, *options], folder).stderr
        kernels = tuple(
            KernelReport(
                symbol, int(registers), int(stack), int(spills), sum(map(int, re.findall(r"(\d+) bytes smem", rest)))
            )
            for symbol, stack, spills, registers, rest in _REPORT.findall(remarks)
        )
        return Compiled(kernels, remarks, next(folder.glob("*.ptx")).read_text(), (folder / "cubin").read_bytes())


def _run(command: Sequence[str], folder: Path) -> subprocess.CompletedProcess[str]:
    done = run_tool(command, folder, TIME_LIMIT_S)
    if done.returncode != 0:
        raise BuildError((done.stdout + done.stderr).strip()[:4000])
    return done
