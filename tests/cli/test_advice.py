"""The commands that we print act on the store that they are about, when they are typed as shown."""

import html
import re
import shlex
from pathlib import Path

import pytest

from tests.support import made_up_store as made_up
from tuner import load_dispatch
from tuner.cli import main, parser
from tuner.service import pages
from tuner.store.releases import Releases
from tuner.store.verification import faults_of


@pytest.fixture
def other(tmp_path):
    """It is not the default store, and a shell would split its name."""
    return tmp_path / "Ann's <other>  store"


def commands_on(page):
    return [html.unescape(text) for text in re.findall(r"<code[^>]*>(tuner .*?)</code>", page)]


def store_of(command):
    return Path(parser().parse_args(shlex.split(command)[1:]).store)


def test_the_advice_for_a_damaged_table_repairs_that_table(cli, capsys, store, other):
    for each in (store, other):
        made_up.fill(each)
    untouched, damaged = Releases(store).current_path.read_bytes(), Releases(other).current_path
    damaged.write_bytes(b"damaged")
    main(["releases", "--store", str(other)])
    said = (capsys.readouterr().err.strip(), *faults_of(other))
    advice = [text.rpartition(" run ")[2] for text in said]
    advice += [commands_on(page)[0] for page in (pages.overview_page(other), pages.study_page(other, 1))]
    assert len(advice) == 4
    for command in advice:
        damaged.write_bytes(b"damaged")
        cli(*shlex.split(command)[1:])
        assert Releases(other).current().rows
    assert Releases(store).current_path.read_bytes() == untouched


def test_every_command_on_the_pages_parses_and_names_the_store(other, tmp_path):
    shown = [pages.overview_page(other)]
    shown += [pages.study_page(other, number) for number in made_up.fill(other).values()]
    pages.write_report(other, report := tmp_path / "report.html")
    commands = commands_on("".join([*shown, report.read_text()]))
    assert {command.split()[1] for command in commands} >= {"run", "submit", "rollback"}
    assert set(map(store_of, commands)) == {other}


def test_errors_and_warnings_name_the_store(cli, other, monkeypatch):
    monkeypatch.delenv("TUNER_URL", raising=False)
    said = [cli("jobs", "--store", other, status=2)]
    with monkeypatch.context() as patch:
        patch.setenv("TUNER_STORE", str(other))
        with pytest.warns(UserWarning, match="nothing is published") as warned:
            load_dispatch()
    Releases(other).publish([made_up.row_of(made_up.TIED, "cholesky_solve/packed/tile=1", 1, 2)])
    said += [str(warned[0].message), cli("rollback", "--store", other, status=2)]
    cli("rollback", 0, "--store", other)
    said.append(cli("releases", "--store", other))
    assert [store_of(text[text.rindex("tuner ") :]) for text in said] == [other] * 4
