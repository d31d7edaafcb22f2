"""A user's template gets the checks too, and its host code may be any C++."""

import pytest
import torch

from tests.support.own_ops import GRID, read_op, write_op
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import KernelError
from tuner.variants.load.devices import Emulator
from tuner.variants.load.kernel import Kernel

LAUNCH = "return tuner::cuda::Launcher(scale, Threads, 0, call.stream)(tuner::ceil_div(a.size, Threads), a);"
FROM_ANOTHER_THREAD = f"""std::atomic<int> status{{-2}};
    std::thread([&] {{ int unset = -2; status.compare_exchange_strong(unset, [&] {{ {LAUNCH} }}()); }}).join();
    return status.exchange(0);"""
WITH_NO_CUDA = """#include "tuner/abi.h"
template <int Threads>
struct Grid {
  static bool supports(const int64_t*) { return true; }
  static int64_t workspace(const int64_t*, int) { return 0; }
  static const char* describe(int) { return ""; }
  static int run(const tuner::Call& call) {
    float* const* buffers = reinterpret_cast<float* const*>(call.buffers);
    for (int e = 0; e < 15; ++e) buffers[2][e] = buffers[0][e] * buffers[1][e % 3] * buffers[1][e % 3];
    return 0;
  }
};
"""


def assert_right(folder, text):
    write_op(folder)
    (folder / "scaled.cuh").write_text(text)
    op, emulator, x, s = read_op(folder / "scaled.py"), Emulator(), torch.randn(5, 3), torch.randn(3)
    kernel = Kernel(op, build(recipe_for(op.variant("grid/threads=32"), emulator.target)), emulator)
    torch.testing.assert_close(kernel(x, s), x * s * s)


def test_an_overrun_through_a_pointer_in_a_struct_is_found(tmp_path):
    with pytest.raises(KernelError, match="reads out of bounds: 4 bytes at offset 60 of the buffer `input 0`"):
        assert_right(tmp_path, GRID.replace("a.x[e]", "a.x[e + 1]"))


def test_host_code_may_use_threads_and_atomics(tmp_path):
    assert LAUNCH in GRID
    assert_right(tmp_path, "#include <atomic>\n#include <thread>\n" + GRID.replace(LAUNCH, FROM_ANOTHER_THREAD))


def test_a_template_need_not_include_cuda(tmp_path):
    assert_right(tmp_path, WITH_NO_CUDA)
