"""When an embedded Ray must not start, what it must ignore, and the errors in joining a cluster."""

import json
import platform
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support.commands import environment, python, run, tuner
from tuner.workers.ray.session import _FOREIGN_SETTING

REFUSALS = """
import os, sys
from unittest.mock import patch
from tuner.workers.ray.session import LOOPBACK, WorkError, session
os.environ.update(LOOPBACK)
import ray
from ray._private.node import Node
ray.init = lambda **options: sys.exit("Ray would have started")
def refusal():
    try:
        with session(0):
            pass
    except WorkError as error:
        print(error)
for version in ("2.54.1", "3.0.0.dev0"):
    with patch.object(ray, "__version__", version):
        refusal()
with patch("ray._private.services.get_node_ip_address", lambda: "0.0.0.0"):  # Ray 2.55 takes it from /etc/hosts
    refusal()
del Node.start_api_server
refusal()
"""
HEAD = """
import json, os, sys
from tuner.workers.ray.session import session
with session(0):
    import ray
    print(json.dumps([ray.get_runtime_context().gcs_address, os.environ["RAY_AUTH_TOKEN"]]), file=sys.__stdout__)
    sys.__stdout__.flush()
    sys.stdin.read()
"""
JOIN = """
import os, sys
from tuner.workers.ray.session import LOOPBACK, WorkError, session
if sys.argv[2:]:
    os.environ.update(LOOPBACK)
    import ray
    ray.__version__ = sys.argv[2]
try:
    with session(0, sys.argv[1]):
        pass
    print("joined")
except WorkError as error:
    print(error)
"""


def test_a_ray_that_might_leave_loopback_is_not_started():
    older, newer, elsewhere, changed = python(REFUSALS).splitlines()
    assert "Ray 2.54.1 may contact other hosts" in older
    assert "Ray 3.0.0.dev0 may contact other hosts" in newer
    assert "localhost is 0.0.0.0 here" in elsewhere
    assert "cannot be confined to loopback" in changed
    assert "start_api_server" in changed


def test_of_the_users_settings_only_the_memory_monitors_and_time_limits_are_kept():
    kept = ["RAY_memory_usage_threshold", "RAY_worker_register_timeout_seconds", "ARRAY_SIZE"]
    ignored = ["RAY_REDIS_ADDRESS", "RAY_gcs_storage", "OTEL_EXPORTER_OTLP_ENDPOINT", "TPU_DEVICE_PLUGIN_ADDR"]
    assert list(filter(_FOREIGN_SETTING.match, kept + ignored)) == ignored


@pytest.mark.full
def test_a_search_ignores_the_settings_for_the_users_own_ray():
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        address = f"127.0.0.1:{theirs.getsockname()[1]}"
        settings = {
            "RAY_ADDRESS": address,
            "RAY_REDIS_ADDRESS": address,
            "RAY_DASHBOARD_AGGREGATOR_AGENT_EVENTS_EXPORT_ADDR": f"http://{address}",
            "RAY_RUNTIME_ENV_HOOK": "their_module.hook",
            "RAY_OVERRIDE_RESOURCES": '{"CPU": 0}',
            "http_proxy": f"http://{address}",
            "no_proxy": "",
        }
        tuner("search", "--device", "cpu", "--threads", 1, "--shape", "2x4", "--trials", 1, **settings)
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()


@pytest.fixture(scope="module")
def head():
    """The address and the token of a running Ray."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment()}
    with subprocess.Popen([sys.executable, "-c", HEAD], **options) as process:
        yield json.loads(process.stdout.readline())


def join(home, *arguments, **settings):
    clean = {name: value for name, value in environment(HOME=home).items() if not name.startswith("RAY_")}
    (line,) = run([sys.executable, "-c", JOIN, *arguments], env=clean | settings).stdout.splitlines()
    return line


@pytest.mark.full
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "this process has none: set RAY_AUTH_MODE=token"),
        ({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "not-theirs"}, "refused the token in $RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_MODE": "disabled", "RAY_AUTH_TOKEN": "not-theirs"}, "($RAY_AUTH_MODE is disabled)"),
        ({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": "/no/such"}, "no token can be read from /no/such"),
    ],
    ids=["none", "wrong", "disabled", "unreadable"],
)
def test_an_error_about_the_token_names_the_cause_and_no_token(head, tmp_path, settings, words):
    address, token = head
    said = join(tmp_path, address, **settings)
    assert words in said
    assert (address in said, token in said, "not-theirs" in said) == (True, False, False)


@pytest.mark.full
def test_a_stale_token_in_the_home_folder_is_named(head, tmp_path):
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text("stale")
    assert f"refused the token in {tmp_path}/.ray/auth_token" in join(tmp_path, head[0], RAY_AUTH_MODE="token")
    (tmp_path / ".ray/auth_token").write_text(head[1])
    assert join(tmp_path, head[0], RAY_AUTH_MODE="token") == "joined"


@pytest.mark.full
def test_an_error_about_versions_gives_both_sides(head, tmp_path):
    said = join(tmp_path, head[0], "2.54.1", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=head[1])
    assert f"runs Ray {version('ray')} on Python {platform.python_version()}, and this is Ray 2.54.1" in said
    assert said.endswith(f"pip install ray=={version('ray')}")


@pytest.mark.full
def test_a_port_that_is_not_the_heads_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        settings = {"RAY_AUTH_TOKEN": "any", "RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": "1"}
        assert f"{address} does not answer as a Ray head node" in join(tmp_path, address, **settings)
