"""Which devices a search asks for, and how long it waits for them."""

import math
from collections import namedtuple

import pytest

from tuner.workers.ray.asking import (
    LEAST_WAIT_S,
    LONGEST_WAIT_WITHOUT_BUDGET_S,
    MOST_UNMET,
    Ask,
    ClusterLimits,
    Demand,
    Situation,
    cpu_asks,
    gpu_asks,
)

Node = namedtuple("Node", "id cores gpus")  # the real one's module imports Ray
A, B, SMALL = Node("a", 16, 4), Node("b", 16, 4), Node("small", 4, 0)
ANYWHERE = frozenset()


def situation(nodes, lacking, cpus=0, gpus=0, held=(), avoided=(), room=math.inf):
    return Situation(nodes, {"CPU": cpus, "GPU": gpus}, held, frozenset(avoided), Demand(*lacking), room)


@pytest.mark.parametrize(
    ("now", "asked"),
    [
        (situation([], (1, 500)), 1),
        (situation([], (3, 500)), 3),
        (situation([], (1000, 1000)), MOST_UNMET),
        (situation([], (3, 500), room=2), 2),
        (situation([A, B], (1, 500), cpus=32, gpus=8), 8),
        (situation([A, B], (1, 5), cpus=32, gpus=8), 5),
        (situation([A, B], (1, 500), cpus=32, gpus=8, room=0), 0),
        (situation([A, B], (0, 500), cpus=32, gpus=0), 0),
        (situation([A, B], (0, 500), cpus=2, gpus=8), 2),
        (situation([A, B], (0, 500), cpus=16, gpus=4, avoided="a"), 0),
        (situation([A, B], (0, 500), cpus=31, gpus=7, avoided="a", held=[(A, Ask(1, 1, ANYWHERE))]), 4),
        (situation([A, B], (-2, -2), cpus=32, gpus=8), 0),
    ],
)
def test_a_gpu_that_is_not_free_is_asked_for_only_for_a_shape_of_its_own(now, asked):
    assert gpu_asks(now) == [Ask(1, 1, now.avoided)] * asked


def test_every_gpu_of_a_node_with_fewer_cpus_can_be_granted():
    asks = gpu_asks(situation([Node("dense", 2, 3)], (1, 9), cpus=2, gpus=3))
    assert (len(asks), 1.9 < sum(ask.cpus for ask in asks) <= 2) == (3, True)


def test_a_cpu_node_is_asked_for_whole_unless_the_threads_are_given():
    now = situation([A, B, SMALL], (1, 9), cpus=36)
    assert cpu_asks(now, None) == [Ask(4, 0, frozenset("ab")), Ask(16, 0, frozenset(["small"]))]
    assert cpu_asks(now, 2) == [Ask(2, 0, ANYWHERE)]
    assert [ask.cpus for ask in cpu_asks(now, 8)] == [4, 8]


def test_no_cpu_node_is_asked_for_twice_and_a_new_one_only_for_a_shape():
    held = [(A, Ask(2, 0, ANYWHERE))]
    assert cpu_asks(situation([A], (0, 9), cpus=14, held=held), 2) == []
    assert cpu_asks(situation([A], (1, 9), cpus=14, held=held), 2) == [Ask(2, 0, frozenset("a"))]
    assert cpu_asks(situation([], (1, 9)), None) == [Ask(1, 0, ANYWHERE)]


@pytest.mark.parametrize(
    ("limits", "end"),
    [
        (ClusterLimits(budget_s=60), 1060),
        (ClusterLimits(deadline=1030), 1030),
        (ClusterLimits(), 1000 + LONGEST_WAIT_WITHOUT_BUDGET_S),
        (ClusterLimits(budget_s=0.001), 1000 + LEAST_WAIT_S),
        (ClusterLimits(deadline=900), 1000 + LEAST_WAIT_S),
    ],
)
def test_a_wait_ends_with_the_budget(limits, end):
    assert limits.end_of_wait(1000) == end
