import gzip
import itertools
import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.store.test_trials import SETTING, TRIAL
from tuner.store.spaces import read_space, write_space
from tuner.store.trials import Finding, Outcome

POINTS = [(x, y) for x, y in itertools.product((1, 2, 4, 8, 12, 16), range(1, 21)) if x * y <= 200]


@pytest.fixture
def write(tmp_path):
    def written(name="space", **changes):
        times = [None if y == 7 else 1 + abs(x - 8) / 8 + abs(y - 12) / 10 for x, y in POINTS]
        columns = {
            "param.x": [x for x, _ in POINTS],
            "param.y": [y for _, y in POINTS],
            "param.fixed": [1] * len(POINTS),
            "time_ms": times,
            "status": ["ok" if time else "compile_error" for time in times],
        }
        columns = {key: value for key, value in (columns | changes).items() if value is not None}
        pq.write_table(pa.table(columns), tmp_path / name)
        return tmp_path / name

    return written


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_runs_are_distinct_rows_the_same_every_time_and_scored_on_true_times(cli, write, sampler):
    arguments = ("replay", write(), "--trials", 20, "--seeds", 3, "--noise", "3%", "--sampler", sampler, "--json")
    report, times = cli(*arguments), read_space(write()).times_ms
    assert report == cli(*arguments)
    assert [len(set(run)) for run in report["runs"]] == [20] * 3
    assert len(set(map(tuple, report["runs"]))) == 3
    assert report["scores"][-1]["mean"] == pytest.approx(
        sum(1 / min(times[row] or 9 for row in run) for run in report["runs"]) / 3
    )


def test_the_sampler_sees_no_time_before_it_proposes_the_row(cli, write):
    options = ("--trials", 25, "--seeds", 1, "--json")
    (run,), times = cli("replay", write(), *options)["runs"], read_space(write()).times_ms
    changed = write(
        "changed", time_ms=[time if row in run[:-1] else 1e-3 for row, time in enumerate(times)], status=None
    )
    assert cli("replay", changed, *options)["runs"] == [run]
    assert cli("replay", write(), *options, "--noise", 0.5)["runs"] != [run]


def test_a_prior_may_have_other_columns(cli, write):
    prior = write("prior", **{"param.x": None, "param.z": list(range(len(POINTS)))})
    runs = cli("replay", write(), "--prior", prior, "--trials", 1, "--seeds", 3, "--json")["runs"]
    assert all(abs(POINTS[row][1] - 12) <= 2 for (row,) in runs)
    unrelated = write("unrelated", **{"param.x": None, "param.y": None})
    assert len(cli("replay", write(), "--prior", unrelated, "--trials", 999, "--seeds", 1, "--json")["runs"][0]) == len(
        POINTS
    )


def test_rows_with_equal_parameters_are_each_tried(cli, write):
    (run,) = cli("replay", write(**{"param.x": None}), "--trials", 999, "--seeds", 1, "--json")["runs"]
    assert sorted(run) == list(range(len(POINTS)))


def test_a_space_where_everything_fails_scores_zero(cli, write):
    assert "0.000" in cli("replay", write(status=["runtime_error"] * len(POINTS)), "--trials", 12, "--seeds", 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"time_ms": None}, "needs the columns"),
        ({"time_ms": [-1.0] * len(POINTS)}, "row 0 is -1.0"),
        ({"param.y": [0.5] * len(POINTS)}, "param.y in row 0"),
        ({"param.x": None, "param.y": None}, "the same parameters"),
        ({"format_version": [2] * len(POINTS)}, "format version is 2"),
    ],
)
def test_a_malformed_space_is_named(cli, write, changes, cause):
    assert cause in cli("replay", write(**changes), status=2)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json"])
def test_a_space_reads_back_the_same_from_any_format(cli, tmp_path, suffix):
    trials = [
        replace(TRIAL, variant="op/a/1", params={"engine": "null", "tile": 64}),
        replace(TRIAL, variant="op/b/2", params={}, finding=Finding(Outcome.BUILD_ERROR)),
    ]
    text, parquet = tmp_path / f"space{suffix}", tmp_path / "space.parquet"
    for path in (text, parquet):
        write_space(path, trials)
    assert "time_ms" in text.read_text()
    expected = read_space(parquet)
    assert read_space(text) == expected == read_space(parquet.replace(text))
    text.write_text('{"a,\tb\n1')
    assert text.name in cli("replay", text, status=2)


def test_exported_trials_have_integer_parameters_and_read_back(cli, tmp_path):
    trials = [
        replace(TRIAL, variant="op/a/1", params={"engine": "mma", "tile": 64}),
        replace(TRIAL, variant="op/b/2", params={}, finding=Finding(Outcome.BUILD_ERROR)),
        replace(TRIAL, variant="op/a/3", params={"engine": "fma", "tile": 32}, finding=Finding(Outcome.HANG)),
    ]
    path = tmp_path / "space"
    assert write_space(path, trials * 2) == 3
    table = pq.read_table(path)
    assert {column.type for column in table.schema if column.name.startswith("param.")} == {pa.int64()}
    assert table["status"].to_pylist() == ["ok", "compile_error", "runtime_error"]
    recorded = read_space(path)
    assert recorded.columns == {"family": ["a", "b", "a"], "engine": ["mma", None, "fma"], "tile": [64, None, 32]}
    assert recorded.times_ms == [0.0025, None, None]
    write_space(path, [*trials, replace(TRIAL, setting=replace(SETTING, threads=9))])
    assert "mixes 2" in cli("replay", path, status=2)


def other_tuners_rows():
    """A parameter may be -1 or a fraction there. Each row has its time, or the word for its failure."""
    failures = {7: "CompilationFailedConfig", 9: "RuntimeFailedConfig", 11: "InvalidConfig"}
    return [({"x": x, "y": y - 2, "scale": 0.5}, failures.get(y, 1 + abs(x - 8) / 8 + y / 10)) for x, y in POINTS]


def kernel_tuner_cache(failure_key):
    """It is laid out as Kernel Tuner leaves it when it is interrupted, without its last two braces."""
    head = {"device_name": "a GPU", "tune_params_keys": ["x", "y", "scale"], "objective": "GFLOP/s", "cache": {}}
    lines = [json.dumps(head, indent="")[:-3]]
    for point, time in other_tuners_rows():
        result = {failure_key: time} if isinstance(time, str) else {"time": time, "times": [time], "GFLOP/s": 1 / time}
        lines.append(json.dumps({",".join(map(str, point.values())): point | result})[1:-1] + ",")
    return "\n".join(lines)


def t4_results(unit, in_ms, *, measured):
    results = [
        {"configuration": point, "invalidity": "compile", "correctness": 1, "times": {}}
        if isinstance(time, str)
        else {
            "configuration": point,
            "invalidity": "correct",
            "correctness": 1,
            "times": {"runtimes": [] if measured else [time / in_ms / 2, time / in_ms * 1.5]},
            "measurements": [{"name": "time" if measured else "energy", "value": time / in_ms, "unit": ""}],
        }
        for point, time in other_tuners_rows()
    ]
    return json.dumps({"schema_version": "1.0.0", "metadata": {"timeunit": unit}, "results": results})


OTHER_TUNERS = {
    "open.json": kernel_tuner_cache("__error__"),
    "closed.json": kernel_tuner_cache("GFLOP/s").removesuffix(",") + "}\n}",
    "t4.json": t4_results("microseconds", 1e-3, measured=True),
    "t4.json.gz": t4_results("miliseconds", 1, measured=False),
}


@pytest.mark.parametrize("name", OTHER_TUNERS)
def test_the_files_of_other_tuners_are_replayed(cli, tmp_path, name):
    content = OTHER_TUNERS[name].encode()
    (path := tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    recorded, rows = read_space(path), other_tuners_rows()
    assert recorded.columns == {
        "x": [x for x, _ in POINTS],
        "y": [y - 2 for _, y in POINTS],
        "scale": ["0.5"] * len(rows),
    }
    assert recorded.times_ms == pytest.approx([None if isinstance(time, str) else time for _, time in rows])
    assert cli("replay", path, "--trials", 3, "--seeds", 1, "--json")["optimum_ms"] == pytest.approx(1.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OTHER_TUNERS["open.json"][:-20], "not a whole JSON file"),
        (OTHER_TUNERS["open.json"].replace('"time"', '"energy"'), "row 0 of Kernel Tuner's cache has no 'time'"),
        (OTHER_TUNERS["t4.json"].replace("microseconds", "cycles"), "'cycles' is not a unit of time"),
        ('{"results": [7]}', "row 0 of the T4 results is malformed"),
        ('{"results": []}', "it has 0 rows"),
        ('{"other": 1}', "Kernel Tuner, or T4"),
    ],
    ids=range(6),
)
def test_a_malformed_file_of_another_tuner_is_named(cli, tmp_path, text, cause):
    (path := tmp_path / "space.json").write_text(text)
    assert cause in cli("replay", path, status=2)


@pytest.mark.parametrize("objectives", [["Elapsed"], ["Energy", "Elapsed"], []])
def test_t4_times_are_in_the_unit_that_their_measurement_states(tmp_path, objectives):
    measurements = [
        {"name": "Energy", "value": 3, "unit": "J"},
        {"name": "Elapsed", "value": 500, "unit": "Microseconds"},
    ]
    result = {"configuration": {"tile": 1}, "invalidity": "correct", "times": {"runtimes": [500]}}
    results = [result | {"objectives": objectives, "measurements": measurements}]
    (path := tmp_path / "space.json").write_text(json.dumps({"results": results}))
    assert read_space(path).times_ms == [0.5]


SHEET = "word.op,param.op,param.Lanes,time_ms,status,format_version\n"
SHEET += "sum,0,2048,0.512,ok,1\nmean,1,-1,1250.5,ok,1\ntotal,2,4,,compile_error,1\n"


@pytest.mark.parametrize(
    "content",
    [
        SHEET.replace(",", ";").encode(),
        SHEET.replace(",", ";").replace("0.5", "0,5").replace("2048", "2.048").encode(),
        SHEET.replace(",", ", ").encode(),
        SHEET.replace(",", "\t").encode("utf-16"),
        SHEET.replace("1250.5", '"1,250.5"').replace("2048", '"2,048"').encode(),
        SHEET.replace("time_ms", "Time (ms)").replace(",,", ",NaN,").encode(),
        f"My space,,\n# a comment\n{SHEET},,,\n".encode(),
        f"{SHEET},Total,,1251.012,,3\n".encode(),
        f"{SHEET}Total,3,2051,1251.012,,3\n".encode(),
        SHEET.replace("version\n", "version\n-,-,-,[ms],,-\n").encode(),
    ],
    ids=range(10),
)
def test_a_space_is_read_as_a_spreadsheet_saves_it(tmp_path, content):
    (path := tmp_path / "space.csv").write_bytes(content)
    recorded = read_space(path)
    assert recorded.columns == {"op": ["sum", "mean", "total"], "Lanes": [2048, None, 4]}
    assert recorded.times_ms == [0.512, 1250.5, None]


def test_a_bad_cell_of_a_space_is_named_by_its_line(cli, tmp_path):
    (path := tmp_path / "space.csv").write_text(SHEET.replace("1250.5", "slow"))
    assert "line 3: time_ms is 'slow'" in cli("replay", path, status=2)
