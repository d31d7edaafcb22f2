"""An op file must fit the operator that it REPLACES."""

import pytest

from tests.support.op_files import binary_of, evaluator_of
from tests.support.replaced import write_library
from tuner.variants.errors import InputError, OpFileWarning
from tuner.variants.ops.registry import named_op

REFERENCE = "def reference(x, weight, factor):\n    return x * weight * factor\n\n\ndef example"


def op_with(folder, *changes):
    return named_op(str(write_library(folder, "define", *changes)[0]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"NAMESPACE::scale"\nAXES', '"scale"\nAXES', "line 7: REPLACES must be an operator's name"),
        ('"NAMESPACE::scale"\nAXES', '"aten::sub"\nAXES', "name one of aten::sub.Tensor"),
        ("import NAMESPACE\n", "", "import the library that defines it"),
        ('"factor": float', '"factor": bool', r"INPUTS\['factor'\] cannot stand for factor"),
        (', "factor": float', "", "leaves out factor, which has no default"),
        ('"weight": ("width",)', '"weight": {"shape": ("width",), "mutated": True}', 'must not be "mutated"'),
        ("scale(Tensor x", "scale(Tensor(a!) x", 'must be "mutated"'),
        ("=0) -> Tensor", "=0) -> (Tensor, Tensor)", "one for each new tensor"),
        ("=0) -> Tensor", "=0) -> Tensor[]", "must return only new tensors"),
    ],
)
def test_a_misfit_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        op_with(tmp_path, (old, new), ('"CPU")\nadd_rules()', '"CPU")'))


def test_an_op_with_its_own_reference_is_tuned_without_its_library(tmp_path):
    with pytest.warns(OpFileWarning, match="race against the reference"):
        op_with(tmp_path, ("import NAMESPACE\n", ""), ("def example", REFERENCE))


def test_inputs_with_the_operators_names_may_come_in_any_order(tmp_path):
    swapped = ('"x": ("rows", "width"), "weight": ("width",)', '"weight": ("width",), "x": ("rows", "width")')
    op = op_with(
        tmp_path,
        swapped,
        ("torch.randn(rows, width), torch.randn(width)", "torch.randn(width), torch.randn(rows, width)"),
    )
    assert evaluator_of(op, "4x6").gate(binary_of(op, "loop/")).ok


def test_a_race_times_the_operator_and_not_the_reference(tmp_path, launches):
    op = op_with(tmp_path, ("def example", REFERENCE))
    originals = op.file[op.file["REPLACES"].value.partition("::")[0]].value.calls
    assert len(evaluator_of(op, "4x6").race([None, binary_of(op, "loop/")], brief=True)) == 2
    assert min(len(originals), len(launches)) > 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("+ shift for row in x])", "+ 1 for row in x])", "another y"), ("in x])", "in x], 1).T", r"strides \(1, 4\)")],
)
def test_an_operator_that_is_unlike_the_reference_is_refused(tmp_path, old, new, message):
    op = op_with(tmp_path, ("def example", REFERENCE), (old, new))
    with pytest.raises(InputError, match=message):
        evaluator_of(op, "4x6").race([None, binary_of(op, "loop/")], brief=True)
