"""An op is a name and a dtype, in every command."""

from dataclasses import replace

import pytest

from tests.store.test_trials import SETTING, TRIAL
from tests.support.commands import tuner_json
from tests.support.parts import CHOLESKY, row_for
from tests.support.searches import WITHOUT_RAY
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog

DTYPES = ["float32", "float64"]


@pytest.mark.parametrize(
    ("words", "dtype"), [("", "float32"), ("--dtype float64", "float64"), ("--dtype Torch.FLOAT64", "float64")]
)
def test_variants_and_their_source_are_those_of_the_dtype(cli, words, dtype):
    options = ("--op", "tridiagonal", "--target", "cpu", *words.split(), "--json")
    listed = cli("variants", *options)
    variant = next(each["id"] for each in listed["variants"] if each["family"] != "library")
    source = cli("source", variant, *options)
    assert (listed["dtype"], source["dtype"], "double" in source["source"]) == (dtype, dtype, dtype == "float64")


def test_listings_tell_dtypes_apart_and_filter_by_them(cli, store):
    TrialLog(store).create()
    for dtype in DTYPES:
        TrialLog(store).add(replace(TRIAL, setting=replace(SETTING, op="cholesky", dtype=dtype)))
    Releases(store).publish([row_for(variant=CHOLESKY.baseline_variant, dtype=dtype) for dtype in DTYPES])
    for command, field in (("show", "rows"), ("export", "rows"), ("trials", "trials")):
        assert sorted(each["dtype"] for each in cli(command, "--json")[field]) == DTYPES
        found = cli(command, "--op", "Cholesky", "--dtype", "torch.float64", "--json")[field]
        assert [each["dtype"] for each in found] == ["float64"]
    assert "No row matches" in cli("show", "--op", "cholesky_inverse")
    cli("rollback", 0)
    for text in (cli("trials"), cli("diff", 0, 1), cli("releases")):
        assert all(dtype in text for dtype in DTYPES)


@pytest.mark.full
def test_a_float64_shape_is_searched_timed_and_profiled_apart_from_float32(cli, store):
    options = ("--op", "tridiagonal", "--shape", "16x24", "--device", "cpu", "--threads", 1)
    (result,) = tuner_json("search", *options, "--dtype", "float64", "--trials", 2, **WITHOUT_RAY)["results"]
    assert (result["op"], result["dtype"]) == ("tridiagonal", "float64")
    assert {trial.setting.dtype for trial in TrialLog(store).find()} == {"float64"}
    for dtype in DTYPES:
        profiled = cli("profile", *options, "--dtype", dtype, "--calls", 1, "--json")
        assert (profiled["dtype"], profiled["table"].startswith("exact")) == (dtype, dtype == "float64")
    timed = tuner_json("bench", *options, "--dtype", "float64")
    assert (timed["dtype"], timed["results"][0]["table"].partition(":")[0]) == ("float64", "exact")
