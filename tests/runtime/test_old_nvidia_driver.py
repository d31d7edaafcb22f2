"""Rows that were built with a newer CUDA than the NVIDIA driver has."""

import os
from dataclasses import replace

import pytest
import torch

from tests.runtime.test_faults import OLD_DRIVER, one_warning
from tests.support.commands import python, run
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.op_files import add_rows
from tests.support.own_ops import own_op, row_of
from tests.support.parts import CHOLESKY, WARP, binary_of, hybrid, row_for, shape, spd, variant_of
from tuner.runtime.lookup import Lookup
from tuner.store.releases import Releases
from tuner.variants.build.toolchain import find_cxx
from tuner.variants.load.archive import kind_of
from tuner.variants.spec.shape import Shape
from tuner.workers.device_kind import DeviceKind

CUDA_13 = "nvcc V13.0.88 with g++ (Debian 12.2.0-14+deb12u1) 12.2.0"
TOO_NEW = "was built with CUDA 13.0, and the NVIDIA driver has only CUDA 12.8"
no_driver = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no driver")


@pytest.fixture
def on_gpu(publish, monkeypatch):
    """Publishes rows, and serves them on a GPU whose driver has CUDA 12.8."""

    def published(*rows):
        dispatch = publish(*rows)
        dispatch._router._open = lambda _: EmulatedGpu()
        return dispatch

    monkeypatch.setattr(EmulatedGpu.cuda, "driver_cuda", (12, 8))
    return published


def gpu_row(text, variant, toolchain):
    return row_for(text, variant, EmulatedGpu(), toolchain=toolchain)


def as_built_by_nvcc(row, variant, toolchain):
    """Its launches really fail here, with the status that an old driver gives."""
    binary = binary_of(variant, "sm_90")
    place = {"device": "cuda", "device_name": EmulatedGpu().name, "threads": 0, "target": "emulator"}
    return replace(row, **place, variant=variant.id, binary=binary, kind=kind_of(binary), toolchain=toolchain)


@pytest.mark.parametrize("variant", [WARP, hybrid()], ids=str)
def test_the_row_is_skipped_before_any_launch(on_gpu, launches, variant):
    dispatch, a = on_gpu(gpu_row("4x48", variant, CUDA_13)), spd(4, 48)
    expected = torch.linalg.cholesky(a)
    with one_warning(TOO_NEW), dispatch.patch_torch():
        assert TOO_NEW in dispatch.select("cholesky", batch=4, n=48).reason
        assert torch.equal(dispatch.cholesky(a), expected)
        assert torch.equal(torch.linalg.cholesky(a), expected)
    assert launches == []


@pytest.mark.parametrize("toolchain", ["nvcc V12.9.86 with g++", "nvcc V11.8.89 with g++", "nvcc unknown with g++", ""])
def test_the_next_row_serves_if_the_driver_may_be_able_to_run_it(on_gpu, launches, toolchain):
    rows = gpu_row("4x48", WARP, CUDA_13), gpu_row("4x47", WARP, toolchain)
    dispatch, a = on_gpu(*rows), spd(4, 48)
    with one_warning(TOO_NEW):
        torch.testing.assert_close(dispatch.cholesky(a), torch.linalg.cholesky(a))
    assert (dispatch.select("cholesky", batch=4, n=48).match, launches) == ("nearest", [(4, 48, 48)])
    # A search takes the same row for its incumbent.
    covering = DeviceKind(EmulatedGpu().fingerprint(), "", "", 0).covering(
        Lookup(rows, "strict"), CHOLESKY, shape("4x48")
    )
    assert [each.row for each in covering if not each.why_unusable] == [rows[1]]


def test_a_row_of_python_alone_does_not_depend_on_the_compiler(on_gpu):
    dispatch = on_gpu(gpu_row("4x48", variant_of("library", method="streams", streams=2), CUDA_13))
    assert dispatch.select("cholesky", batch=4, n=48).match == "exact"


@no_driver
@pytest.mark.parametrize("variant", [WARP, hybrid(replay=1)], ids=str)
def test_a_row_that_does_not_name_its_cuda_is_found_out_by_its_first_launch(nvcc, on_gpu, launches, variant):
    dispatch, a = on_gpu(as_built_by_nvcc(row_for(), variant, "")), spd(4, 48)
    expected = torch.linalg.cholesky(a)
    with one_warning("the launch failed with status"), dispatch.patch_torch():
        assert all(torch.equal(torch.linalg.cholesky(a), expected) for _ in range(2))
    assert (dispatch.select("cholesky", batch=4, n=48).match, len(launches)) == ("fallback", 1)


@no_driver
@pytest.mark.parametrize(("toolchain", "words"), [(CUDA_13, TOO_NEW), ("", "the launch failed with status")])
def test_an_op_that_mutates_is_applied_once(nvcc, on_gpu, tmp_path, toolchain, words):
    op = add_rows(tmp_path)
    row = row_of(op, "whole", Shape.parse(op.axes, "5x8x3"))
    dispatch = on_gpu(as_built_by_nvcc(row, op.variant("grid/BLOCK=32,UNROLL=2"), toolchain))
    total = torch.zeros(5, 8)
    with one_warning(words):
        sums = dispatch.call("add_rows", torch.zeros(5, dtype=torch.int64), 2.0, torch.ones(3, 8), total)
    assert (total.unique().tolist(), sums.tolist()) == ([2], [16] * 5)


def test_the_status_counts_whatever_a_template_calls_it(on_gpu, tmp_path):
    op = own_op(tmp_path)
    header = tmp_path / "scaled.cuh"
    own_words = 'static const char* describe(int) { return "failed"; }\n  static int run(const tuner::Call& call) {'
    header.write_text(
        header.read_text().replace("static int run(const tuner::Call& call) {", f"{own_words} return 35;")
    )
    variant = next(
        each for each in op.legal(Shape.parse(op.axes, "5x3"), EmulatedGpu().target) if each.family == "grid"
    )
    row = row_of(op, "whole/order=left", Shape.parse(op.axes, "5x3"), device="cuda", target="emulator", threads=0)
    row = replace(row, device_name=EmulatedGpu().name, variant=variant.id, binary=binary_of(variant, "emulator"))
    x, s = torch.randn(5, 3), torch.randn(3)
    with one_warning(OLD_DRIVER):
        assert torch.equal(on_gpu(row).call("scaled", x, s), x * s * s)


def test_the_real_runtime_agrees_about_a_stand_in_for_the_driver(nvcc, store, tmp_path):
    """The stand-in has only the one function that both we and CUDA's static runtime ask first."""
    older = int(nvcc.version.removeprefix("nvcc V").partition(".")[0]) - 1
    source = f'extern "C" int cuDriverGetVersion(int* version) {{ *version = {older}080; return 0; }}'
    (tmp_path / "driver.cpp").write_text(source)
    run([*find_cxx().command, "-shared", "-fPIC", tmp_path / "driver.cpp", "-o", tmp_path / "libcuda.so.1"])
    rows = [as_built_by_nvcc(row_for(text), WARP, named) for text, named in (("4x48", nvcc.version), ("4x16", ""))]
    Releases(store).publish(rows)
    code = """
import torch, tuner
from tests.support.emulated_gpu import EmulatedGpu, Gpu
EmulatedGpu.cuda_version = Gpu.cuda_version
dispatch = tuner.load_dispatch()
dispatch._router._open = lambda _: EmulatedGpu()
for n in (48, 16):
    assert dispatch.cholesky(4 * torch.eye(n).repeat(4, 1, 1)).sum() == 8 * n
    print(dispatch.select("cholesky", batch=4, n=n).reason)
"""
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    by_version, by_status = python(code, LD_LIBRARY_PATH=path).splitlines()
    assert f"the NVIDIA driver has only CUDA {older}.8" in by_version
    assert f"status 35: {OLD_DRIVER}" in by_status
