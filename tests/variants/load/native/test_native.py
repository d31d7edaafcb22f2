"""The native cache's own code: the layouts that it assumes, its path on a GPU, and its memory and threads."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from tests.support.commands import ROOT, python, run
from tests.support.dense import serving_row
from tests.support.parts import CHOLESKY, row_for, shape, spd
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.variants.load import native
from tuner.variants.load.devices import Gpu

HERE, SOURCES, TORCH = Path(__file__).parent, ROOT / "variants/load/native", Path(torch.__file__).parent
INCLUDES = f"-I{SOURCES}", f"-I{sysconfig.get_paths()['include']}"
pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


@pytest.mark.full
def test_our_declarations_agree_with_torchs_headers():
    flags = "-std=c++20", "-fsyntax-only", "-fno-access-control", "-w", f"-I{TORCH / 'include'}"
    run(["g++", *flags, *INCLUDES, HERE / "layouts.cpp"])


def test_a_torch_with_another_layout_is_served_by_python():
    code = """
import torch
torch.library.get_kernel, get_kernel = lambda name, key: get_kernel(name, "CPU"), torch.library.get_kernel
from tuner.variants.load import native
print(native.WHY_ABSENT)
"""
    assert "does not fit this torch (the layout of a tensor, a string or a kernel has changed)" in python(code)


def test_on_a_gpu_a_route_uses_its_device_and_stream_and_reads_info_only_if_it_is_checked(store, tmp_path):
    """A kernel for the CPU stands in, under a launch that names GPU 3."""
    library = tmp_path / "gpu.so"
    linking = "-Wl,--no-as-needed", f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}", "-ltorch_python"
    run(["g++", "-shared", "-fPIC", HERE / "gpu_stand_in.cpp", *linking, "-o", library])
    Releases(store).publish([serving_row("cholesky", torch.float32)])
    code = f"""
import ctypes, pytest, torch, tuner
from tuner.runtime.operators import patch
from tuner.variants.load import native
from tuner.variants.load.plans import Launch
from tuner.variants.ops.dense.signature import Batched
from tuner.variants.spec.private_torch import native_interface

gpu, streams, entries = ctypes.CDLL("{library}"), [], []
native.routes.start(gpu._handle, *native_interface()[1:])
Entry, launch_of, alarm = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5, ctypes.c_int), Launch.of, Batched.alarm
def on_gpu(*arguments):
    launch = launch_of(*arguments)
    entries.append(Entry(lambda *given: streams.append(given[4]) or Entry(launch.run)(*given)))
    return launch._replace(gpu=3, run=ctypes.cast(entries[-1], ctypes.c_void_p).value)
Launch.of, Batched.alarm, patch._GPUS = on_gpu, lambda self, layouts, _: alarm(self, layouts, False), ("CPU",)

torch.set_num_threads(1)
dispatch, a = tuner.load_dispatch(), 4 * torch.eye(20).repeat(1, 3, 1, 1)
with dispatch.patch_torch():
    for function in (dispatch.cholesky, torch.linalg.cholesky, lambda x: torch.linalg.cholesky_ex(x).L):
        for _ in range(3):
            streams.clear()
            with torch.profiler.profile(record_shapes=True) as profile:
                factor = function(a)
        assert factor.equal(a / 2)
        events = profile.profiler.kineto_results.events()  # in torch 2.11, only these have dtypes
        reads = [each for each in events if each.name() in ("aten::copy_", "aten::_linalg_check_errors")]
        print(*streams, *[each.shapes()[0] for each in reads if each.dtypes()[0] == "int"])
    assert torch.linalg.cholesky_ex(-a).info.tolist() == [[1] * 3]
    for function in (dispatch.cholesky, torch.linalg.cholesky):
        with pytest.raises(torch.linalg.LinAlgError, match="Batch element 0"):
            function(-a)
print(ctypes.c_int.in_dll(gpu, "current_gpu").value)
"""
    # The copy of `info` on the host is flat, so it shows that torch's own check is given that one.
    assert python(code).splitlines() == ["3003 [3]", "3003 [3] [3]", "3003", "-1"]


@pytest.mark.gpu
def test_on_a_real_gpu_repeated_calls_are_right_on_any_stream_and_in_a_graph(store, launches):
    Releases(store).publish([row_for("4x32", CHOLESKY.starting_variants(shape("4x32"), Gpu().target)[0], Gpu())])
    dispatch, a, stream = load_dispatch(), spd(4, 32, device="cuda"), torch.cuda.Stream()
    wanted, before = torch.linalg.cholesky(a), native.routes.count_routes()
    stream.wait_stream(torch.cuda.current_stream())
    with dispatch.patch_torch(), torch.cuda.stream(stream):
        for face in (dispatch, torch.linalg) * 3:
            torch.testing.assert_close(face.cholesky(a), wanted)
            torch.testing.assert_close(face.cholesky_ex(a, upper=True).L, wanted.mT)
            face.cholesky_ex(a)
        assert (len(launches), native.routes.count_routes() > before) == (18, True)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            factor = torch.linalg.cholesky_ex(a).L
        a *= 4
        graph.replay()
        torch.testing.assert_close(factor, 2 * wanted)
        with pytest.raises(torch.linalg.LinAlgError, match="Batch element 0"):
            torch.linalg.cholesky(-a)


@pytest.mark.full
@pytest.mark.parametrize(("sanitizer", "runtime"), [("address,undefined", "asan"), ("thread", "tsan")])
def test_it_is_clean_while_other_threads_call_reload_fork_and_leave_the_patch(store, tmp_path, sanitizer, runtime):
    Releases(store).publish([serving_row(name, torch.float32) for name in ("cholesky", "solve_triangular")])
    module, checksum = tmp_path / "_routes.so", f"-DTUNER_SOURCES={native.routes.SOURCES}"
    flags = "-std=c++17", "-O1", "-g", "-shared", "-fPIC", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
    run(["g++", *flags, checksum, *INCLUDES, SOURCES / "routes.cpp", "-o", module])
    preloaded = [run(["g++", f"-print-file-name=lib{name}.so"]).stdout.strip() for name in (runtime, "stdc++")]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(preloaded),
        "ASAN_OPTIONS": "detect_leaks=0",
        # torch is not instrumented, so its own atomics would look like races.
        "TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0 ignore_noninstrumented_modules=1",
    }
    command = ["setarch", "-R", sys.executable, HERE / "stress.py", module, store]
    assert run(command, env=environment).stdout == "[] True\n"
