import argparse
import pkgutil
import re
import shlex

import pytest

from tests.support.commands import python
from tuner.cli import parser
from tuner.cli.options import OUTCOMES
from tuner.cli.reading import op_of, shapes_to_tune
from tuner.store.trials import Outcome
from tuner.variants.ops.catalog import AXES

(COMMANDS,) = (action.choices for action in parser()._actions if isinstance(action, argparse._SubParsersAction))


def examples(command_parser):
    _, _, text = command_parser.format_help().partition("\nexamples:\n")
    return [shlex.split(line) for line in text.splitlines()]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse_and_name_real_things(name):
    assert examples(COMMANDS[name])
    for program, command, *arguments in examples(COMMANDS[name]):
        assert (program, command) == ("tuner", name)
        options = parser().parse_args([command, *arguments])
        if "shape" in options and command not in ("show", "trials", "export"):  # those only filter
            op, options.shapes = op_of(options), []  # the files that examples name are the reader's own
            assert not options.shape or len(shapes_to_tune(options, op)) == len(options.shape)
        if command == "source":
            assert op.variant(options.variant).id == options.variant


def test_the_top_level_examples_parse():
    assert [parser().parse_args(arguments).json for _, *arguments in examples(parser())] == [False] * 3


@pytest.mark.parametrize("op", AXES)
def test_the_help_for_shape_names_each_ops_axes(op, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    listing = re.search(r"The axes are (.*)", COMMANDS["search"].format_help())[1]
    (axes,) = (entry.partition(" for ")[0] for entry in listing.split("; ") if op in re.split("[ ,]", entry))
    assert re.findall(r"\w+", axes)[::2] == list(AXES[op])


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_its_function(name):
    assert callable(pkgutil.resolve_name(f"tuner.cli.{COMMANDS[name].get_default('run').module}:{name}"))


def test_trials_can_be_filtered_by_every_outcome():
    assert tuple(Outcome) == OUTCOMES


def test_listings_need_no_torch():
    code = "import sys, tuner.cli\nfor each in sys.argv[1:]: tuner.cli.main([each])\nprint('torch' in sys.modules)"
    assert python(code, "show", "releases", "trials", "export", "jobs").endswith("False")


def test_help_needs_no_torch():
    code = "import sys, tuner.cli\ntry: tuner.cli.main(['--help'])\nexcept SystemExit: print('torch' in sys.modules)"
    assert python(code).endswith("False")
