"""From a running program to the daemon, through a night, and back to the program."""

import json
import sys

import pytest

from tests.support.commands import Running, wait_until
from tests.support.daemon import TOKEN, Daemon
from tests.support.own_ops import own_op, row_of
from tuner.runtime.guest import PERIOD_VARIABLE
from tuner.store.jobs import Jobs
from tuner.store.releases import Releases
from tuner.store.uploads import Uploads
from tuner.variants.spec.shape import Shape

PROGRAM = """
import os, sys, time, torch, tuner
torch.set_num_threads(1)
dispatch = tuner.load_dispatch()
x, s = torch.randn(40, 8), torch.randn(8)
a, b = 4 * torch.eye(9).repeat(64, 1, 1), torch.ones(64, 9, 1, dtype=torch.float64)
while not os.path.exists(sys.argv[1]):
    factor = torch.linalg.cholesky(a)
    torch.testing.assert_close(torch.cholesky_solve(b, factor.double()), b / 4)
    torch.testing.assert_close(dispatch.call("scaled", x, s), x * s * s)
    time.sleep(0.5)
"""
CALLED = {("cholesky", "float32"), ("cholesky_solve", "float64"), ("scaled", "float32")}


@pytest.mark.full
def test_a_night_tunes_what_a_running_program_calls_and_the_program_picks_it_up(store, tmp_path):
    op = own_op(tmp_path)
    # A program can call a user's op once the table has any row of it.
    Releases(store).publish([row_of(op, op.baseline_variant.id, Shape.parse(op.axes, "2x2"))])

    def uploaded(*matches):
        rows = Uploads(store)._read("SELECT op, dtype, match FROM uses")
        return {(op, dtype) for op, dtype, match in rows if match in matches}

    with Daemon(store, config=f"schedule = false\nops = [{json.dumps(str(tmp_path / 'scaled.py'))}]") as daemon:
        command = ("--table", daemon.url, "--record", daemon.url, "--", sys.executable, "-c", PROGRAM, tmp_path / "end")
        with Running("run", *command, TUNER_TOKEN=TOKEN, **{PERIOD_VARIABLE: 0.5}) as program:
            wait_until(lambda: uploaded("fallback") == CALLED)
            night = daemon.ended(Jobs(store).add("nightly", {}).id)
            assert (night["state"], night["result"]["release"]) == ("done", 2), night
            assert {(each["op"], each["dtype"]) for each in night["result"]["results"]} == CALLED
            wait_until(lambda: uploaded("exact") == CALLED)
            (tmp_path / "end").touch()
            program.finish()
