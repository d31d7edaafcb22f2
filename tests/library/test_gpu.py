"""CUDA rows. Without a GPU, the driver is a stand-in, and the kernel is host code that prints what it is given."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.library.parts import OK, Exported, checked_row, planted_binary
from tests.support.commands import run
from tests.support.op_files import add_rows
from tests.support.parts import WARP, row_for, spd
from tuner.library.export import library_of
from tuner.variants.build.toolchain import find_cxx
from tuner.variants.load import archive
from tuner.variants.load.devices import open_device
from tuner.variants.spec.family import family_of
from tuner.variants.spec.shape import Shape

PRINTS = """
  if (dims[1] == 48) return ((float*)buffers[1])[48 * 48] = ((float*)buffers[0])[0], !workspace;
  for (int at = 0; at < 7; ++at) printf("%ld ", dims[at]);
  return printf("on %p\\n", stream), 0;
"""
MAIN = """\
#include <math.h>
#include <stdio.h>
#include "tuned.h"

extern "C" int stand_in_gpu;
alignas(256) float a[4 * 48 * 48], b[4 * 48 * 48], c[4 * 48 * 48], d[1024];

int main() {
  tuned_options options = {0, 1, (void*)1};
  const auto own = [&](int rows, float* sums) {
    printf("%d\\n", tuned_add_rows_f32(rows, 3, 5, (int64_t*)a, 0.5, b, c, sums, &options));
  };
  own(400, d), own(777, d), own(400, d + 1);
  options.stream = (void*)2, own(201, d);
  a[0] = NAN, printf("%d\\n", tuned_cholesky_inverse_f32(4, 48, a, b, &options)), puts(tuned_message());
  const int64_t users[] = {400, 3, 5}, ours[] = {4, 48};
  for (stand_in_gpu = -1; stand_in_gpu < 3; ++stand_in_gpu) {
    printf("%d%d ", !!tuned_select("tuned_add_rows_f32", users, &options),
           !!tuned_select("tuned_cholesky_inverse_f32", ours, &options));
  }
  printf("%d\\n", !!tuned_select("tuned_cholesky_inverse_f32", ours, NULL));
}
"""
CHANGES = (
    ('{"sums": ("rows",)}', '{"sums": {"shape": ("rows",), "zeroed": True}}'),
    ("lambda rows: (rows,)", "lambda rows, BLOCK: (min(-(-rows // BLOCK), 20), 2)"),
)


def test_a_cuda_row_gets_its_launch_its_memory_and_its_stream(tmp_path, nvcc):
    op, binary = add_rows(tmp_path, *CHANGES), planted_binary(PRINTS, workspace=64)
    variant, on_gpu = op.variant("grid/BLOCK=32,UNROLL=2"), {"device": "cuda", "device_name": "GPU 0", "threads": 0}
    texts = {archive.MANIFEST: archive.manifest(family="grid", params=variant.params), **op.file.source.members}
    own = replace(checked_row(op, "whole/", "400x3x5"), variant=variant.id, binary=archive.pack(texts, binary))
    rows = [replace(x, target="sm_90", **on_gpu) for x in (own, row_for("4x48", op="cholesky_inverse", binary=binary))]
    library = library_of(rows, rows, "strict")
    assert library.left_out == library.narrowed == {}
    for name, content in {**library.files, "main.cpp": MAIN.encode()}.items():
        (tmp_path / name).write_bytes(content)
    driver = Path(__file__).with_name("stand_in_driver.cpp")
    run([*nvcc.command, "-shared", "-Xcompiler=-fPIC", "--cudart=none", driver, "-o", "libcuda.so.1"], cwd=tmp_path)
    run([*find_cxx().command, "main.cpp", "-L.", "-ltuned", "-l:libcuda.so.1"], cwd=tmp_path)

    def launch(rows, stream):
        dims = family_of(variant).dims(variant.params, Shape(op.axes, (rows, 3, 5)))[:7]
        steps = f"zero {4 * rows}", "allocate 64", " ".join(map(str, dims)), "free"
        return [*(f"{step} on {stream}" for step in steps), "0"]

    assert run([tmp_path / "a.out"], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout.splitlines() == [
        *(*launch(400, "0x1"), *launch(777, "0x1"), "3", "wait for all", *launch(201, "0x2")),
        *("allocate 64 on 0x2", "free on 0x2", "copy on 0x2", "wait for 0x2", "2"),
        f"{rows[1].variant} gave up on problem 1",
        "00 11 01 00 0",
    ]


@pytest.mark.gpu
def test_a_batch_is_factored_on_a_gpu():
    library, a = Exported([row_for("64x32", WARP, open_device("cuda"))]), spd(64, 32, device="cuda")
    factor, info = torch.empty_like(a).mT, torch.ones(64, dtype=torch.int32, device="cuda")
    assert library("tuned_cholesky_f32", 64, 32, a, factor, info, on_gpu=True) == OK, library.message()
    torch.testing.assert_close(factor, torch.linalg.cholesky(a))
    assert not info.any()
