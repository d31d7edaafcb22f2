"""A new torch may drop or change any private name. torch must then serve every call, and tuning must refuse."""

import ast
import functools
import json
import random
import re
import sys
from dataclasses import replace

import pytest
import torch
from torch.overrides import BaseTorchFunctionMode

from tests.support.commands import ROOT, run, tuner
from tests.support.dense import serving_row
from tests.support.matmul_flags import MATMUL_FLAGS
from tests.support.op_files import add_rows
from tests.support.own_ops import own_op, row_of
from tests.support.parts import CHOLESKY, row_for
from tuner.cli import main
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.variants import load_variant
from tuner.variants.errors import MachineError
from tuner.variants.spec import private_torch
from tuner.variants.spec.shape import Shape

NAMES = list(private_torch.FOUND)
MODULE = ROOT / "variants/spec/private_torch.py"
PRIVATE_TEXT = re.compile(r"torch(\.\w+)*\._[A-Za-z][\w.]*|_(dynamo|cuda)_\w+")


@pytest.fixture
def outcomes(store, tmp_path):
    """Runs every program of hidden_torch.py once for each list of names, and first with none hidden."""
    scaled, mutating = own_op(tmp_path / "scaled"), add_rows(tmp_path / "add_rows")
    own = [
        replace(row_of(op, variant, Shape.parse(op.axes, shape)), time_us=1.0)
        for op, variant, shape in ((scaled, "whole/order=left", "5x3"), (mutating, "loop/STEP=1", "5x3x7"))
    ]
    cholesky = row_for("1x8", serves=Serves({"batch": (1, 1000), "n": (1, 64)}), time_us=1.0)
    Releases(store).publish([cholesky, replace(serving_row("cholesky_backward", torch.float32), time_us=1.0), *own])

    def run_cases(cases, **settings):
        command = [sys.executable, "-m", "tests.support.hidden_torch", json.dumps({"cases": [[], *cases], **settings})]
        usual, *found = map(json.loads, run(command).stdout.splitlines())
        for names, outcome in zip([[], *cases], [usual, *found], strict=True):
            assert not outcome["wrong"], f"without {names}:\n" + "\n".join(outcome["wrong"].values())
        without_kernels = {name for name, ops in usual["kernels"].items() if not ops}
        assert without_kernels == {"forward_mode_upper", "jit_trace", "tridiagonal"} & usual["kernels"].keys()
        assert usual["kernels"]["patched_backward"] == ["cholesky", "cholesky_backward"]
        assert usual["warnings"] == []
        for names, outcome in zip(cases, found, strict=True):
            (warning,) = outcome["warnings"]
            assert all(outcome["missing"][0] in text for text in (warning, outcome["reason"]))
            assert not any(outcome["kernels"].values()), f"without {names}"
        return [set(outcome["missing"]) for outcome in found]

    return run_cases


def test_this_torch_has_every_private_name():
    """If this fails after an upgrade of torch, no kernel runs, and private_torch.py needs the new name."""
    assert len(NAMES) > 30
    assert [name for name in NAMES if not private_torch.FOUND[name]] == []


def test_one_name_hidden_and_then_all_at_once(outcomes):
    name = random.Random(0).choice(NAMES)
    one, every = outcomes([[name], NAMES])
    assert (name in one, every) == (True, set(NAMES))


@pytest.mark.full
def test_compiled_programs_with_one_name_hidden_and_with_all(outcomes):
    cases = [["torch._C._is_tracing"], NAMES]
    assert outcomes(cases, compiles=True) == list(map(set, cases))


@pytest.mark.full
def test_each_name_hidden_in_turn(outcomes):
    found = outcomes([[name] for name in NAMES])
    assert [name for name, missing in zip(NAMES, found, strict=True) if name not in missing] == []


@pytest.mark.full
def test_names_that_take_other_arguments_now(outcomes):
    untried = "_SingleLevelFunction|_destroy|_get_blas|_version$|raw_repr|_compiled_autograd_key|cuda"
    names = [name for name in NAMES if not re.search(untried, name)]
    (missing,) = outcomes([names], keep_name=True)
    only_arguments = {name for name in names if re.search("DispatchKey|_Frame", name)}  # tried through other names
    assert missing >= set(names) - only_arguments


def test_under_tuner_run_a_missing_name_gives_one_warning_and_torchs_results(store, tmp_path):
    Releases(store).publish([row_for("1x8", threads=1)])
    (tmp_path / "torch").mkdir()  # the real torch then loads in this one's place
    (tmp_path / "torch/__init__.py").write_text("""
import sys
del sys.path[0], sys.modules["torch"]
import torch
del torch._C._is_alias_of
""")
    (tmp_path / "program.py").write_text("""
import torch, tuner
print(torch.linalg.cholesky(4 * torch.eye(8)).trace().item(), tuner.load_dispatch().cholesky(torch.eye(8)).sum().item())
print("tuner" in torch._C._dispatch_dump("aten::linalg_cholesky_ex"))
""")
    done = tuner("run", "--record", tmp_path / "shapes.csv", "--", sys.executable, tmp_path / "program.py")
    assert done.stdout.split() == ["16.0", "8.0", "False"]
    assert (done.stderr.count("\n"), "torch._C._is_alias_of" in done.stderr) == (1, True)


@pytest.mark.parametrize("command", ["search --shape 2x8", "tune -- true"])
def test_tuning_refuses_with_the_cause(monkeypatch, capsys, command):
    monkeypatch.setattr(private_torch, "UNSUPPORTED", "a name is missing")
    assert (main(command.split()), capsys.readouterr().err) == (1, "tuner: a name is missing\n")
    with pytest.raises(MachineError, match="a name is missing"):
        load_variant(CHOLESKY.baseline_variant, device="cpu")


def test_no_launcher_is_run_on_null_pointers():
    with private_torch.tensors_without_data(), pytest.raises(RuntimeError):
        torch.empty(3).data_ptr()


def test_the_checks_of_a_kernel_see_misconduct():
    x, y = torch.ones(3), torch.ones(3)
    were_written = private_torch.watch_for_writes([x, y])
    assert not were_written()
    y.add_(1).sub_(1)
    assert were_written()
    assert list(map(private_torch.is_lazy_zeros, (torch._efficientzerotensor(3), x, x[:0]))) == [True, False, False]
    assert (private_torch.may_share_memory(x[1:], x[:1]), private_torch.may_share_memory(x, y)) == (True, False)
    before = private_torch.function_modes()
    with BaseTorchFunctionMode():
        assert private_torch.function_modes() != before


@pytest.mark.parametrize("setting", ["no reduced reductions", "no split-k", "cublaslt"])
def test_each_setting_for_products_is_seen(setting):
    before = private_torch.product_settings()
    with MATMUL_FLAGS[setting]():
        assert private_torch.product_settings() != before


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


@functools.cache
def torchs_private_members():
    owners = [torch, torch._C, torch._C._dynamo.guards, torch.Tensor, torch.UntypedStorage, torch.nn.Module()]
    owners += [torch.library.Library, torch.ops.aten.add.Tensor, torch.autograd.forward_ad, torch.autograd.Function]
    owners += [torch.cuda, torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph]
    return {name for owner in owners for name in dir(owner) if is_private(name)} | {"raw_repr"}


def private_uses(source):
    """The private names of torch's in the source: imported, reached from an import, or members of torch's objects."""
    nodes, members = list(ast.walk(ast.parse(source))), torchs_private_members()
    from_torch, found = set(), set()
    pieces = {id(piece) for node in nodes if isinstance(node, ast.JoinedStr) for piece in node.values}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            if parts[0] == "torch":
                from_torch.add(alias.asname or alias.name.partition(".")[0])
                found.update(filter(is_private, parts))
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            is_torchs = re.match(r"\w*", ast.unparse(node))[0] in from_torch
            if node.attr in members or (is_private(node.attr) and is_torchs) or node.attr.startswith("_cuda_"):
                found.add(node.attr)
        text = node.value if isinstance(node, ast.Constant) and id(node) not in pieces else None
        if isinstance(text, str) and (text in members or PRIVATE_TEXT.fullmatch(text)):
            found.add(text)
    return found


def test_no_other_module_uses_a_private_name():
    paths = [path for folder in ("variants", "tuner", "store", "service") for path in (ROOT / folder).rglob("*.py")]
    assert len(paths) > 200
    uses = {str(path): private_uses(path.read_text()) for path in paths if path.resolve() != MODULE.resolve()}
    assert {path: names for path, names in uses.items() if names} == {}


def test_that_module_has_no_name_that_the_tests_above_do_not_hide():
    used_late = {"_subclasses", "_functorch", "_cdata", "_handle"}  # by callers that allow for any error
    used_late.add("_python_dispatch")  # by the gate, where an error fails the trial
    gpus = {"_C", "_sleep", "_cuda_getCurrentRawStream", "_cuda_exchangeDevice", "_cuda_maybeExchangeDevice"}
    read_directly = {"_current_level", "_version", "_compiled_autograd_key"}  # each is also in NAMES
    only_with_cuda = {name for name in private_uses(MODULE.read_text()) if re.match(r"torch.*(_cuda_|_sleep)", name)}
    assert private_uses(MODULE.read_text()) - set(NAMES) - only_with_cuda == used_late | gpus | read_directly


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch._C import DispatchKey",
        "from torch.autograd.function import _SingleLevelFunction as Function",
        "import torch; torch.ops.aten._not_there_yet()",
        "from torch.autograd import forward_ad as ad; ad._new_level",
        "def f(x): return x._version",
        "libraries.pop()._destroy()",
        "getattr(x, '_is_view')()",
        "importlib.import_module('torch._dynamo.config')",
        "vars(f)['_dynamo_marked_constant'] = True",
    ],
)
def test_the_check_finds_each_way_to_use_one(source):
    assert private_uses(source)
