"""Finds the compilers, ninja and the CUDA tools."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.variants.errors import BuildError
from tuner.variants.load import nvidia_driver
from tuner.variants.spec.targets import Target

CXX_ADVICE = "install g++ (on Debian, apt install g++) or name one in $CXX"
TOOLKITS = Path("/usr/local")  # NVIDIA's installers make folders named cuda and cuda-VERSION here
OLDEST_CUDA = (12, 0)
COMPLETE_CUDA = (12, 8)  # the first that has every instruction of the built-in kernels
_FIRST_IN_WHEELS = 13  # NVIDIA's wheels of earlier major versions have no nvcc


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str  # recorded with each trial and row


def compiler_for(target: Target) -> Compiler:
    return find_nvcc(target) if target.is_gpu else find_cxx()


def find_cxx() -> Compiler:
    named = shlex.split(os.environ.get("CXX", ""))
    program = next(filter(None, map(shutil.which, named[:1] or ["g++", "c++", "clang++"])), None)
    if program is None:
        raise BuildError(f"no C++ compiler{f' at $CXX={named[0]}' if named else ''}: {CXX_ADVICE}")
    command = (str(Path(program).absolute()), *named[1:])
    return Compiler(command, _version(command).partition("\n")[0])


@functools.cache
def has_library(compiler: Compiler, file_name: str) -> bool:
    """A compiler that does not find the file prints its bare name."""
    return Path(run_tool((*compiler.command, f"-print-file-name={file_name}")).stdout.strip()).is_absolute()


def find_nvcc(target: Target | None = None) -> Compiler:
    """The first nvcc that builds for the target, and whose binaries this machine's NVIDIA driver can run.

    A search builds only on machines that have the kind of GPU in question, so that driver is the one that matters.
    """
    host, refusals = find_cxx(), []
    incomplete: Compiler | None = None
    for program in _nvcc_programs():
        try:
            compiler = _usable_nvcc(program, host, target)
        except BuildError as error:
            refusals.append(str(error))
            continue
        is_named = program == _named_nvcc()
        if is_named or (nvidia_driver.cuda_of(compiler.version) or COMPLETE_CUDA) >= COMPLETE_CUDA:
            return compiler
        incomplete = incomplete or compiler
    if incomplete:
        return incomplete
    found = f"no usable nvcc ({'; '.join(refusals)})" if refusals else "no nvcc"
    raise BuildError(f"{found}: {_nvcc_advice()}")


def _nvcc_advice() -> str:
    cuda = nvidia_driver.cuda_version()
    if cuda is None or cuda[0] >= _FIRST_IN_WHEELS:
        return 'install the CUDA toolkit or this package\'s "cuda" extra, or name an nvcc in $CUDACXX'
    if cuda < OLDEST_CUDA:
        return "update NVIDIA's driver"
    return (
        "install the CUDA 12.8 toolkit, from NVIDIA or as conda-forge's cuda-nvcc, and name its nvcc in $CUDACXX. "
        'This package\'s "cuda" extra has the nvcc of CUDA 13, which needs NVIDIA driver 580 or later'
    )


def _named_nvcc() -> str | None:
    if not (named := os.environ.get("CUDACXX")):
        return None
    if (program := shutil.which(named)) is None:
        raise BuildError(f"no nvcc at $CUDACXX={named}: {_nvcc_advice()}")
    return str(Path(program).absolute())


def _nvcc_programs() -> list[str]:
    """Every nvcc of this machine, once each, in the order of preference."""
    by_file: dict[Path, str] = {}
    for program in filter(None, (_named_nvcc(), *_cuda_tools("nvcc"))):
        by_file.setdefault(Path(program).resolve(), program)
    return list(by_file.values())


def _usable_nvcc(program: str, host: Compiler, target: Target | None) -> Compiler:
    release = next((line for line in _version((program,)).splitlines() if "release" in line), "unknown")
    command = [program, f"-ccbin={host.command[0]}"] if len(host.command) == 1 else [program]
    # The toolkit's wheels keep the runtime in lib/, where nvcc does not look.
    if (libraries := Path(program).parent.parent / "lib").joinpath("libcudart_static.a").exists():
        command.append(f"-L{libraries}")
    nvcc = Compiler(tuple(command), f"nvcc {release.rpartition(' ')[2]} with {host.version}")
    cuda = nvidia_driver.cuda_of(nvcc.version)
    if cause := nvidia_driver.why_too_new(cuda, nvidia_driver.cuda_version()):
        raise BuildError(f"{program} is of {cause}")
    if cuda and cuda < OLDEST_CUDA:
        raise BuildError(f"{program} is older than CUDA {OLDEST_CUDA[0]}")
    if target:
        _try_empty_file(nvcc, target)
    return nvcc


@functools.cache
def _try_empty_file(nvcc: Compiler, target: Target) -> None:
    """Preprocessing is enough for nvcc to refuse the target or the C++ compiler, or to miss its own headers."""
    done = run_tool((*nvcc.command, *target.flags, "-E", "-x", "cu", os.devnull))
    if done.returncode != 0:
        lines = done.stderr.strip().splitlines() or ["it gives no message"]
        cause = " ".join(next((line for line in lines if re.search("error|fatal", line)), lines[0]).split())
        raise BuildError(f"{nvcc.command[0]} cannot build for {target.name}: {cause}")


@functools.cache
def library_header_flags() -> tuple[str, ...]:
    """A toolkit may lack the headers of cuBLAS and the like. torch's wheels bring them, and are searched after it."""
    roots = [root for folder in sys.path if folder and (root := Path(folder, "nvidia")).is_dir()]
    names = ("cublas_v2.h", "cusparse.h", "cusolverDn.h", "curand.h")
    folders = dict.fromkeys(path.parent for root in roots for name in names for path in root.glob(f"*/include/{name}"))
    return tuple(flag for folder in folders for flag in ("-isystem", str(folder)))


def cuda_header_flags(nvcc: Compiler) -> list[str]:
    """The flags with which the host's compiler finds the toolkit's headers, as nvcc passes them."""
    steps = run_tool((*nvcc.command, "--dryrun", "-E", "-x", "cu", os.devnull)).stderr
    return [flag for flags in re.findall(r"(?m)^#\$ (?:SYSTEM_)?INCLUDES=(.*)", steps) for flag in shlex.split(flags)]


def find_cuda_tool(name: str) -> str | None:
    return next(_cuda_tools(name), None)


def _cuda_tools(name: str) -> Iterator[str]:
    """Looks on PATH, in $CUDA_HOME, in NVIDIA's wheels, in /usr/local/cuda, and beside that from the newest down."""
    homes = [Path(os.environ[key]) for key in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(key)]
    homes += [home for folder in sys.path if folder for home in sorted(Path(folder).glob("nvidia/cu[0-9]*"))]
    homes.append(TOOLKITS / "cuda")
    homes += sorted(TOOLKITS.glob("cuda-*"), key=lambda x: [*map(int, re.findall("[0-9]+", x.name))], reverse=True)
    for folder in (*os.get_exec_path(), *(str(home / "bin") for home in homes)):
        if program := shutil.which(name, path=folder):
            yield str(Path(program).absolute())


def find_ninja() -> str:
    program = shutil.which("ninja", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if program is None:
        raise BuildError("no ninja: pip install ninja")
    return program


def _version(command: tuple[str, ...]) -> str:
    return _ask_version(command, Path(command[0]).stat().st_mtime_ns)


@functools.cache
def _ask_version(command: tuple[str, ...], modified: int) -> str:
    """`modified` is part of the cache's key, so that a long-lived process notices an upgraded compiler."""
    done = run_tool((*command, "--version"))
    if done.returncode != 0:
        raise BuildError(f"{command[0]} --version failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout.strip()


def run_tool(
    command: Sequence[str], folder: Path | None = None, limit_s: float = 60
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=limit_s)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{command[0]} does not run: {error}") from None
