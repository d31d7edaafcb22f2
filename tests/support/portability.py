"""Users' ops that lean on the system's libraries, and what a binary may ask of a system that torch's wheels support."""

import io
import re
import zipfile
from pathlib import Path

from tests.support.commands import run
from tests.support.op_files import op_in
from tuner.variants.load import archive

# The newest version of each kind that manylinux_2_28 has. libgomp's are those of GCC 8.
NEWEST = {
    "GLIBC": (2, 28),
    "GLIBCXX": (3, 4, 24),
    "CXXABI": (1, 3, 11),
    "GCC": (7, 0, 0),
    "GOMP": (4, 5),
    "OMP": (4, 5),
}
LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp)\.so\.[0-9]|ld-linux.*")

OP_FILE = """\
import torch

INTERFACE = 2
NAME = "exponentials"
AXES = ("n",)
DTYPES = ("float64",)
INPUTS = {"x": ("n",)}
OUTPUTS = {"y": ("n",)}
TOLERANCE = {"rtol": 1e-12, "atol": 0}
reference = lambda x: x.exp()
CALL = {"entry": "exponentials", "arguments": ("y", "x", "n")}
FAMILIES = {
    "library_calls": {"source": "library_calls.cpp", **CALL},
    "openmp": {"source": "openmp.c", **CALL},
    "grid": {"source": "grid.cu", **CALL, "block": (32,), "grid": (1,)},
}
"""
OPENMP = """\
#include <math.h>
void exponentials(double* y, const double* x, int n) {
#ifndef _OPENMP
#error the pragma would be ignored
#endif
#pragma omp parallel for schedule(dynamic)
  for (int at = 0; at < n; ++at) y[at] = exp(x[at]);
}
"""
GRID = """\
#include <unistd.h>
#include <cmath>
#include <string>
#include <vector>
static const double on_the_host = std::pow(std::stoi(std::to_string(getpid())), std::vector<int>(getpid()).at(0));
__global__ void exponentials(double* y, const double* x, int n) {
  for (int at = threadIdx.x; at < n; at += 32) y[at] = exp(x[at]);
}
"""


def exponentials(folder):
    calls = Path(__file__).with_name("library_calls.cpp").read_text()
    return op_in(folder, {"op.py": OP_FILE, "library_calls.cpp": calls, "openmp.c": OPENMP, "grid.cu": GRID})


def library_in(binary):
    return zipfile.ZipFile(io.BytesIO(binary)).read(archive.SHARED_LIBRARY) if binary.startswith(b"PK") else binary


def too_new(binary, folder):
    """The libraries and symbol versions that the binary needs, and that an old system may lack."""
    (path := folder / "inspected.so").write_bytes(library_in(binary))
    listing = run(["readelf", "--wide", "--dynamic", "--version-info", path]).stdout
    libraries, versions = re.findall(r"\(NEEDED\).*\[(.+)\]", listing), re.findall(r"Name: (\S+) +Flags", listing)
    assert "libc.so.6" in libraries
    assert versions
    return {name for name in libraries if not LIBRARIES.fullmatch(name)} | {x for x in versions if not _is_old(x)}


def _is_old(version):
    found = re.fullmatch(r"([A-Z]+)_([0-9.]+)", version)
    return bool(found) and tuple(map(int, found[2].split("."))) <= NEWEST.get(found[1], ())
