"""`eigh`, `svd` and `qr` as a program calls them: by the typed methods, and under `patch_torch()`."""

import contextlib
import math
import random
import re
import warnings
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

from tests.runtime.test_repeating import repeated
from tests.support.dense import LAYOUTS, stored_as
from tests.support.spectral import DTYPES, OPS, finite_hard_matrices, matrices, serving_row
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.spectral import calls
from tuner.variants.spec.signature import as_tuple

FORMS = [
    *((function, (triangle,)) for function in ("eigh", "eigvalsh") for triangle in "LU"),
    *(("svd", (is_complete,)) for is_complete in (False, True)),
    ("svdvals", ()),
    *(("qr", (mode,)) for mode in calls.MODES["qr"]),
]
every_form = pytest.mark.parametrize(("function", "options"), FORMS, ids=str)


@pytest.fixture
def dispatch(publish):
    torch.set_num_threads(1)
    return publish(*(serving_row(name, dtype) for name in OPS for dtype in DTYPES))


@pytest.fixture(params=["typed", "patched"])
def ours(request, dispatch):
    def call(function, *arguments, **options):
        with dispatch.patch_torch() if request.param == "patched" else contextlib.nullcontext():
            return getattr(dispatch if request.param == "typed" else torch.linalg, function)(*arguments, **options)

    return call


def theirs(function, *arguments, **options):
    return getattr(torch.linalg, function)(*arguments, **options)


def sides_for(function, m, n):
    return (m, m) if function.startswith("eig") else (m, n)


def invariants(function, result):
    """What depends neither on signs nor on the basis that completes a matrix."""
    if function == "eigh":
        return result[0], result[1] ** 2
    if function == "svd":
        u, values, vh = result
        return values, u[..., : values.shape[-1]] @ vh[..., : values.shape[-1], :], u.mT @ u, vh @ vh.mT
    return as_tuple(result)


def outs_for(result, make):
    return tuple(map(make, result)) if isinstance(result, tuple) else make(result)


def layouts(result):
    return [
        (x.shape, [each for size, each in zip(x.shape, x.stride(), strict=True) if size > 1]) for x in as_tuple(result)
    ]


@every_form
def test_any_size_layout_and_out_gives_what_torch_gives(ours, launches, function, options):
    draw = random.Random(0)
    for _ in range(25):
        leading, sides = draw.choice([(), (5,), (2, 3)]), sides_for(function, draw.randint(1, 20), draw.randint(1, 20))
        a = stored_as(draw.choice(LAYOUTS), torch.randn(*leading, *sides, dtype=torch.float64))  # not symmetric
        make = draw.choice([None, torch.empty_like, lambda x: x.new_empty(0)])
        out, their_out = (make and outs_for(theirs(function, a, *options), make) for _ in range(2))
        found, wanted = ours(function, a, *options, out=out), theirs(function, a, *options, out=their_out)
        torch.testing.assert_close(invariants(function, found), invariants(function, wanted))
        assert (type(found), layouts(found)) == (type(wanted), layouts(wanted))
        assert out is None or all(x is y for x, y in zip(as_tuple(found), as_tuple(out), strict=True))
    assert len(launches) == 25


@every_form
@pytest.mark.parametrize("face", ["typed", "patched"])
def test_the_native_cache_repeats_every_form(dispatch, launches, face, function, options):
    a = torch.randn(7, *sides_for(function, 5, 3))
    with dispatch.patch_torch():
        call = partial(getattr(dispatch if face == "typed" else torch.linalg, function), a, *options)
        first = call()
        torch.testing.assert_close(repeated(call), first, rtol=0, atol=0)
        assert (type(call()), layouts(call()), len(launches)) == (type(first), layouts(first), 4)
        out = outs_for(first, torch.empty_like)
        call(out=out)
        for x in as_tuple(out):
            x.zero_()
        torch.testing.assert_close(as_tuple(repeated(call, out=out)), as_tuple(first), rtol=0, atol=0)


def test_the_patch_serves_what_torch_builds_on_these(dispatch, launches):
    a = torch.randn(6, 5, 5, dtype=torch.float64)
    functions = (
        torch.linalg.pinv,
        torch.linalg.matrix_rank,
        torch.linalg.cond,
        partial(torch.linalg.pinv, hermitian=True),
        partial(torch.linalg.matrix_norm, ord="nuc"),
        lambda x: torch.svd(x).S,
    )
    wanted = [each(a) for each in functions]
    with dispatch.patch_torch():
        torch.testing.assert_close([each(a) for each in functions], wanted)
    assert len(launches) == len(functions)


SQUARE = torch.tensor([[2, 1, 0], [1, 3, 1], [0, 1, 5.0]])
UNUSUAL = {
    "not square": (torch.ones(4, 1), {}),
    "a vector": (torch.ones(4), {}),
    "integers": (SQUARE.long(), {}),
    "halves": (SQUARE.half(), {}),
    "complex": (SQUARE * 1j, {}),
    "no columns": (torch.ones(0, 0), {}),
    "no batch": (torch.ones(0, 4, 4), {}),
    "a list": (SQUARE.tolist(), {}),
    "a negated view": (SQUARE._neg_view(), {}),
    "too large": (torch.arange(130.0).diag(), {}),
    "an unknown option": (SQUARE, {"UPLO": "X", "mode": "raw", "driver": "gesvd"}),
    "a number for an option": (SQUARE, {"UPLO": 1, "mode": 1, "full_matrices": 1}),
    "out of another dtype": (SQUARE, {"out": torch.empty(0, dtype=torch.int32)}),
    "out of another size": (SQUARE, {"out": torch.empty(7)}),
    "out with a gradient": (SQUARE.clone().requires_grad_(), {"out": torch.empty(0)}),
    "NaN": (torch.stack([SQUARE, SQUARE, SQUARE * math.nan]), {}),
}
PARAMETERS = {"eigh": "UPLO", "eigvalsh": "UPLO", "svd": "full_matrices driver", "svdvals": "driver", "qr": "mode"}


def outcome(call, function, a, options):
    options = {name: value for name, value in options.items() if name in (*PARAMETERS[function].split(), "out")}
    if "out" in options:
        outs = tuple(options["out"].clone() for _ in range({"eigh": 2, "svd": 3, "qr": 2}.get(function, 1)))
        options["out"] = outs if len(outs) > 1 else outs[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = as_tuple(call(function, a, **options))
        except (RuntimeError, TypeError, IndexError) as error:
            return type(error), re.sub(r" \(position \d\)", "", str(error).partition("\n")[0])
    return len(caught), [(x.dtype, x.shape, x.abs().nan_to_num(0).sum().round(decimals=2).item()) for x in result]


@pytest.mark.parametrize("function", PARAMETERS)
def test_an_unusual_call_gives_torchs_result_warning_or_error(ours, function):
    for case, (a, options) in UNUSUAL.items():
        if (function, case) != ("qr", "NaN"):  # which elements are NaN depends on the algorithm
            assert outcome(ours, function, a, options) == outcome(theirs, function, a, options), case


@pytest.mark.parametrize("name", ["eigh", "svd"])
@pytest.mark.parametrize("given_up", [[3], [0, 1, 2, 4, 5]])
def test_a_matrix_that_torch_redoes_follows_the_rule_and_leaves_its_neighbours(
    ours, dispatch, monkeypatch, name, given_up
):
    a, plan = matrices(name, 6, 7, 7), Kernel.plan
    wanted, kept = ours(name, a), [at for at in range(6) if at not in given_up]

    def giving_up(kernel, *example, **options):
        def call(*inputs):
            outputs = plan(kernel, *example, **options)(*inputs)
            for x in outputs:
                x[given_up] = math.nan
            return outputs

        return call

    monkeypatch.setattr(Kernel, "plan", giving_up)
    dispatch._router.clear_caches()
    found = ours(name, a)
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=0)
    assert [(torch.equal(x[kept], y[kept]), torch.equal(x, y)) for x, y in zip(found, wanted, strict=True)] == [
        (True, False)
    ] * len(found)


@pytest.mark.parametrize(("function", "options"), FORMS[:2] + FORMS[4:6], ids=str)
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_no_vector_flips_when_torch_wins_a_retune(publish, launches, function, options, needs_gradient):
    a, results = matrices(function, 30, 5, 5, dtype=torch.float64).requires_grad_(needs_gradient), []
    for variant in (None, "library/method=batched"):
        dispatch = publish(serving_row(function, torch.float64, variant))
        results.append(getattr(dispatch, function)(a, *options))
        with dispatch.patch_torch():
            results.append(theirs(function, a, *options))
    if needs_gradient:
        results = [(*each, *torch.autograd.grad(each[-1].sum(), a)) for each in results]
    torch.testing.assert_close(results, [results[0]] * 4)
    assert (len(launches), layouts(results[3][:2])) == (2, layouts(results[0][:2]))


def test_where_no_row_covers_a_call_the_result_is_torchs_own(ours):
    a = torch.randn(301, 4)
    assert all(map(torch.equal, ours("svd", a, False), theirs("svd", a, False)))


@pytest.mark.parametrize(
    ("function", "options", "size"),
    [
        *((function, ("U",), (2, 3, 3)) for function in ("eigh", "eigvalsh")),
        *(
            (function, options, size)
            for function, options in FORMS[4:8:2] + FORMS[7:8]
            for size in ((2, 3, 3), (4, 2), (2, 4))
        ),
    ],
    ids=str,
)
def test_derivatives_agree_with_finite_differences(ours, launches, function, options, size):
    """The signs are a smooth choice, so the vectors themselves can be checked."""

    def of(a):
        return ours(function, a + a.mT if function.startswith("eig") else a, *options)

    a = torch.randn(size, dtype=torch.float64, requires_grad=True)
    assert gradcheck(of, a, check_forward_ad=function[:3] != "eig", fast_mode=True)
    assert gradgradcheck(of, a, fast_mode=True)
    assert launches


@every_form
@pytest.mark.parametrize("sides", [(5, 3), (3, 5)], ids=str)
def test_the_methods_have_torchs_formulas_and_errors(dispatch, function, options, sides):
    a, moved = torch.randn(2, 4, *sides_for(function, *sides), dtype=torch.float64)

    def derivatives(call):
        found = []
        with contextlib.suppress(RuntimeError), forward_ad.dual_level():
            results = as_tuple(call(forward_ad.make_dual(a, moved), *options))
            found += [forward_ad.unpack_dual(x).tangent * x.detach() for x in results]
        try:
            x = a.clone().requires_grad_()
            return found, torch.autograd.grad(sum(each.cos().sum() for each in as_tuple(call(x, *options))), x)
        except RuntimeError as error:
            return found, torch.tensor(list(str(error).encode()))

    torch.testing.assert_close(derivatives(getattr(dispatch, function)), derivatives(partial(theirs, function)))


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_values_alone_have_a_gradient(dispatch, name):
    a = matrices(name, 3, 4, 4, dtype=torch.float64).requires_grad_()
    assert gradcheck(
        lambda x: dispatch.call(name, x + x.mT, mode="values")[-2], a, check_forward_ad=True, fast_mode=True
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("function", "m", "n"), [("eigh", 3, 3), ("eigh", 8, 8), ("svd", 3, 3), ("svd", 7, 4), ("svd", 4, 7)]
)
def test_a_gradient_that_is_finite_on_torch_is_finite(ours, function, m, n, dtype):
    kinds = [each for seed in range(5) for each in finite_hard_matrices(function, dtype, m, n, seed).items()]
    a = torch.stack([x for _, x in kinds]).requires_grad_()

    def is_finite(call):
        loss = sum(x.sin().sum() for x in call(function, a, *(False,) * (function == "svd")))
        return torch.autograd.grad(loss, a)[0].isfinite().flatten(1).all(1)

    assert [kinds[at][0] for at in (is_finite(theirs) & ~is_finite(ours)).nonzero()] == []


@pytest.mark.parametrize(("function", "options"), [FORMS[at] for at in (1, 5, 6, 9)], ids=str)
def test_vmap_and_a_compiled_graph_get_the_kernels_results(dispatch, launches, function, options):
    a, method = torch.randn(4, *sides_for(function, 5, 3)), getattr(dispatch, function)
    wanted = as_tuple(method(a, *options))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: method(x, *options), backend="eager", fullgraph=True)
    torch.testing.assert_close(as_tuple(compiled(a)), wanted, rtol=0, atol=0)
    mapped = as_tuple(torch.vmap(lambda x: method(x, *options))(a))
    assert (torch.equal(mapped[-1], wanted[-1]), len(launches)) == (True, 3)
    assert [x.shape for x in mapped] == [
        x.shape for x in as_tuple(torch.vmap(lambda x: theirs(function, x, *options))(a))
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPS)
def test_the_layouts_on_a_gpu_are_torchs(name):
    a = matrices(name, 3, *sides_for(name, 5, 4)).cuda()
    for op in (get_op(name).with_flags({"mode": mode}) for mode in calls.MODES[name]):
        assert [each[:2] for each in op.signature.outputs(a)] == [(x.shape, x.stride()) for x in op.binding.baseline(a)]
