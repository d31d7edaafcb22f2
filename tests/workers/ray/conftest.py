import pytest

from tests.workers.ray.loopback import cluster_on_loopback


@pytest.fixture(scope="module")
def head():
    with cluster_on_loopback() as cluster:
        yield cluster


@pytest.fixture
def cluster(head):
    head.do("clear")
    return head
