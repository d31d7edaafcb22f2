"""The files in examples/deploy, and a place to run their commands where there is no network but loopback."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support.commands import ROOT, TUNER, environment
from tuner.measure.device_lock import lock_folder
from tuner.workers.ray.session import LOOPBACK

DEPLOY = ROOT / "examples" / "deploy"
# Ray's own command, confined to loopback. It would then refuse to start a second node, so that one check is changed.
RAY = """
import types
from tuner.measure.device_lock import lock_folder
from tuner.workers.ray.session import confine_to_loopback
confine_to_loopback()
from ray.scripts import scripts
scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
scripts.main()
"""
# `until_true COMMAND` repeats the command until it succeeds, or until the latest background process has ended.
PRELUDE = """
ip link set lo up
hostname localhost
mount -t tmpfs -o mode=700 none "$LOCKS"
until_true() { until "$@"; do kill -0 $!; sleep 0.5; done; }
"""


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def manifest():
    return {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text())}


def pod_templates():
    """Those of the head, the workers and the nightly run."""
    kinds = manifest()
    cluster = kinds["RayCluster"]["spec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"], kinds["CronJob"]["spec"]["jobTemplate"]["spec"]]
    return [group["template"] for group in groups]


def instructions(name):
    """The text of each of the Dockerfile's instructions of this name."""
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    return [line.removeprefix(f"{name} ") for line in lines if line.startswith(f"{name} ")]


def install_commands(folder):
    """Writes `tuner` and `ray` into a new folder, and returns it."""
    folder.mkdir()
    for name, command in {"tuner": TUNER, "ray": [sys.executable, "-c", RAY]}.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def run_isolated(script, folder, **variables):
    """Runs a bash script in `folder`, as on a machine of its own: no network, its own device locks, no process left."""
    as_user = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    isolated = ["unshare", *as_user, "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("ip") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs ip, and namespaces of its own")
    path = f"{install_commands(folder / 'bin')}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(dir="/tmp") as short, (folder / "log").open("w") as log:
        own = {"PATH": path, "HOME": folder, "RAY_TMPDIR": short, "LOCKS": lock_folder()}
        own["RAY_OVERRIDE_RESOURCES"] = '{"TPU": 0}'  # otherwise Ray asks a metadata address
        command = [*isolated, "bash", "-euc", PRELUDE + script]
        options = {"cwd": folder, "env": environment(**(LOOPBACK | own | variables)), "stdout": log, "stderr": log}
        status = "a time-out"
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = subprocess.run(command, timeout=400, **options).returncode
    said = Path(log.name).read_text()
    assert status == 0, said + "".join(path.read_text() for path in folder.glob("*.log"))
    return said
