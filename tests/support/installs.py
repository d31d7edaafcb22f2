"""What the package and its manual say about installing, and the check of a serving install."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib

from tests.support.commands import ROOT, run

DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
PROGRAM = """
import importlib.util, torch, tuner
assert not any(map(importlib.util.find_spec, ("ray", "optuna", "scipy")))
torch.set_num_threads(1)
a = 4 * torch.eye(64).expand(64, 64, 64)
dispatch = tuner.load_dispatch()
print(dispatch.select("cholesky", batch=64, n=64).match, dispatch.cholesky(a).sum().item())
print(torch.linalg.cholesky(a).sum().item())
"""


def serving_packages():
    """The requirements in the manual's serving install, whose second command adds this package alone."""
    manual = (ROOT / "docs/installing.md").read_text()
    (packages,) = re.findall(r"^pip install (.*)\npip install --no-deps \.$", manual, re.MULTILINE)
    return shlex.split(packages)


def copy_of_checkout(copy):
    """A build leaves files beside the source, so it is given a copy."""
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "*.so", "__pycache__"))
    for made in ("build", "dist"):  # only at the top, because variants/build is source
        shutil.rmtree(copy / made, ignore_errors=True)
    return copy


def without_checkout():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def check_serving(python, folder):
    """The store must have a row for Cholesky at 64x64 with one thread. No compiler is on the path."""
    tuner, options = (
        python.with_name("tuner"),
        {"cwd": folder, "env": without_checkout() | {"PATH": "", "TUNER_CACHE": "none"}},
    )
    served = run([tuner, "run", "--record", "calls.csv", "--", python, "-c", PROGRAM], **options)
    assert (served.stdout.split(), served.stderr) == (["exact", "8192.0", "8192.0"], "")
    assert "64x64" in (folder / "calls.csv").read_text()
    assert "64x64" in run([tuner, "show"], **options).stdout
    verified = subprocess.run([tuner, "verify", "--json"], capture_output=True, text=True, **options)
    assert verified.stdout, verified.stderr
    assert {each["status"] for each in json.loads(verified.stdout)["results"]} in (
        {"ok"},
        {"slow"},
    )  # its times are real
    (refusal,) = run([tuner, "search", "--shape", "2x4"], status=1, **options).stderr.splitlines()
    assert re.search("needs the Python module (ray|optuna|scipy|threadpoolctl).*without --no-deps", refusal)
    early = run([tuner, "tune", "--", python, "-c", "print('ran')"], status=1, **options)
    assert (early.stdout, "needs the Python module ray" in early.stderr) == ("", True)
    assert "A search needs: ray, optuna, scipy" in run([tuner, "doctor"], status=1, **options).stdout
