"""The package in new environments, with the oldest and the newest versions that it claims. Run `.ci/full versions`.

Whatever may start Ray runs in a network that has nothing but loopback.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.commands import ROOT, run
from tests.support.installs import DEPENDENCIES, check_serving, copy_of_checkout, serving_packages, without_checkout
from tests.support.namespaces import only_loopback
from tuner.workers.packages import CONFINABLE_RAYS

pytestmark = pytest.mark.full
OLDEST_PYTHON, NEWEST_PYTHON = "3.11", "3.14"
UV = Path(sys.executable).with_name("uv")
TRACE = "tests/workers/ray/test_processes.py::test_a_search_names_no_address_but_loopback"
# These lean most on torch's, Ray's, Optuna's, pyarrow's and Python's own behaviour.
SAMPLE = [
    "tests/runtime/test_private_torch.py",
    "tests/runtime/test_cholesky.py",
    "tests/runtime/test_export.py",
    "tests/runtime/test_patch.py",
    "tests/store/test_formats.py",
    "tests/cli/test_exports.py",
    "tests/cli/test_tune.py::test_ctrl_c_goes_on_to_tune_at_the_programs_own_dtype_and_threads",
    "tests/search/sampling/test_samplers.py::test_each_point_is_proposed_once_and_then_none",
    "tests/search/sampling/test_samplers.py::test_it_is_an_ordinary_optuna_sampler",
    "tests/workers/ray/test_cluster.py::test_a_search_finishes_while_one_of_two_nodes_is_killed",
    "tests/workers/ray/test_session.py",
]


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self):
        return self.folder / "bin/python"

    def install(self, *words):
        run([UV, "pip", "install", "--python", self.python, *words], timeout=1800)

    def versions(self):
        listed = json.loads(run([UV, "pip", "list", "--python", self.python, "--format", "json"]).stdout)
        return {each["name"]: each["version"] for each in listed}

    def run(self, *words, cwd, path=""):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        return run([*only_loopback(), *words], cwd=cwd, env=variables | {"PYTHONPATH": str(path)}, timeout=1800).stdout

    def test(self, *words, path=""):
        """Runs tests of the checkout, and returns pytest's closing line."""
        said = self.run(
            self.python, "-m", "pytest", "-q", "--full", "-p", "no:cacheprovider", *words, cwd=ROOT, path=path
        )
        return said.splitlines()[-1]


@pytest.fixture(scope="module")
def new_environment(tmp_path_factory):
    if not UV.exists():
        pytest.skip("needs uv")
    folder = tmp_path_factory.mktemp("environments")

    def make(name, python):
        if subprocess.run([UV, "python", "find", python], capture_output=True).returncode:
            assert shutil.which("micromamba"), f"install Python {python}, or micromamba, which can fetch it"
            run(["micromamba", "create", "-qy", "-p", folder / python, "-c", "conda-forge", f"python={python}"])
            python = folder / python / "bin/python"
        run([UV, "venv", "--seed", "--python", python, folder / name])
        return Environment(folder / name)

    yield make
    shutil.rmtree(folder)  # it holds about 12 GB


@pytest.fixture(scope="module")
def oldest(new_environment):
    """A user's environment before this package is installed. Its Ray has the `default` extra, as most have."""
    found = new_environment("oldest", OLDEST_PYTHON)
    found.install("--resolution", "lowest-direct", *DEPENDENCIES, f"ray[default]>={CONFINABLE_RAYS[0]}")
    found.install("pytest", "pytest-xdist", "hypothesis")
    return found


def test_installing_beside_the_oldest_versions_changes_none_and_the_main_job_runs(oldest, tmp_path):
    before = oldest.versions()
    for each in map(Requirement, DEPENDENCIES):
        if each.name in ("torch", "ray", "optuna"):
            (least,) = (bound.version for bound in each.specifier if bound.operator == ">=")
            assert Version(before[each.name]).release[:2] == Version(least).release
    run([oldest.python, "-m", "pip", "install", copy_of_checkout(tmp_path / "checkout")], env=without_checkout())
    after = oldest.versions()
    assert after.pop("variant-tuner")
    assert after == before
    report = json.loads(oldest.run(oldest.folder / "bin/tuner", "search", "--shape", "8x2048", "--json", cwd=tmp_path))
    assert (report["release"], report["errors"], report["results"][0]["trials_failed"]) == (1, [], 0)


def test_the_sample_passes_with_the_oldest_versions(oldest):
    _print_versions(oldest, oldest.test(*SAMPLE))


@pytest.mark.parametrize("version", CONFINABLE_RAYS)
def test_each_ray_stays_on_loopback(oldest, version, tmp_path):
    oldest.install("--no-deps", "--target", tmp_path / "ray", f"ray=={version}.*")
    imported = oldest.run(oldest.python, "-c", "import ray; print(ray.__version__)", cwd=ROOT, path=tmp_path / "ray")
    assert imported.startswith(f"{version}.")
    assert oldest.test("-n0", TRACE, path=tmp_path / "ray").startswith("1 passed")
    shutil.rmtree(tmp_path / "ray")


def test_the_newest_versions_serve_without_the_tuning_packages_and_then_tune(oldest, new_environment, tmp_path):
    """The table comes from the oldest versions, as a serving machine's may."""
    search = ("search", "--shape", "64x64", "--device", "cpu", "--threads", 1, "--trials", 1)
    oldest.run(oldest.python, "-m", "tuner", *search, cwd=tmp_path, path=ROOT)
    newest, checkout = new_environment("newest", NEWEST_PYTHON), copy_of_checkout(tmp_path / "checkout")
    newest.install(*serving_packages())
    newest.install("--no-deps", checkout)
    check_serving(newest.python, tmp_path)

    newest.install(checkout, "ray[default]", "pytest", "pytest-xdist", "hypothesis")
    assert newest.versions()["ray"].startswith(f"{CONFINABLE_RAYS[-1]}.")
    _print_versions(newest, newest.test(*SAMPLE, TRACE))


def _print_versions(environment, outcome):
    versions, python = environment.versions(), run([environment.python, "--version"]).stdout.strip()
    print(f"\n{python}, {', '.join(f'{name} {versions[name]}' for name in ('torch', 'ray', 'optuna'))}: {outcome}")
