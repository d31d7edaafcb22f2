"""The deployment files' own commands, each on loopback with its environment. CPUs stand in for the GPUs."""

import json
import os
import re
import secrets
import shlex
import tomllib

import pytest

from tests.deploy.parts import DEPLOY, instructions, manifest, needs, pod_templates, run_isolated
from tests.support.own_ops import write_op
from tuner.store.releases import Releases

pytestmark = pytest.mark.full
SMALL_NIGHT = 'op = "op/scaled.py"\nshapes = ["2x4"]\ndevices = ["cpu"]\nthreads = 1\n'


def assignments(variables):
    return shlex.join(f"{name}={value}" for name, value in variables.items())


@needs("wget")
def test_the_pods_of_the_manifest(store, tmp_path):
    """KubeRay writes the commands and probes of the head and the workers, so this test writes them as it does."""
    for module in ("aiohttp", "aiohttp_cors", "grpc", "opencensus", "opentelemetry.sdk"):
        pytest.importorskip(module, reason="needs ray[default], as the image has")
    kinds, (nightly,) = manifest(), pod_templates()[-1]["spec"]["containers"]
    name, cluster = kinds["RayCluster"]["metadata"]["name"], kinds["RayCluster"]["spec"]
    secret = {(name, "auth_token"): secrets.token_hex(16)}
    of_cluster = {"RAY_AUTH_MODE": cluster["authOptions"]["mode"], "RAY_AUTH_TOKEN": secret[name, "auth_token"]}
    of_nightly = {
        each["name"]: each.get("value") or secret[tuple(map(each["valueFrom"]["secretKeyRef"].get, ("name", "key")))]
        for each in nightly["env"]
    }
    of_image = dict(word.split("=") for text in instructions("ENV") for word in text.split())
    mounts = {each["name"]: each["mountPath"] for each in nightly["volumeMounts"]}
    assert of_image.pop("TUNER_STORE") == mounts["store"]

    def here(text):
        return text.replace(f"{name}-head-svc", "127.0.0.1").replace(f"{mounts['config']}/", f"{tmp_path}/")

    def start(group, *more):
        words = [f"--{key}={value}" for key, value in group["rayStartParams"].items()]
        command = shlex.join(["ray", "start", "--block", "--object-store-memory=80000000", *words, *more])
        return f"env {assignments(of_cluster)} {command}"

    config = tomllib.loads(here(kinds["ConfigMap"]["data"]["tuner.toml"]))
    kept = "".join(f"{key} = {json.dumps(config[key])}\n" for key in ("ray_address", "max_devices", "budget"))
    (tmp_path / "tuner.toml").write_text(SMALL_NIGHT + kept)
    write_op(tmp_path / "op", ("(1, 4)", "(4,)"))
    of_worker = ("--address=127.0.0.1:6379", "--num-cpus=1", "--dashboard-agent-listen-port=52366")
    night = f"env {assignments(of_nightly)} {shlex.join([*nightly['command'], *map(here, nightly['args'])])}"
    script = f"""
        {start(cluster["headGroupSpec"], "--head", "--no-monitor")} &
        until_true wget -q -O- http://localhost:52365/api/healthz
        env {assignments(of_cluster)} ray health-check --address 127.0.0.1:6379
        {night} 2>nightly.log & night=$!
        until_true grep "waiting for the cluster" nightly.log
        {start(cluster["workerGroupSpecs"][0], *of_worker)} &
        until_true wget -q -O- http://localhost:52366/api/healthz
        wget -q -O- http://localhost:52366/api/local_raylet_healthz | grep success
        wait $night
    """
    run_isolated(script, tmp_path, **of_image)
    assert [row.threads for row in Releases(store).current().rows] == [1]


@needs("slurmctld", "slurmd", "sbatch")
@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to start Slurm")
def test_the_slurm_script_under_slurm(store, tmp_path):
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "GresTypes": "gpu",
        "KillWait": 5,
        "FirstJobId": os.getpid(),
        "StateSaveLocation": tmp_path / "state",
        "SlurmdSpoolDir": tmp_path / "%n",
        "SlurmctldPidFile": tmp_path / "controller.pid",
        "SlurmdPidFile": tmp_path / "%n.pid",
        "NodeName": "node[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=7001-7002 "
        "CPUs=16 RealMemory=65536 Gres=gpu:1",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    (tmp_path / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (tmp_path / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    # No shape's inputs are made until both nodes have given the search a device.
    wait = f"""def example(rows, width):
    while "SLURM_STEP_ID" in os.environ and "holds 2 devices" not in open({str(tmp_path / "job.log")!r}).read():
        time.sleep(0.1)
    return torch.randn(rows, width), torch.randn(width)

FAMILIES = {{"""
    op = write_op(tmp_path / "op", ("import torch", "import os, time, torch"), ("FAMILIES = {", wait))
    script = f"""
        ip address add 127.0.0.2/8 dev lo  # Slurm resolves no address while 127.0.0.1 is the only one
        trap 'rm -rf /tmp/tuner-{os.getpid()}' EXIT
        mkdir state node1 node2
        slurmctld -D & slurmd -D -N node1 & slurmd -D -N node2 &
        until_true sh -c 'sinfo --noheader --format "%D %t" | grep "2 idle"'
        sbatch --wait --cpus-per-task=1 --output=job.log {DEPLOY}/tuner.sbatch search --device cpu --op {op} \\
            --shape 2x4 --trials 2
        until_true sh -c '! grep -qsx raylet /proc/[0-9]*/comm'
    """
    run_isolated(script, tmp_path, SLURM_CONF=tmp_path / "slurm.conf")
    assert "Published release 1" in (tmp_path / "job.log").read_text()
    assert [row.threads for row in Releases(store).current().rows] == [1]


@needs("wget")
def test_the_units_command_serves_and_stops_on_sigterm(store, tmp_path):
    unit = dict(re.findall(r"(?m)^(\w+)=(.*)", (DEPLOY / "tuner.service").read_text()))
    variables = unit["Environment"].replace("/var/lib/tuner", str(store)).replace("/var/cache/tuner", "cache")
    command = unit["ExecStart"].replace("/opt/tuner/bin/", "").replace("/etc/tuner", str(DEPLOY))
    script = f"""
        env -u TUNER_STORE {variables} {command} &
        until_true wget -q -O- http://127.0.0.1:8642/healthz
        kill -TERM $!
        wait $! || [ $? -eq 143 ]
    """
    run_isolated(script, tmp_path)
    assert (store / "token").exists()


def test_the_cron_line_is_silent_unless_the_night_fails(tmp_path):
    line = (DEPLOY / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[-1]
    command = shlex.join(["sh", "-c", line.replace("/opt/tuner/bin/", "").replace("/etc/tuner/", "")])
    script = f"touch tuner.toml; {command} >quiet; echo 'bugdet = 1' >tuner.toml; {command} >mailed"
    run_isolated(script, tmp_path)
    assert ((tmp_path / "quiet").read_text(), "did you mean budget" in (tmp_path / "mailed").read_text()) == ("", True)
