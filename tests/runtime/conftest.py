import pytest

from tests.support.parts import row_for
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.store.rows import Serves


@pytest.fixture
def publish(store):
    def published(*rows, **options):
        Releases(store).publish(rows)
        return load_dispatch(**options)

    return published


@pytest.fixture
def dispatch(publish):
    """Our kernel serves every batch up to n = 64."""
    return publish(row_for("1x8", serves=Serves({"batch": (1, 1000), "n": (1, 64)})))
