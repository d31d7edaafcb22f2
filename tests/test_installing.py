"""The package as a user gets it, run outside the checkout among files that could shadow ours."""

import importlib.metadata
import json
import os
import shutil
import site
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.commands import run
from tests.support.installs import DEPENDENCIES, check_serving, copy_of_checkout, serving_packages, without_checkout
from tuner.workers.packages import CONFINABLE_RAYS, TUNING_PACKAGES

USE = """
import torch, tuner, store
from tuner.variants.load import native
assert not native.WHY_ABSENT
torch.set_num_threads(1)
dispatch = tuner.load_dispatch()
print(tuner.__file__, store.MINE, dispatch.select("cholesky", batch=64, n=64).match)
print(dispatch.cholesky(4 * torch.eye(64).expand(64, 64, 64)).sum().item())
"""


@pytest.fixture
def repository(tmp_path):
    """The working tree as a fresh git repository, so that what is not committed yet counts too."""
    copy = copy_of_checkout(tmp_path / "repository")
    for words in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "."],
    ):
        run(["git", *words], cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_search_and_load(source, repository, tmp_path):
    environment = without_checkout()
    python, folder = tmp_path / "env" / "bin" / "python", tmp_path / "project"
    # A new environment that borrows this one's dependencies, but not its .pth files, and so not the checkout.
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"])
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip, offline = [python, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index", "-q"]
    if source == "wheel":
        run([*pip, "wheel", *offline, "-w", tmp_path, repository], env=environment, cwd=tmp_path)
        (wanted,) = tmp_path.glob("*.whl")
        names = set(zipfile.ZipFile(wanted).namelist())
        assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"tuner"}
        kept = [
            path for top in ("variants", "store", "service") for path in (repository / top).rglob("*") if path.is_file()
        ]
        assert {f"tuner/{path.relative_to(repository)}" for path in kept} <= names
    else:
        wanted = f"variant-tuner @ git+file://localhost{repository}"
    run([*pip, "install", "--ignore-installed", *offline, wanted], env=environment, cwd=tmp_path)
    shutil.rmtree(repository)

    folder.mkdir()
    (folder / "store.py").write_text("MINE = 'mine'")
    for name in ("service", "variants", "profile"):
        (folder / f"{name}.py").write_text("raise SystemExit('the user\\'s own file was imported')")
    environment["PATH"] = os.pathsep.join([environment["PATH"], str(Path(sys.executable).parent)])  # for ninja
    search = [
        python.with_name("tuner"),
        "search",
        "--shape",
        "64x64",
        "--device",
        "cpu",
        "--threads",
        1,
        "--trials",
        1,
        "--json",
    ]
    report = json.loads(run(search, cwd=folder, env=environment | {"TUNER_CACHE": "cache"}).stdout)
    assert (report["release"], len(list(folder.glob("cache/*.so")))) == (1, 1)
    (folder / "profile.py").unlink()
    printed = run([python, "-c", USE], cwd=folder, env=environment | {"PATH": "", "TUNER_CACHE": "none"}).stdout
    assert printed.split() == [str(packages / "tuner" / "__init__.py"), "mine", "exact", "8192.0"]

    if source == "wheel":  # now the environment borrows only what a serving install has
        (packages / "borrowed.pth").write_text(str(linked(serving_packages(), tmp_path / "serving")))
        check_serving(python, tmp_path)


def test_with_no_compiler_the_package_builds_without_its_extension(repository, tmp_path):
    environment = without_checkout() | {"CC": "false", "CXX": "false"}
    offline = "--no-deps", "--no-build-isolation", "--no-index", "-q"
    run([sys.executable, "-m", "pip", "wheel", *offline, "-w", tmp_path, repository], env=environment, cwd=tmp_path)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert ("tuner/runtime/serving.py" in names, [name for name in names if name.endswith(".so")]) == (True, [])


def linked(requirements, folder):
    """A folder of links to these installed packages, and to those that they require."""
    folder.mkdir()
    waiting, seen = list(map(Requirement, requirements)), set()
    while waiting:
        requirement = waiting.pop()
        package = importlib.metadata.distribution(requirement.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"} - seen:
            (folder / top).symlink_to(package.locate_file(top))
            seen.add(top)
        for each in map(Requirement, package.requires or ()):
            wanted = not each.marker or any(each.marker.evaluate({"extra": one}) for one in ("", *requirement.extras))
            if wanted and str(each) not in seen:
                waiting.append(each)
                seen.add(str(each))
    return folder


def test_the_serving_packages_have_the_ranges_of_the_dependencies():
    assert set(serving_packages()) < set(DEPENDENCIES)
    assert not {Requirement(each).name for each in serving_packages()} & set(TUNING_PACKAGES)


def test_pip_installs_no_ray_that_would_be_refused():
    (ray,) = (each for each in map(Requirement, DEPENDENCIES) if each.name == "ray")
    versions = [f"{major}.{minor}" for major in (2, 3) for minor in range(200)]
    assert tuple(ray.specifier.filter(versions)) == CONFINABLE_RAYS
