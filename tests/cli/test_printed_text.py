"""What commands print and write: it stays text, it can be typed back, and a slip in the options is pointed out."""

import csv
import io
import json
from dataclasses import replace

import pytest

from tests.store.test_trials import SETTING, TRIAL
from tests.support.parts import CHOLESKY, row_for
from tuner.cli import main, parser
from tuner.search.planning.shapes import gather
from tuner.service.config_file import read_config
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.trials import TrialLog
from tuner.values import Sizes


@pytest.fixture
def fill(store):
    def with_names(**changes):
        TrialLog(store).create()
        TrialLog(store).add(replace(TRIAL, setting=replace(SETTING, **changes)))
        row = row_for(variant=CHOLESKY.baseline_variant, **changes)
        serves = {axis: (size, size) for axis, size in row.shape.items()}
        Releases(store).publish([replace(row, serves=Serves(serves))])

    return with_names


@pytest.mark.parametrize("name", ["a\r=3", "\r=3", "a\n=3", "\x1b[2J=3", "a\x1b]0;b\x07", "a\x9b2J", "a\u202eb\x7f"])
def test_a_stored_name_stays_text(cli, fill, tmp_path, name):
    fill(device_name=name)
    cli("trials", "--export", tmp_path / "space.csv")
    sheets = [cli("export"), (tmp_path / "space.csv").read_bytes().decode()]
    for sheet in sheets:
        _, row = csv.reader(io.StringIO(sheet, newline=""))
        assert not any(cell.lstrip().startswith("=") for cell in row)
    for text in (*sheets, cli("show"), cli("trials"), cli("diff", 0, 1)):
        assert all(line.isprintable() and not line.startswith("=") for line in text.split("\n"))


def test_json_escapes_control_codes_and_loses_none(fill, capsys):
    fill(device_name="é\x9b\x7f\U0001f600")
    main(["trials", "--json"])
    printed = capsys.readouterr().out
    assert printed.strip().isprintable()
    assert json.loads(printed)["trials"][0]["device_name"] == "é\x9b\x7f\U0001f600"


@pytest.mark.parametrize("key", [Sizes({"bags": 256, "dim": 32}), Sizes({"batch": 256, "n": 32})])
def test_a_users_shape_is_listed_by_name_and_filters_as_listed(cli, fill, key):
    fill(op="mine", shape=key)
    text = " ".join(f"{axis}={size}" for axis, size in key.items())
    assert all(text in cli(*command) for command in (["show"], ["trials"], ["export"], ["diff", 0, 1]))
    for words in ([text], text.split(), [text, "--op", "mine"]):
        assert "1 trial." in cli("trials", "--shape", *words)
        assert text in cli("export", "--shape", *words)


@pytest.mark.parametrize("text", ["n=64 batch=8", "batch=8, n=64", "Batch = 8 N = 64"])
def test_named_axes_are_taken_wherever_a_shape_is(cli, tmp_path, text):
    assert cli("variants", "--shape", *text.split(), "--json")["shape"] == {"batch": 8, "n": 64}
    for content in (text, f"Title\n{text}\n8x64", f'op,shape\ncholesky,"{text}"'):
        (tmp_path / "list").write_text(content)
        assert gather(CHOLESKY, [], [tmp_path / "list"], [], pytest.fail) == [{"batch": 8, "n": 64}]
    for value in (f'"{text}"', f'["{text}"]'):
        (tmp_path / "tuner.toml").write_text(f"shapes = {value}")
        assert read_config(tmp_path / "tuner.toml").shapes == ("8x64",)


def test_an_option_given_twice_is_pointed_out(capsys):
    assert parser().parse_args(["serve", "--config", "a", "--config", "b"]).config.name == "b"
    assert "--config takes one value, so b is used and a is not" in capsys.readouterr().err
    parser().parse_args(["search", "--seed", "0", "--seed=1"])
    assert "--seed" in capsys.readouterr().err
    parser().parse_args(["search", "--seed", "1", "--seed", "1", "--shape", "1x1", "--shape", "2x2"])
    assert not capsys.readouterr().err


@pytest.mark.parametrize("command", ["report", "show", "trials", "releases"])
def test_a_mistyped_store_is_pointed_out(fill, tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    fill()
    assert (main([command]), capsys.readouterr().err) == (0, "")
    assert main([command, "--store", "mistyped"]) == 0
    assert f"no store at {tmp_path / 'mistyped'}" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["finals.sqlite", "finals.sqlite-wal", "trials.sqlite", "token", "tuner.toml"])
def test_the_stores_own_files_are_not_written_over(cli, fill, store, name):
    fill()
    assert "belongs to the store" in cli("report", store / name, status=2)
    assert "belongs to the store" in cli("trials", "--export", store / name, status=2)


def test_trials_are_exported_as_the_name_says(cli, fill, tmp_path, capsys):
    fill()
    for name, start in {"x.csv": b"word.family,", "x.TSV": b"word.family\t", "x.json": b"[{", "x": b"PAR1"}.items():
        cli("trials", "--export", tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert "must end in" in cli("trials", "--export", tmp_path / "x.xlsx", status=2)
    assert main(["trials", "--export", str(tmp_path / "x.dat")]) == 0
    assert "holds Parquet" in capsys.readouterr().err
