"""Triton compiles inside a launch. That is not a hang, and a config that it refuses harms no worker."""

import sys

import pytest
import torch

from tests.support.commands import environment, run
from tests.support.op_files import add_rows, gate
from tests.support.own_ops import own_op, row_of
from tuner import load_dispatch
from tuner.measure.failures import Fatal, Unsupported
from tuner.store.releases import Releases
from tuner.variants.spec.shape import Shape

pytestmark = pytest.mark.usefixtures("triton")
ERRORS = {
    "OutOfResources": "runtime.errors.OutOfResources(300_000, 232_448, 'shared memory')",
    "PTXASError": "runtime.errors.PTXASError('Insufficient registers')",
    "CompileTimeAssertionFailure": "compiler.errors.CompileTimeAssertionFailure(None, None, 'BLOCK is too small')",
}
# The limit is 0.2 s, and the compiler takes 1 s.
COMPILES_AND_THEN_HANGS = """
import math, time, triton.compiler
from tuner.measure.watchdog import ExitingWatchdog
triton.compiler.compile = time.sleep
with ExitingWatchdog().watching(0.2, math.inf):
    from triton.compiler import compile  # as a kernel does at its first launch
    compile(1)
    print("compiled", flush=True)
    time.sleep(300)
"""


def test_compiling_is_not_a_hang_but_the_launch_after_it_may_be(tmp_path):
    done = run([sys.executable, "-c", COMPILES_AND_THEN_HANGS], status=1, env=environment(TRITON_INTERPRET=0))
    assert (done.stdout, "Timeout (0:00:00.2" in done.stderr) == ("compiled\n", True)


def raising(error):
    return f"    import triton.compiler.errors, triton.runtime.errors\n    raise triton.{error}\n"


@pytest.mark.parametrize("name", ERRORS)
def test_a_config_that_triton_refuses_fails_and_spares_the_worker(tmp_path, name):
    mutating = add_rows(tmp_path / "mutating", ("def at_once(", f"def at_once(*given):\n{raising(ERRORS[name])}def _("))
    pure = own_op(tmp_path, ("order):\n", f"order):\n{raising(ERRORS[name])}"))
    for finding in (gate(mutating, "whole", "4x5x8"), gate(pure, "whole/order=left", "5x3")):
        assert (type(finding), name in finding.message) == (Unsupported, True), finding


def test_any_other_error_of_tritons_replaces_the_worker(tmp_path):
    op = own_op(tmp_path, ("order):\n", "order):\n" + raising("runtime.errors.InterpreterError('no')")))
    assert isinstance(gate(op, "whole/order=left", "5x3"), Fatal)


def test_a_program_gets_the_reference_where_a_published_config_does_not_compile(tmp_path, store):
    op = own_op(tmp_path, ("order):\n", f"order):\n{raising(ERRORS['OutOfResources'])}"))
    Releases(store).publish([row_of(op, "whole/order=left", Shape.parse(op.axes, "5x3"))])
    inputs, dispatch = (torch.randn(5, 3), torch.randn(3)), load_dispatch()
    assert dispatch.select(op.name, **Shape.parse(op.axes, "5x3")).match == "exact"
    assert torch.equal(dispatch.call(op.name, *inputs), *op.binding.baseline(*inputs))
