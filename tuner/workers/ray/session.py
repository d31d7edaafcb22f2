"""Starts Ray so that it stays on loopback and leaves nothing behind, or joins a cluster.

Ray reads some of its settings as it is imported, and with its defaults it contacts outside addresses.
So this module imports it, after setting them, and nothing may import Ray before `session` is entered.
"""

import contextlib
import io
import ipaddress
import logging
import os
import re
import secrets
import signal
import site
import socket
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import tuner
from tuner.variants.errors import InputError
from tuner.variants.load.host_limits import usable_memory
from tuner.workers.building import builds_at_once
from tuner.workers.errors import WorkError
from tuner.workers.packages import why_ray_is_not_confinable
from tuner.workers.ray import cleanup
from tuner.workers.ray.join_errors import why_not_joined
from tuner.workers.tasks import uninterrupted

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise Ray uploads the working folder under `uv run`
}
LOOPBACK = {
    **_ALWAYS,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray finds its address by connecting to a public host
    "no_grpc_proxy": "127.0.0.1,localhost,::1",  # otherwise ray[default] sends its metrics through $http_proxy
    "RAY_worker_niceness": "0",
}
# Settings that are meant for the user's own Ray may name other hosts, as RAY_REDIS_ADDRESS does, or load hooks that do.
# An embedded Ray keeps only those for its memory monitor and its time limits.
_FOREIGN_SETTING = re.compile(r"(RAY|OTEL|TPU)_(?!memory_|\w*(timeout|wait_time))")
_LONGEST_TEMPORARY_PATH = 40  # Ray's sockets go under it
_TOKEN = secrets.token_hex(32)  # Ray keeps the first token that a process shows it


@contextlib.contextmanager
def session(gpus: int, address: str | None = None) -> Iterator[None]:
    """Joins the cluster at `address`. With no address, it starts an *embedded* Ray for this process, with `gpus`."""
    stack = contextlib.ExitStack()
    try:
        # Ray announces each dead worker on standard output, which belongs to the command. The trial log has the cause.
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        if address is None:
            _embed(stack, gpus)
        else:
            _join(stack, address)
        yield
    finally:
        with uninterrupted():
            stack.close()


def package_path() -> list[str]:
    """What another process needs on its path to import this very package, as when it runs from a checkout."""
    root = str(Path(tuner.__file__).parent.parent)
    return [] if root in site.getsitepackages() else [root]


def confine_to_loopback() -> None:
    """Stops Ray from contacting other hosts, and raises if it cannot be sure of that.

    Call this with LOOPBACK in the environment, before any node starts.
    """
    import ray

    if cause := why_ray_is_not_confinable(ray.__version__):
        raise WorkError(cause)
    try:
        from ray._private.node import Node
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER
        from ray._private.services import get_node_ip_address

        Node.start_api_server  # noqa: B018 (replacing a method that is gone would stop nothing)
    except (ImportError, AttributeError) as error:
        raise WorkError(f"this build of Ray {ray.__version__} cannot be confined to loopback: {error}") from None
    if ENABLE_RAY_CLUSTER:
        raise WorkError("Ray was imported before the search could confine it to loopback: search in a new process")
    if not ipaddress.ip_address(address := get_node_ip_address()).is_loopback:
        raise WorkError(f"Ray cannot be confined to loopback, because localhost is {address} here: see /etc/hosts")
    # The API server asks cloud metadata addresses, even with the dashboard and usage reports off.
    Node.start_api_server = lambda *args, **kwargs: None  # type: ignore[method-assign]


def _embed(stack: contextlib.ExitStack, gpus: int) -> None:
    short = len(tempfile.gettempdir()) + len("/tuner-ray-12345678") <= _LONGEST_TEMPORARY_PATH
    folder = tempfile.mkdtemp(prefix="tuner-ray-", dir=None if short else "/tmp")
    settings = {**LOOPBACK, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN, "RAY_TMPDIR": folder}
    foreign = dict.fromkeys(filter(_FOREIGN_SETTING.match, os.environ))
    stack.enter_context(cleanup.watching(folder))
    stack.enter_context(environment({**foreign, **settings}))
    confine_to_loopback()
    with environment(cleanup.marks(folder)):
        _init(
            stack,
            lambda error: f"Ray did not start: {error}",
            address="local",
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
            include_dashboard=False,
            num_cpus=builds_at_once(),  # left alone, Ray would start a worker for each core of the host
            num_gpus=gpus,
            _memory=usable_memory(),
            resources={"TPU": 0},  # otherwise Ray asks a metadata address
            object_store_memory=256 << 20,
        )


def _join(stack: contextlib.ExitStack, address: str) -> None:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"--ray-address must be the head node's HOST:PORT, not {address!r}")
    try:  # Ray itself would retry for minutes
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as probe:
            local = ipaddress.ip_address(probe.getpeername()[0]).is_loopback
    except (OSError, UnicodeError) as error:
        raise WorkError(f"no Ray cluster answers at {address}: {error}") from None
    # Before 2.61, Ray would try twenty times with a token that has been refused.
    attempts = {"RAY_NUM_REDIS_GET_RETRIES": os.environ.get("RAY_NUM_REDIS_GET_RETRIES", "3")}
    stack.enter_context(environment({**(LOOPBACK if local else _ALWAYS), **attempts}))
    _init(stack, lambda error: why_not_joined(address, error), address=address)


def _init(stack: contextlib.ExitStack, explain: Callable[[Exception], str], **options: Any) -> None:
    import ray
    from ray.job_config import JobConfig

    class OwnPath(JobConfig):
        """Ray would put the working folder first on its workers' path, where a file like profile.py breaks them."""

        def _runtime_env_has_working_dir(self) -> bool:
            return True

    config = OwnPath(_py_driver_sys_path=package_path())
    handler = signal.getsignal(signal.SIGTERM)
    stack.callback(ray.shutdown)
    try:
        with (
            # Ray's handlers of SIGTERM would replace ours. One exits with no message, and the other prints a stack.
            mock.patch("ray._private.utils.set_sigterm_handler", create=True),
            mock.patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True, create=True),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            ray.init(job_config=config, log_to_driver=False, logging_level=logging.ERROR, **options)
    except Exception as error:
        raise WorkError(explain(error)) from error
    finally:
        with contextlib.suppress(ValueError):  # for a Ray that sets one in another way; only the main thread may
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Sets environment variables until the block ends. None removes a variable."""
    before = _exchange(values)
    try:
        yield
    finally:
        _exchange(before)


def _exchange(values: Mapping[str, str | None]) -> dict[str, str | None]:
    before = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return before
