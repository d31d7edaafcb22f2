"""Triton's configs compile for a GPU target on a machine without one."""

import json
import sys

import pytest
import torch

from tests.support.commands import ROOT, environment, run
from tests.support.launches import IMPORTS, launch_of, module_of, op_of
from tuner.cli import main
from tuner.inspection.triton_compiles import compile_each
from tuner.variants.spec.targets import get_target

pytestmark = pytest.mark.usefixtures("triton")
KERNEL = """
@triton.jit
def square(tile):
    return tl.sum(tl.dot(tile, tile))

@triton.autotune([triton.Config({"SIDE": n}, num_warps=warps) for n, warps in ((16, 4), (17, 4), (16, 64))], key=[])
@triton.jit
def kernel(x, y, n, scale, nothing, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)
    tl.store(y, scale * square(tl.load(x + at[:, None] * n + at[None, :])))
"""


def test_a_config_compiles_or_says_why_it_cannot_run(tmp_path):
    x = torch.zeros(32, 32, dtype=torch.float16, device="cuda" if torch.cuda.is_available() else "cpu")
    op = op_of(tmp_path, launch_of(module_of(tmp_path, KERNEL).kernel, (1,), x, x[0, 1:], 32, 0.5, None))
    wanted, target = [(variant, op.shape) for variant in op.family.variants()], get_target("sm_80")
    fits, invalid, large = compile_each(wanted, target)
    assert (fits.refusal, ".target sm_80" in fits.ptx, "mma.sync" in fits.ptx) == ("", True, True)
    assert "power of 2" in invalid.refusal
    assert large.refusal.startswith(("OutOfResources: it needs 2,048 threads", "PTXASError"))


@pytest.mark.full
def test_a_build_drops_what_does_not_fit_and_leaves_the_rest_where_a_launch_finds_it(tmp_path):
    """A real launch is taken as far as it goes without a GPU."""
    code = f"""{IMPORTS}{KERNEL}
import dataclasses, types
from tests.support.launches import launch_of, listed
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.launches.packing import Unpacker
from tuner.variants.ops.custom.launch_op import launch_op
from tuner.variants.spec.targets import get_target
from tuner.workers.building import build_at_once

x = torch.zeros(32, 32, dtype=torch.float16)
launch = launch_of(kernel, (1,), x, x[0, 1:], 96, 0.5, None)
op, target = launch_op(launch.describe(listed(launch))), get_target("sm_90")
small = dataclasses.replace(target, shared_bytes=64)
print(*(build_at_once(recipe_for(op.baseline_variant, each)).failure for each in (target, small)), sep="\\n")
gpu = triton.backends.compiler.GPUTarget("cuda", 90, 32)
driver = types.SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: gpu)
triton.runtime.driver.set_active(driver)
triton.knobs.compilation.listener = lambda cache_hit, **_: print(cache_hit)
copy = Unpacker(op.description.functions).function(0)
copy.run(**launch.named, **launch.settings(launch.configs[0]), grid=(1,), warmup=True)
"""
    (tmp_path / "build.py").write_text(code)
    variables = environment(TRITON_INTERPRET=0, TRITON_CACHE_DIR=tmp_path)
    fits, large, was_cached = run([sys.executable, tmp_path / "build.py"], env=variables).stdout.splitlines()
    assert (fits, "bytes of shared memory, and sm_90 has 64" in large, was_cached) == ("None", True, "True")


@pytest.mark.full
def test_source_and_check_take_an_op_files_family(capsys):
    example = ["--op", str(ROOT / "examples/rms_norm/rms_norm_op.py"), "--target", "sm_90", "--json"]
    assert main(["check", *example, "--sample", "1"]) == 0
    (checked,) = json.loads(capsys.readouterr().out)["checks"]
    assert main(["source", checked["variant"], "--ptx", *example]) == 0
    assert (checked["outcome"], ".target sm_90a" in json.loads(capsys.readouterr().out)["ptx"]) == ("ok", True)
