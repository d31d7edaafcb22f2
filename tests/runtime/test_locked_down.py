"""Serving where no temporary folder allows code, or none can be written to. The mounts are real."""

import csv
import shutil
import subprocess
import sys

import pytest
import torch

from tests.support.commands import TUNER, environment, run
from tests.support.dense import serving_row
from tests.support.parts import row_for
from tuner.store.releases import Releases

PRIVATE = ["unshare", "--mount", "--map-root-user", "sh", "-euc"]
# Each folder stays in view, because the store and perhaps the checkout are in one of them.
RESTRICT = "for folder in {}; do mount --rbind $folder $folder; mount -o remount,bind,{} $folder; done; "
NO_CODE = RESTRICT.format('"$TMPDIR"', "noexec")
NO_WRITING = RESTRICT.format('"$TMPDIR" /tmp /var/tmp', "ro") + "cd /proc; "  # Python would use the current folder
# Two kernels are loaded one after the other, so that the second one reuses the first one's file descriptor.
PROGRAM = """
import os, torch, tuner
torch.set_num_threads(1)
dispatch, a = tuner.load_dispatch(), 4 * torch.eye(8)
files = len(os.listdir("/proc/self/fd"))
print(dispatch.cholesky(a).trace().item(), dispatch.cholesky_inverse(a).trace().item())
print(sum("memfd:tuner" in line and "r-xp" in line for line in open("/proc/self/maps")))
print(len(os.listdir("/proc/self/fd")) - files)
"""


@pytest.fixture
def locked_down(store, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own")
    Releases(store).publish([row_for("1x8", threads=1), serving_row("cholesky_inverse", torch.float32)])
    (tmp_path / "tmp").mkdir()

    def run_after(mounts, *command, status=0):
        variables = environment(TMPDIR=tmp_path / "tmp", TEMP="", TMP="", OMP_NUM_THREADS=1)
        return run([*PRIVATE, mounts + 'exec "$@"', "-", *command], status, env=variables)

    return run_after


@pytest.mark.parametrize("mounts", [NO_CODE, pytest.param(NO_WRITING, marks=pytest.mark.full)], ids=["noexec", "ro"])
def test_kernels_are_loaded_from_memory(locked_down, mounts):
    done = locked_down(mounts, sys.executable, "-W", "error", "-c", PROGRAM)
    assert done.stdout.splitlines() == ["16.0 0.5", "2", "0"]


@pytest.mark.full
@pytest.mark.parametrize("mounts", [NO_CODE, NO_WRITING], ids=["noexec", "ro"])
def test_tuner_run_serves_and_records(locked_down, mounts, tmp_path):
    (output := tmp_path / "output").mkdir()
    program = "import torch; torch.linalg.cholesky(torch.eye(8))"
    writable = f'mount --bind "{output}" "{output}"; '
    done = locked_down(
        writable + mounts, *TUNER, "run", "--record", output / "shapes.csv", "--", sys.executable, "-c", program
    )
    with (output / "shapes.csv").open() as file:
        assert [(use["op"], use["match"], use["calls"]) for use in csv.DictReader(file)] == [("cholesky", "exact", "1")]
    assert done.stderr == ""


@pytest.mark.full
def test_a_recording_with_nowhere_to_count_is_refused(locked_down):
    mounts = NO_WRITING + RESTRICT.format("/dev/shm", "ro")
    done = locked_down(mounts, *TUNER, "run", "--record", "shapes.csv", "--", "true", status=2)
    assert "$TMPDIR" in done.stderr


@pytest.mark.full
def test_if_memory_will_not_do_either_calls_go_to_torch_with_a_warning(locked_down):
    program = "import torch, tuner; print(tuner.load_dispatch().cholesky(4 * torch.eye(8)).trace().item())"
    done = locked_down(NO_CODE + "mount -t tmpfs none /proc/$$/fd; ", sys.executable, "-c", program)
    assert done.stdout == "16.0\n"
    assert all(words in done.stderr for words in ("failed to map segment", "from memory", "set $TMPDIR"))
