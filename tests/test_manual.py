"""The commands and programs in the README and the manual, as they stand there."""

import re
import shlex

import pytest

from tests.support.commands import ROOT, TUNER, environment, python, run
from tuner.cli import parser
from tuner.store.releases import Releases
from tuner.variants.ops.registry import BY_NAME, get_variant

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE))


def commands(script):
    """The arguments of each `tuner` command in the script."""
    return [
        shlex.split(found, comments=True)
        for found in re.findall(r"(?:^|bin/|=1 )tuner ([^&\n]*)", script, re.MULTILINE)
    ]


@pytest.mark.full
def test_the_tutorial(store, triton):
    printed = [run([*TUNER, *arguments], cwd=ROOT).stdout for arguments in commands(blocks("docs/own-ops.md", "sh"))]
    assert {row.op for row in Releases(store).current().rows} == {"distance", "embedding_bag"}
    assert all(word in "".join(printed) for word in ("#define CHUNK 32", "of limit", "synchronisations"))
    programs = re.findall(
        r"^import torch\nfrom tuner.*?^print.*?$", blocks("docs/own-ops.md", "python"), re.DOTALL | re.MULTILINE
    )
    assert re.findall(r"variant='(\w+)/", "".join(map(python, programs))) == ["distance", "embedding_bag"]


def test_the_tutorial_quotes_the_examples_as_they_are():
    files = "".join(path.read_text() for path in (ROOT / "examples").glob("*/*_op.py"))
    quoted = re.sub(r"(?ms)^import torch\nfrom tuner.*?^print.*?$", "", blocks("docs/own-ops.md", "python"))
    assert [line for line in quoted.splitlines() if line not in files and not line.startswith("def ")] == []


@pytest.mark.full
def test_the_readme_in_a_fresh_clone(tmp_path):
    """It leaves out the command that runs these tests."""
    run(["git", "clone", ROOT, clone := tmp_path / "clone"])
    options = {"cwd": clone, "env": environment(PYTHONPATH="", TUNER_CACHE=tmp_path / "cache"), "timeout": 1800}
    run(["bash", "-euc", re.sub(r"(?m)^.*pytest$", "", blocks("README.md", "sh"))], **options)
    printed = run(
        [".venv/bin/python", "-P", "-W", "error::UserWarning", "-c", blocks("README.md", "python")], **options
    )
    assert "match='exact'" in printed.stdout


@EACH_PAGE
def test_each_command_parses_and_each_variant_and_link_exists(page):
    for arguments in commands(blocks(page, "sh")):
        assert parser().parse_args(arguments).run
    for text in re.findall(rf"\b(?:{'|'.join(BY_NAME)})/\w+/\w+=[\w=,]+", page.read_text()):
        assert get_variant(text).id == text
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@EACH_PAGE
def test_each_named_file_exists(page):
    folders = "benchmarks|docs|examples|service|store|tests|tuner|variants"
    paths = re.findall(rf"`((?:{folders})/[\w./-]*)`", page.read_text())
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


@pytest.mark.parametrize("name", BY_NAME)
def test_each_op_is_described_with_its_axes_families_and_parameters(name):
    assert f"| `{name}` | {', '.join(BY_NAME[name][0].axes)} |" in (ROOT / "docs/ops.md").read_text()
    text = "".join(page.read_text() for page in (ROOT / "docs/contributing").glob("*.md"))
    families = [family for op in BY_NAME[name] for family in op.families if family.template or family.driver]
    words = {word for family in families for word in (family.name, *family.parameters)}
    assert [word for word in words if not re.search(f"`{word}[`=]", text)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in (ROOT / "docs").rglob("*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_manual_names_every_command():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = re.findall(r"^    (\w+)  ", parser().format_help(), re.MULTILINE)
    assert "search" in names
    assert [name for name in names if f"tuner {name}" not in manual] == []


def test_each_page_that_the_source_names_exists():
    folders = ("benchmarks", "examples", "service", "store", "tests", "tuner", "variants")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yaml")]
    named = {page for path in files for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []
