import ctypes
import gc
import json
import math
import os
import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.support import build_cache
from tests.support.commands import ROOT, run
from tests.support.prebuilding import prebuild
from tuner.cli import main
from tuner.measure import device_lock
from tuner.runtime.router import clear_all_caches
from tuner.variants.build.toolchain import find_nvcc
from tuner.variants.errors import BuildError
from tuner.variants.load import native
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.shared_library import ENTRY

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # it must be set before Triton is imported, which torch.compile does too

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the compile matrix and the full-size searches")


def pytest_sessionstart(session):
    """All workers and all runs share one build cache. A test of the cache itself names an empty one."""
    os.environ["TUNER_CACHE"] = str(build_cache.folder())
    if not hasattr(session.config, "workerinput"):
        build_cache.trim()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    """xdist starts no test until every worker has returned from here, so the first builds for all of them."""
    is_first = getattr(session.config, "workerinput", {}).get("workerid", "gw0") == "gw0"
    if is_first and not session.config.option.collectonly:
        # Tests on a real GPU build their own, because the host command takes a long silence for a hang.
        prebuild([item for item in session.items if not (why_skipped(item) or item.get_closest_marker("gpu"))])


def pytest_runtest_setup(item):
    if reason := why_skipped(item):
        pytest.skip(reason)


def why_skipped(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        return "needs an NVIDIA GPU"
    return "needs --full" if item.get_closest_marker("full") and not item.config.getoption("--full") else None


@pytest.fixture(scope="module", autouse=True)
def _lasting_objects_frozen():
    """Otherwise each full collection of garbage goes through all that has been imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _gpu_left_usable(request):
    """Workers share one GPU's memory. After a fault every later call fails, so xdist must replace the worker."""
    yield
    if request.node.get_closest_marker("gpu") and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        except RuntimeError:
            if "PYTEST_XDIST_WORKER" in os.environ:
                os._exit(1)
            raise


@pytest.fixture(scope="session")
def cache():
    return build_cache.folder()


@pytest.fixture(scope="session", autouse=True)
def _own_device_locks(tmp_path_factory):
    """No test depends on a CPU time, so no worker waits for another's timings. A real GPU is still taken in turn."""
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available():
            patch.setattr(device_lock, "FOLDER", tmp_path_factory.mktemp("locks"))
            patch.setenv("TUNER_TEST_LOCKS", str(device_lock.FOLDER))  # quiet_machine gives it to other processes
        yield


@pytest.fixture(scope="session", autouse=True)
def _quiet_machine_for_other_processes():
    folder = ROOT / "tests/support/quiet_machine"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.syspath_prepend(folder)  # a local device worker is given this process's path
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each of them would compile the package again
        yield


@pytest.fixture(autouse=True)
def _any_spread_decides(monkeypatch):
    """For commands that run in this process and time with the real clock. Tests of stated noise override it."""
    monkeypatch.setattr("tuner.measure.promotion.QUIET_SPREAD", math.inf)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_STORE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(autouse=True)
def _same_threads_and_seed():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def nvcc():
    try:
        return find_nvcc()
    except BuildError as error:
        pytest.skip(str(error))


@pytest.fixture
def triton():
    return pytest.importorskip("triton")


@pytest.fixture
def launches(monkeypatch):
    """The size of the input at each launch of a real kernel."""
    seen, plan, entries = [], Kernel.plan, []

    def counted(kernel, *example, **options):
        call, size = plan(kernel, *example, **options), tuple(example[0].shape)

        def in_python(*inputs):
            seen.append(tuple(inputs[0].shape))
            return call(*inputs)

        if launch := getattr(call, "launch", None):  # the native cache calls this in place of the library's entry
            entries.append(ENTRY(lambda *given: (seen.append(size), ENTRY(launch.run)(*given))[1]))
            in_python.launch = launch._replace(run=ctypes.cast(entries[-1], ctypes.c_void_p).value)
        return in_python

    monkeypatch.setattr(Kernel, "plan", counted)
    yield seen
    clear_all_caches()  # the routes hold the entries' addresses


@pytest.fixture
def python_only(monkeypatch):
    """The native cache gets no routes, so every call goes through Python, and reads Python's clock."""
    monkeypatch.setattr(native.routes, "remember", lambda *route: None)


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate for loopback, and its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", key, "-out", certificate])
    return certificate, key


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns what it printed."""

    def run(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        output, errors = capsys.readouterr()
        assert found == status, errors
        if status == 2:
            assert (output, errors.count("\n")) == ("", 1)
            return errors
        return json.loads(output) if "--json" in arguments else output

    return run
