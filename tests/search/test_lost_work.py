"""Finished shapes are kept however a search ends, and a shape's failure costs only itself."""

import signal
import sys

import pytest

from tests.support.own_ops import own_op
from tests.support.parts import shape
from tests.support.searches import Told, published
from tuner.search.winners import Winners
from tuner.store.finals import FinalsLog
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import InputError, MachineError
from tuner.variants.spec.shape import Shape

SHAPES = tuple(map(shape, ("2x9", "2x10", "2x40")))


class CutOff(Told):
    """At the start of the last shape."""

    def __init__(self, by):
        super().__init__()
        self.by = by

    def exploring(self, shape, *_):
        if shape == SHAPES[-1]:
            if self.by is KeyboardInterrupt:
                return signal.raise_signal(signal.SIGINT)
            raise self.by
        return None


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """A shell's background job ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def races(told):
    return sum(note.startswith("racing") for note in told.notes)


@pytest.fixture
def killed(search, monkeypatch):
    """A search that could do nothing more after its second shape."""
    with monkeypatch.context() as patch, pytest.raises(MachineError):  # noqa: PT012
        patch.setattr(Winners, "publish", lambda *_: None)
        search(shapes=SHAPES, progress=CutOff(MachineError))


@pytest.mark.parametrize("by", [KeyboardInterrupt, MachineError])
def test_a_search_that_is_cut_off_publishes_its_finished_shapes_and_goes_on_from_them(search, store, by):
    with pytest.raises(by):
        search(shapes=SHAPES, progress=(told := CutOff(by)))
    assert (len(published(store)), told.warnings) == (2, ["the shapes that had finished are in release 1"])
    report = search(shapes=SHAPES, progress=(told := Told()))
    assert ([each.changed for each in report.results], races(told)) == ([False, False, True], 1)


@pytest.mark.usefixtures("killed")
def test_after_a_kill_the_finals_are_not_repeated_until_a_search_has_ended(search, store):
    assert Releases(store).numbers() == []
    assert search(shapes=SHAPES, progress=(told := Told())).release == 1
    assert (len(published(store)), races(told)) == (3, 1)
    assert search(shapes=SHAPES, progress=(told := Told())).release is None
    assert races(told) == 3


@pytest.mark.usefixtures("killed")
@pytest.mark.parametrize("change", ["limits", "candidates", "source", "incumbent", "damage"])
def test_a_finished_shape_is_raced_again_after_a_change(search, store, tmp_path, change):
    if change == "source":
        with (tmp_path / "family" / "planted.hpp").open("a") as header:
            header.write("// changed\n")
    if change == "incumbent":
        Releases(store).publish([search(shapes=SHAPES[:1], delays=(100,), publish=False).results[0].row])
    if change == "damage":
        with FinalsLog(store)._writing() as database:
            database.execute("UPDATE finals SET binary = x'00'")
    options = {"limits": {"trials": 9}, "candidates": {"delays": (1, 100)}}.get(change, {})
    search(shapes=SHAPES[:1], progress=(told := Told()), **options)
    assert races(told) == 1


@pytest.mark.parametrize(
    ("statement", "words"),
    [("1 / 0", "example raised ZeroDivisionError"), ("__import__('os').abort()", "could not be made")],
)
def test_a_shape_that_fails_costs_only_itself(search, store, tmp_path, statement, words):
    example = f"""def example(rows, width):
    if rows == 2:
        {statement}
    return torch.randn(rows, width), torch.randn(width)

FAMILIES = {{"""
    op = own_op(tmp_path, ("FAMILIES = {", example), ("(1, 4)", "(4,)"))
    shapes = tuple(Shape.parse(op.axes, f"{rows}x8") for rows in (1, 2, 3))
    report = search(op=op, shapes=shapes)
    assert ([each.shape for each in report.results], len(published(store))) == ([shapes[0], shapes[2]], 2)
    (error,) = report.errors
    assert (error.startswith("2x8 on "), words in error) == (True, True)
    if "/" in statement:
        with pytest.raises(InputError, match=words):
            search(op=op, shapes=shapes[1:2])


@pytest.mark.parametrize(
    ("statement", "mended"),
    [
        ("import helper", "helper.py"),
        ("import helper", "deeper.py"),
        ("def later():\n    from package import part", "package/part.py"),
    ],
)
def test_a_variant_is_tried_again_once_a_helper_module_is_mended(
    study_of, request_for, tmp_path, monkeypatch, statement, mended
):
    (tmp_path / "package").mkdir()
    for name, text in {"helper.py": "if False: import deeper", "deeper.py": "", "package/part.py": ""}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "helper", raising=False)

    def study():
        op = own_op(tmp_path / "ops", ("import torch", f"import torch\n{statement}"))
        return study_of(request_for(op=op), Shape.parse(op.axes, "5x3"))

    study().record(study().candidates[-2], Finding(Outcome.WRONG, "the error is 9 times the tolerance"), None)
    assert study().reused == 1
    (tmp_path / mended).write_text("# mended")
    assert study().reused == 0
