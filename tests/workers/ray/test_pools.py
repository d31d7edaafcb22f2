"""What becomes of a kernel's faults on a Ray of the search's own."""

import pytest

from tests.support.clocks import StatedClock
from tests.support.own_ops import own_op, planted_op
from tests.support.parts import shape
from tests.support.planted import cholesky_with, planted_family
from tests.support.searches import published
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.store.trials import TrialLog
from tuner.variants.errors import InputError, MachineError
from tuner.variants.load.devices import Device
from tuner.variants.spec.shape import Shape
from tuner.workers.progress import Progress
from tuner.workers.ray.opening import ray_pool


@pytest.fixture(scope="module")
def pool():
    with ray_pool(Device, threads=1) as started:
        yield started


@pytest.fixture
def outcomes(pool, store):
    def search(op, at, parameter, **options):
        search_on(pool, Request(store, op, (at,), Device, clock_for=StatedClock(), **options), Progress())
        return {trial.params.get(parameter): trial.finding.outcome for trial in TrialLog(store).find()}

    return search


@pytest.mark.parametrize(
    "faults",
    [{"crash": "crash"}, pytest.param({"hang": "hang", "no_build": "build_error"}, marks=pytest.mark.full)],
    ids=" ".join,
)
def test_a_fault_costs_only_its_trial(outcomes, store, tmp_path, faults):
    op = cholesky_with(planted_family(tmp_path / "family", (*faults, "none")))
    assert outcomes(op, shape("4x40"), "fault", hang_s=5) == {**faults, "none": "ok", None: "ok"}
    assert published(store) == ["delay=1,fault=none"]


def test_a_mistake_in_an_op_file_comes_back_as_it_was_raised(outcomes, tmp_path):
    op = own_op(tmp_path, ("row * s * s for", "row * t for"))
    with pytest.raises(InputError, match=r"^[^\n]*scaled.py, line \d+[^\n]*$"):
        outcomes(op, Shape.parse(op.axes, "5x3"), "order")


@pytest.mark.full
def test_a_fault_of_the_machine_comes_back_as_it_was_raised(outcomes, tmp_path):
    with pytest.raises(MachineError, match=r"^[^\n]*update NVIDIA's driver"):
        outcomes(cholesky_with(planted_family(tmp_path / "family", ("old_driver",))), shape("4x40"), "fault")


@pytest.mark.full
def test_a_flood_fills_no_log_and_a_forked_child_hides_no_crash(outcomes, pool, tmp_path):
    op = planted_op(tmp_path, "prints_for_ever", "forks_and_crashes", "forks")
    found = outcomes(op, Shape.parse(op.axes, "8x16"), "way")
    assert found == {"prints_for_ever": "wrong", "forks_and_crashes": "crash", "forks": "ok", None: "ok"}
    logs = pool.all_workers()[0].description.post_mortem.log.parent
    assert sum(path.stat().st_blocks for path in logs.glob("worker-*")) * 512 < 64 << 20
