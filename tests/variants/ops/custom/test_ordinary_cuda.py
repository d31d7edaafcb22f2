"""CUDA kernels that were written for nvcc alone go through op files and the whole gate, on the emulator or a GPU."""

import pytest

from tests.support.commands import ROOT
from tests.support.op_files import binary_of, gate, op_in
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import BuildError
from tuner.variants.spec.targets import get_target

OP_FILE = """\
import torch
from torch.nn.functional import conv2d

INTERFACE, NAME = 2, "ordinary"
{}
FAMILIES = {{"plain": {{"source": "kernel.cu", **FAMILY, "parameters": {{name: (x,) for name, x in PARAMS.items()}}}}}}
"""
DECLARATIONS = {
    "matmul": """
AXES, INPUTS, OUTPUTS = ("m", "n", "k"), {"A": ("m", "k"), "B": ("k", "n")}, {"C": ("m", "n")}
reference = torch.matmul
PARAMS = dict(block_size_x=8, block_size_y=4, tile_size_x=2, tile_size_y=2, tile_size_k=8)
FAMILY = dict(entry="matmul_kernel", arguments=("C", "A", "B", "m", "n", "k"), block=(8, 4))
FAMILY["grid"] = lambda m, n: ((n + 15) // 16, (m + 7) // 8)
""",
    "convolution": """
AXES, INPUTS, OUTPUTS = ("h", "w"), {"image": ("h + 4", "w + 4"), "filter": (5, 5)}, {"out": ("h", "w")}
reference = lambda image, filter: conv2d(image[None], filter[None, None])[0]
PARAMS = dict(block_size_x=16, block_size_y=2, tile_size_y=2, use_shared=1, use_padding=1, read_only=1)
FAMILY = dict(entry="convolution_kernel", arguments=("out", "image", "filter", "h", "w"), block=(16, 2))
FAMILY["grid"] = lambda h, w: ((w + 15) // 16, (h + 3) // 4)
""",
    "reduction": """
AXES, INPUTS, OUTPUTS = ("n",), {"values": ("n",)}, {"total": {"shape": (), "zeroed": True}}
reference = torch.sum
PARAMS = dict(block_size_x=64, vector=4, use_shuffle=1)
FAMILY = dict(entry="sum_floats", arguments=("total", "values", "n"), block=64, grid=3)
""",
    "spmv": """
AXES, OUTPUTS = ("rows", "entries", "n"), {"y": ("rows",)}
INPUTS = {
    "starts": {"shape": ("rows + 1",), "dtype": "int32"},
    "columns": {"shape": ("entries",), "dtype": "int32"},
    "values": ("entries",),
    "x": ("n",),
}
def example(rows, entries, n):
    starts = torch.cat([torch.tensor([0, entries]), torch.randint(entries, (rows - 1,))]).sort().values
    return starts.int(), torch.randint(n, (entries,)).int(), torch.randn(entries), torch.randn(n)
def reference(starts, columns, values, x):
    return x.new_zeros(len(starts) - 1).index_add(0, torch.repeat_interleave(starts.diff()), values * x[columns])
PARAMS = dict(block_size_x=64, threads_per_row=4, read_only=1)
FAMILY = dict(entry="spmv_kernel", arguments=("y", "starts", "columns", "values", "x", "rows"), block=64)
FAMILY["grid"] = lambda rows: (rows + 15) // 16
""",
}
SHAPES = {"matmul": "19x37x21", "convolution": "11x37", "reduction": "1003", "spmv": "37x200x19"}
FAULTS = [
    ("matmul", "__syncthreads();\n    }", "}", "race"),
    ("matmul", "row < m &&", "", "writes out of bounds"),
    ("convolution", "__syncthreads();", "", "race"),
    ("convolution", "top + r < input_height &&", "", "reads out of bounds"),
    ("reduction", "__syncthreads();\n    if (t >=", "if (t >=", "race"),
    ("reduction", "whole * vector + first < n", "true", "reads out of bounds"),
    ("spmv", "if (row < rows) {", "{", "reads out of bounds"),
]


def op_and_variant(folder, name, *changes):
    source = (ROOT / "tests/variants/emulator/ordinary" / f"{name}.cu").read_text()
    op = op_in(folder, {"op.py": OP_FILE.format(DECLARATIONS[name]), "kernel.cu": source}, *changes)
    return op, next(op.families[0].variants())


def finding_for(folder, name, *changes, device="emulator"):
    op, variant = op_and_variant(folder, name, *changes)
    return gate(op, variant.id, SHAPES[name], device)


@pytest.mark.parametrize("device", ["emulator", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.device])])
@pytest.mark.parametrize("name", DECLARATIONS)
def test_an_honest_kernel_passes(tmp_path, name, device):
    finding = finding_for(tmp_path, name, device=device)
    assert finding.ok, finding.message


@pytest.mark.full
@pytest.mark.parametrize("name", DECLARATIONS)
def test_it_compiles_for_sm_90(tmp_path, name, nvcc):
    assert build(recipe_for(op_and_variant(tmp_path, name)[1], get_target("sm_90"))).startswith(b"PK")


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [pytest.param(*each, marks=() if at in (0, 3) else pytest.mark.full) for at, each in enumerate(FAULTS)],
)
def test_without_a_barrier_or_a_bounds_check_it_is_rejected(tmp_path, name, old, new, said):
    assert said in finding_for(tmp_path, name, (old, new)).message


def test_what_the_emulator_lacks_is_named(tmp_path):
    op, variant = op_and_variant(
        tmp_path, "spmv", ("#if read_only == 1", "#include <thrust/sort.h>\n#if read_only == 1")
    )
    with pytest.raises(BuildError, match=r"^The emulator .*Thrust"):
        binary_of(op, variant.id, "emulator")
