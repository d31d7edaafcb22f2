"""`tuner compare`. No test depends on which side is faster."""

import math
import random
import sys

import pytest

from tests.support.commands import tuner
from tuner.cli import compare
from tuner.program.process_tree import Ended

NOTE = """
import os, sys
print("with" if "_TUNER_RUN_TABLE" in os.environ else "without", sys.stdin.read(), file=open(sys.argv[1], "a"))
print("the program's own output")
"""


def test_the_sides_take_turns_and_only_the_figures_are_printed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "argparse.py").write_text("raise SystemExit('the user has a file of this name')")
    document = cli("compare", "--runs", "3", "--json", "--", sys.executable, "-c", NOTE, tmp_path / "runs")
    assert (tmp_path / "runs").read_text().split() == ["with", "without", "without", "with", "with", "without"]
    assert document["low"] <= document["speedup"] <= document["high"]
    assert [len(each) for each in document["seconds"].values()] == [3, 3]


@pytest.mark.parametrize(
    ("without", "said"),
    [((2, 2.1, 1.9), "With the table, it is 2.00×"), ((0.9, 1, 1.2), "no gain that"), ((0.5, 0.51, 0.5), "slows it")],
)
def test_a_gain_is_claimed_only_if_the_whole_interval_shows_one(cli, monkeypatch, without, said):
    times = iter(without)
    monkeypatch.setattr(compare, "run_to_end", lambda words, *_, **__: Ended(0, 1 if "run" in words else next(times)))
    assert said in cli("compare", "--runs", "3", "--", "true")


def test_the_interval_holds_the_true_ratio_as_often_as_it_says_on_a_drifting_machine():
    draw, held = random.Random(0), 0
    for _ in range(1000):
        speeds = [math.exp(draw.gauss(0, 0.5)) for _ in range(5)]
        sides = ([scale * speed * math.exp(draw.gauss(0, 0.05)) for speed in speeds] for scale in (1.5, 1))
        found = compare.speedup_of(*sides)
        held += found.low <= 1.5 <= found.high
    assert 930 <= held <= 970


def test_mistakes_and_failures_are_named(cli, tmp_path):
    assert "name a command" in cli("compare", status=2)
    assert "no such command" in cli("compare", "--", "no-such-program", status=2)
    assert "from 2 to" in tuner("compare", "--runs", "1", "--", "true", status=2).stderr
    assert "missing.parquet" in cli("compare", "--table", tmp_path / "missing.parquet", "--", "true", status=2)
    said = tuner("compare", "--", "sh", "-c", "echo its last words >&2; exit 3", status=1).stderr
    assert ("failed with the table, with exit status 3" in said, "its last words" in said) == (True, True)
