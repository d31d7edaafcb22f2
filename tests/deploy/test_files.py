"""What can be checked of the deployment files without starting anything."""

import re
import shlex
import shutil
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.deploy.parts import DEPLOY, install_commands, instructions, manifest, needs, pod_templates
from tests.support.commands import ROOT, run
from tuner.cli import parser


def test_the_manifest_and_the_image_agree_with_each_other_and_with_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (install,) = (shlex.split(text) for text in instructions("RUN") if text.startswith("pip install"))
    ours, ray = Requirement(install[-2].replace(".", project["name"])), Requirement(install[-1])
    (allowed,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "ray")
    version = manifest()["RayCluster"]["spec"]["rayVersion"]
    assert (ray.extras, str(ray.specifier), version in allowed.specifier) == ({"default"}, f"=={version}", True)
    assert "cuda" in ours.extras <= project["optional-dependencies"].keys()
    images = {container["image"] for each in pod_templates() for container in each["spec"]["containers"]}
    assert images == {re.search(r" -t (\S+)", (DEPLOY / "Dockerfile").read_text())[1]}
    assert [str(pod_templates()[-1]["spec"]["securityContext"]["fsGroup"])] == instructions("USER")


def test_the_manifest_follows_the_schemas_of_kubernetes():
    """RayCluster's schema is in no package, so only its pod templates are checked."""
    schemas = pytest.importorskip("kubernetes_validate")
    templates = [{"apiVersion": "v1", "kind": "PodTemplate", "template": each} for each in pod_templates()]
    for resource in (*templates, *(each for kind, each in manifest().items() if kind != "RayCluster")):
        schemas.validate(resource, "1.30", strict=True)
    templates[0]["template"]["spec"]["containers"][0]["resource"] = {}
    with pytest.raises(schemas.ValidationError):
        schemas.validate(templates[0], "1.30", strict=True)


@needs("hadolint")
def test_hadolint_accepts_the_dockerfile():
    assert run(["hadolint", DEPLOY / "Dockerfile"]).stdout == ""


@needs("shellcheck")
def test_shellcheck_accepts_the_slurm_script():
    assert run(["shellcheck", DEPLOY / "tuner.sbatch"]).stdout == ""


def test_the_slurm_scripts_examples_are_commands():
    examples = re.findall(r"(?:sbatch|'tuner) (search [^'}\n]*)", (DEPLOY / "tuner.sbatch").read_text())
    assert {tuple(parser().parse_args(each.split()).suite) for each in examples} == {("cholesky15",)}


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    text = (DEPLOY / "tuner.service").read_text().replace("/opt/tuner/bin", str(install_commands(tmp_path / "bin")))
    (unit := tmp_path / "tuner.service").write_text(text)
    # A key that systemd does not know only causes a warning, which names the file.
    assert "tuner.service" not in run(["systemd-analyze", "verify", unit]).stderr
    unit.write_text(text.replace("KillMode", "KillMood"))
    assert "tuner.service" in run(["systemd-analyze", "verify", unit]).stderr


@pytest.mark.full
def test_the_files_that_the_image_copies_make_the_whole_package(tmp_path):
    source = tmp_path / "src"
    source.mkdir()
    for *names, target in map(str.split, instructions("COPY")):
        for name in names:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, source / target, symlinks=True)
            else:
                shutil.copy(ROOT / name, source / target)
    run([sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('..')"], cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    files = set(zipfile.ZipFile(wheel).namelist())
    assert {"tuner/service/nightly.py", "tuner/store/table.py", "tuner/variants/include/tuner/abi.h"} <= files
