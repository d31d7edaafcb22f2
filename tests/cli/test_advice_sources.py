"""No message spells out a command that has a store. `command_for` does, so that it names the store."""

import ast
import re

from tests.support.commands import ROOT
from tuner.cli import parser

# These are not advice about a store.
MENTIONS = ("tuner serve needs", "tuner serve has", "tuner profile takes", "GPUs (see tuner doctor)")


def messages_in(path):
    """The strings in a source file, apart from docstrings and what only --help shows."""
    if path.suffix == ".html":
        return path.read_text().splitlines()
    if path == ROOT / "tuner/cli/commands.py":
        return []
    nodes = list(ast.walk(ast.parse(path.read_text())))
    unseen = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in unseen]


def test_no_message_has_a_command_without_its_store():
    (commands,) = (action.choices for action in parser()._actions if action.choices)
    names = [name for name, command in commands.items() if "--store" in command.format_help()]
    paths = [path for folder in ("service", "store", "tuner", "variants") for path in (ROOT / folder).rglob("*")]
    found = [
        (path.name, text)
        for path in paths
        if path.suffix in (".py", ".html")
        for text in messages_in(path)
        if re.search(rf"\btuner ({'|'.join(names)})\b", text) and not any(each in text for each in MENTIONS)
    ]
    assert ("rollback" in names, found) == (True, [])
