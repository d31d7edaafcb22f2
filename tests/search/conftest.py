import pytest

from tests.support.clocks import StatedClock
from tests.support.parts import shape
from tests.support.planted import cholesky_with, planted_family
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.search.study import Study
from tuner.store.trials import TrialLog
from tuner.variants.load.devices import Device
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress


@pytest.fixture
def _any_spread_decides():
    """Here the tests state the noise."""


@pytest.fixture(scope="package")
def pool():
    with local_pool([Device()], 1, Progress()) as started:
        yield started


@pytest.fixture
def request_for(store, tmp_path):
    TrialLog(store).create()

    def make(*, op=None, torch_us=40_000, noise=0, faults=("none",), delays=(1,), only=lambda params: True, **options):
        op = op or cholesky_with(planted_family(tmp_path / "family", faults, delays, only))
        shapes = options.pop("shapes", (shape("4x40"),))
        return Request(store, op, shapes, Device, clock_for=StatedClock(torch_us, noise), **options)

    return make


@pytest.fixture
def study_of(pool):
    def make(request, at=None, device_kind=None):
        return Study(request, request.op, at or request.shapes[0], device_kind or pool.device_kinds()[0], Progress())

    return make


@pytest.fixture
def search(pool, request_for):
    def run(progress=None, **options):
        pool.progress = progress or Progress()
        return search_on(pool, request_for(**options), pool.progress)

    return run
