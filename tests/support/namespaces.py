"""Words to put before a command, to run it in a Linux namespace of its own."""

import shlex
import shutil
import subprocess

import pytest


def only_loopback():
    """No packet can leave such a network, so a version of Ray that is not yet trusted may run in it."""
    return _after("--net", "PATH=$PATH:/usr/sbin:/sbin ip link set lo up")


def replacing(path, stand_in):
    """The command sees the file or folder `stand_in` at `path`."""
    return _after("--mount", shlex.join(["mount", "--bind", str(stand_in), path]))


def _after(namespace, preparation):
    words = ["unshare", namespace, "--map-root-user", "sh", "-c", f'{preparation} && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip(f"needs `unshare {namespace}` and then `{preparation}`")
    return words
