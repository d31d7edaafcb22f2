"""A call that Python has served once is repeated natively, with the same result, and only while the decision holds."""

import contextlib
import gc
import itertools
import random
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.commands import python
from tests.support.dense import SOLVES, SYMMETRIC, assert_right, expected, factor, random_call, serving_row
from tests.support.op_files import add_rows
from tests.support.own_ops import row_of
from tests.support.parts import spd
from tuner import load_dispatch
from tuner.runtime import serving
from tuner.runtime.operators import patch
from tuner.runtime.operators.hooks import Hook
from tuner.store.releases import Releases
from tuner.variants.load import native
from tuner.variants.ops.cholesky.calls import cholesky
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import host_target

PATCHED = ("cholesky", *SOLVES, "cholesky_inverse")


@pytest.fixture
def dispatch(publish):
    torch.set_num_threads(1)
    return publish(*(serving_row(name, torch.float32) for name in PATCHED))


@contextlib.contextmanager
def decisions():
    """The names of the runtime's Python functions that decide anything inside the block."""
    seen, files = [], (serving.__file__, patch.__file__)
    sys.setprofile(lambda frame, event, _: frame.f_code.co_filename in files and seen.append(frame.f_code.co_name))
    try:
        yield seen
    finally:
        sys.setprofile(None)


def repeated(function, *arguments, **options):
    """The result of a call that must need no Python."""
    with decisions() as seen:
        result = function(*arguments, **options)
    assert seen == []
    return result


def function_of(face, name):
    return getattr(face, name) if face is not torch else getattr(torch.linalg, name, None) or getattr(torch, name)


def arguments_for(name, size, upper):
    triangle, sides = factor(*size).mT if upper else factor(*size), torch.randn(*size, 3)
    inputs = {"solve_triangular": (triangle, sides), "cholesky_solve": (sides, triangle)}
    return inputs.get(name) or (triangle if name == "cholesky_inverse" else spd(*size),)


def outs_like(result, form):
    made = {"same strides": torch.empty_like, "other strides": lambda x: x.new_empty(*x.shape, 2)[..., 0]}[form]
    return tuple(map(made, result)) if isinstance(result, tuple) else made(result)


def test_the_cache_is_built_and_fits_this_torch():
    assert native.WHY_ABSENT == ""


@pytest.mark.parametrize("name", [*PATCHED, "cholesky_ex"])
@pytest.mark.parametrize("is_patched", [False, True], ids=["directly", "patched"])
def test_a_second_call_needs_no_python_and_gives_what_torch_does(dispatch, launches, name, is_patched):
    ours, theirs = function_of(torch if is_patched else dispatch, name), function_of(torch, name)
    forms = None, "same strides", "other strides"
    for size, upper, form in itertools.product([(5,), (2, 3, 9), (2, 70)], (False, True), forms):
        first, second = (arguments_for(name, size, upper) for _ in range(2))
        options = [{"out": outs_like(theirs(*first, upper=upper), form)} if form else {} for _ in range(3)]
        wanted = theirs(*second, upper=upper, **options[0])
        with dispatch.patch_torch() if is_patched else contextlib.nullcontext():
            ours(*first, upper=upper, **options[1])
            launches.clear()
            found = repeated(ours, *second, upper=upper, **options[2])
        assert (type(found), len(launches)) == (type(wanted), size[-1] <= 64)
        torch.testing.assert_close(found, wanted, check_stride=True, atol=1e-4, rtol=1e-4)
        if form:
            results, outs = (x if isinstance(x, tuple) else (x,) for x in (found, options[2]["out"]))
            assert all(x is out and out._version for x, out in zip(results, outs, strict=True))


@pytest.mark.parametrize("name", [*SOLVES, *SYMMETRIC])
def test_seeded_layouts_and_broadcasts_give_the_same_bits_when_repeated(publish, name):
    dispatch, count = publish(serving_row(name, torch.float32)), 0
    for seed in range(60):
        inputs, flags = random_call(name, torch.float32, random.Random(seed))
        others, _ = random_call(name, torch.float32, random.Random(seed))  # torch's generator gives other values
        first = dispatch.call(name, *inputs, **flags)
        with decisions() as seen:
            assert_right(dispatch.call(name, *others, **flags), expected(name, others, flags), seed)
        assert torch.equal(dispatch.call(name, *inputs, **flags), first)
        count += not seen
    assert count > 30  # the others need copies, which are Python's to make


def test_tridiagonal_is_repeated_unless_a_coefficient_is_a_number(publish):
    op = get_op("tridiagonal")
    shape = Shape(op.axes, (4, 9, 1))
    dispatch = publish(row_of(op, op.starting_variants(shape, host_target())[0].id, shape))
    one, four, rhs = torch.ones(4, 9), torch.full((4, 9), 4.0), torch.randn(4, 9)
    wanted = dispatch.tridiagonal(one, four, one, rhs)
    assert torch.equal(repeated(dispatch.tridiagonal, one, four, one, rhs), wanted)
    # The first two calls passed one tensor twice, and these must not take their route.
    for upper in (2 * one, 2.0, 1.0):
        dense = one[0, 1:].diag(-1) + four[0].diag() + (upper * one)[0, 1:].diag(1)
        torch.testing.assert_close(dispatch.tridiagonal(one, four, upper, rhs) @ dense.T, rhs)


def test_an_out_that_overlaps_an_input_is_not_written_while_that_is_read(dispatch):
    memory, triangle = torch.randn(60), factor(8)
    sides, out, overlapping = (memory[start:][:24].view(3, 8).mT for start in (0, 30, 4))
    dispatch.solve_triangular(triangle, sides, upper=False, out=out)
    for target in (overlapping, sides, sides):
        wanted = torch.linalg.solve_triangular(triangle, sides.clone(), upper=False)
        torch.testing.assert_close(dispatch.solve_triangular(triangle, sides, upper=False, out=target), wanted)


@pytest.mark.parametrize("face", ["directly", "patched"])
def test_a_failure_after_many_successes_gets_torchs_result_or_error(dispatch, face):
    good, bad, singular = spd(3, 6), spd(3, 6), factor(3, 6)
    bad[1, 2, 2], singular[2, 3, 3] = -1, 0
    wanted = torch.linalg.cholesky_ex(bad)
    with dispatch.patch_torch():
        call = partial(function_of, dispatch if face == "directly" else torch)
        for _ in range(2):
            call("cholesky_ex")(good), call("cholesky")(good), call("cholesky_inverse")(factor(3, 6))
            torch.testing.assert_close(call("cholesky_ex")(bad), wanted)
            with pytest.raises(torch.linalg.LinAlgError, match=r"cholesky: \(Batch element 1\).*order 3"):
                call("cholesky")(bad)
            with pytest.raises(torch.linalg.LinAlgError, match="Batch element 2"):
                call("cholesky_inverse")(singular)


def test_no_state_of_the_thread_or_the_tensor_gets_an_ordinary_calls_route(dispatch):
    a, b, seen = spd(6), torch.randn(6, 2), []

    class Dispatching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            return seen.append("dispatch") or operator(*arguments, **options or {})

    class Function(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            return ("tuner" in str(function) and seen.append("function")) or function(*arguments, **options or {})

    for _ in range(2):
        wanted, solved = dispatch.cholesky(a), dispatch.solve_triangular(a, b, upper=True)
    for mode in (Dispatching(), Function()):
        with mode:
            dispatch.cholesky(a)
    assert {"dispatch", "function"} == set(seen)
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(dispatch.cholesky(forward_ad.make_dual(a, a))).tangent is not None
    torch.testing.assert_close(torch.func.vmap(dispatch.cholesky)(a.expand(2, 6, 6))[1], wanted)
    with torch.no_grad():
        dispatch.cholesky(weight := a.clone().requires_grad_())
    assert dispatch.cholesky(weight).requires_grad
    with dispatch.patch_torch():
        for face in (dispatch, torch.linalg) * 2:
            torch.testing.assert_close(face.solve_triangular(a, b, upper=True), solved)
            torch.testing.assert_close(face.solve_triangular(a, torch._neg_view(b), upper=True), -solved)


def test_a_reload_or_another_patch_replaces_the_routes(dispatch, store, launches):
    a, empty = spd(6), load_dispatch(store)
    Releases(store).rollback(0)
    assert empty.reload()
    with dispatch.patch_torch():
        for _ in range(2):
            torch.linalg.cholesky(a), dispatch.cholesky(a)
            with empty.patch_torch():
                torch.linalg.cholesky(a)
        assert len(launches) == 4
        assert dispatch.reload()
        torch.linalg.cholesky(a), dispatch.cholesky(a)
    assert len(launches) == 4


@pytest.mark.parametrize("name", PATCHED)
def test_with_no_faster_backward_pass_autograd_needs_no_python(dispatch, name):
    def gradients(face, size):
        torch.manual_seed(0)
        inputs = [x.requires_grad_() for x in arguments_for(name, size, upper=False)]
        return lambda: torch.autograd.grad(function_of(face, name)(*inputs, upper=False).sum(), inputs)

    for face, size in ((torch, (6,)), (torch, (70,)), (dispatch, (70,))):
        wanted, call = gradients(torch, size)(), gradients(face, size)
        with dispatch.patch_torch() if face is torch else contextlib.nullcontext():
            call()
            torch.testing.assert_close(repeated(call), wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("batch", "is_ours"), [(1, False), (100, True)])
def test_a_method_leaves_autograd_to_torch_unless_its_kernel_saves_more_than_that_costs(publish, batch, is_ours):
    torch.set_num_threads(1)
    dispatch = publish(replace(serving_row("cholesky", torch.float32), time_us=1.0, baseline_us=9.0))
    assert dispatch.select("cholesky", batch=batch, n=8).match != "fallback"
    assert ("ReverseMode" in dispatch.cholesky(spd(batch, 8).requires_grad_()).grad_fn.name()) == is_ours


def test_every_call_of_every_thread_is_counted_and_timed(dispatch):
    served, other = spd(6), spd(70)

    def calls(face):
        torch.set_num_threads(1)
        for _ in range(200):
            face.cholesky(served), face.cholesky(other)

    with dispatch.record() as workload, dispatch.patch_torch():
        calls(dispatch), calls(torch.linalg)
        before = {use.shape: use.time_us for use in workload.uses}
        repeated(calls, dispatch), repeated(calls, torch.linalg)
        assert all(use.time_us > before[use.shape] for use in workload.uses)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(calls, (dispatch, torch.linalg) * 2))
    dispatch.cholesky(served)
    assert {(use.shape, use.calls) for use in workload.uses} == {("1x6", 1600), ("1x70", 1600)}


def test_what_a_signal_raises_while_a_recording_hears_of_a_call_reaches_the_program(dispatch, monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    a = spd(6)
    with dispatch.record() as workload, dispatch.patch_torch():
        monkeypatch.setattr(workload.ledger, "hear", interrupted)
        torch.linalg.cholesky_ex(a)
        workload.ledger.due_ns.value = 0
        with pytest.raises(KeyboardInterrupt):
            torch.linalg.cholesky_ex(a), list(map(lambda _: None, range(100)))  # noqa: C417 - calls let Python raise it


@pytest.mark.parametrize("is_first_call", [True, False])
@pytest.mark.parametrize("gradient", [False, True])
def test_two_threads_in_fallbacks_run_at_the_same_time(dispatch, is_first_call, gradient):
    """Python may not take the GIL from this thread, so the other can run only if torch's kernel has released it."""
    a, ticks, stop = torch.eye(300).repeat(60, 1, 1).requires_grad_(gradient), [], threading.Event()
    thread = threading.Thread(target=lambda: [ticks.append(None) for _ in iter(partial(stop.wait, 1e-4), True)])
    interval, during, call_boxed = sys.getswitchinterval(), [], torch._C._SafeKernelFunction.call_boxed

    def watched(*arguments, **options):
        before = len(ticks)
        return call_boxed(*arguments, **options), during.append(len(ticks) - before)

    with dispatch.patch_torch(), pytest.MonkeyPatch.context() as patching:
        patching.setattr(torch._C._SafeKernelFunction, "call_boxed", lambda *x, **y: watched(*x, **y)[0])
        if not is_first_call:
            torch.linalg.cholesky_ex(a)
        try:
            sys.setswitchinterval(100)
            thread.start()
            for _ in range(50):  # a busy machine may not run the other thread in time
                during.clear()
                before = len(ticks)
                torch.linalg.cholesky_ex(a)
                if has_run := during[0] if is_first_call else len(ticks) - before:
                    break
                if is_first_call:
                    dispatch._router.clear_caches()
        finally:
            stop.set()
            sys.setswitchinterval(interval)
            thread.join()
    assert has_run


def test_repeated_calls_leak_no_tensor(dispatch):
    def call(face):
        a, out = spd(2, 6), (torch.empty(2, 6, 6), torch.empty(2, dtype=torch.int32))
        tensors = a, *out, *face.cholesky_ex(a), *face.cholesky_ex(a, upper=True, out=out)
        return [weakref.ref(x.untyped_storage()) for x in tensors]

    with dispatch.patch_torch():
        references = [each for face in (dispatch, torch.linalg) * 3 for each in call(face)]
    gc.collect()
    assert not any(each() is not None for each in references)


def test_a_hook_of_any_namespace_tells_strings_and_missing_arguments_apart(dispatch):
    def translate(how, a, scale, shift):
        return cholesky(a) if (how, shift) == ("with our own kernel", None) else None

    with torch.library._scoped_library("hooked", "DEF") as library, dispatch.patch_torch():
        library.define("factor(str? how, Tensor a, float scale, Tensor? shift) -> Tensor")
        library.impl("factor", lambda how, a, scale, shift: a.clone(), "CPU")
        hook, a = Hook("hooked::factor", "CPU"), spd(2, 8)
        hook.install(patch._serving(translate, hook))
        factor_of = partial(torch.ops.hooked.factor, a=a, scale=2.0)
        for how, shift in itertools.product(("with our own kernel", "with our own kernels", "", None), (None, a + 1)):
            wanted = torch.linalg.cholesky(a) if translate(how, a, 2.0, shift) else a
            factor_of(how, shift=shift)
            torch.testing.assert_close(repeated(factor_of, how, shift=shift), wanted)
        assert a._use_count() == 1
        hook.remove()


def test_the_cache_is_bounded_and_keeps_most_of_a_cycle_that_is_too_long():
    gc.collect()  # or an earlier test's router might take its routes away in the middle
    router, names, before = SimpleNamespace(cache=-1), list(map(str, range(70_000))), native.routes.count_routes()

    def missed(router, name):
        return False

    for name in names:
        native.routes.remember(native.routes.key_of_call(missed, router, name), (None, lambda _: True), 0, None, None)
    assert native.routes.count_routes() == 1 << 16
    assert sum(native.routes.repeat(missed, router, name) for name in names[:4000]) > 3000
    native.routes.forget(router.cache)
    assert native.routes.count_routes() <= before


def test_a_dispatch_that_is_dropped_leaves_no_route(dispatch, store):
    dropped, _ = load_dispatch(store), load_dispatch(store)  # the latest is kept for exported programs
    gc.collect()
    before = native.routes.count_routes()
    dropped.cholesky(torch.eye(6))
    assert native.routes.count_routes() == before + 1
    del dropped
    assert native.routes.count_routes() == before


class TestOwnKernel:
    @pytest.fixture
    def dispatch(self, publish, tmp_path):
        op = add_rows(tmp_path)
        return publish(row_of(op, "loop/STEP=1", Shape(op.axes, (4, 4, 4))))

    @staticmethod
    def check(call, picks, scale, table, total):
        wanted = total + scale * table[picks]
        torch.testing.assert_close(call(picks, scale, table, total), wanted.sum(1))
        torch.testing.assert_close(total, wanted)

    def test_scalars_are_read_at_each_call_and_a_write_is_seen_by_autograd(self, dispatch, launches):
        picks, table, total = torch.tensor([3, 0, 1, 1]), torch.randn(4, 4), torch.randn(4, 4)

        def by_name(picks, scale, table, total):
            return dispatch.call("add_rows", picks, total=total, table=table, scale=scale)

        for call, (first, second) in itertools.product(
            (partial(dispatch.call, "add_rows"), by_name), ((0.5, -3.0), (2, 7))
        ):
            self.check(call, picks, first, table, total)
            version = total._version
            self.check(partial(repeated, call), picks, second, table, total)
            assert total._version > version
        assert len(launches) == 8

    def test_a_misaligned_or_overlapping_input_goes_to_python(self, dispatch):
        memory, picks, call = torch.randn(64), torch.tensor([3, 0, 1, 1]), partial(dispatch.call, "add_rows")
        for table, total, is_repeated in ((0, 32, False), (16, 48, True), (1, 32, False), (0, 8, False)):
            with decisions() as seen:
                self.check(call, picks, 0.5, *(memory[start:][:16].view(4, 4) for start in (table, total)))
            assert (not seen) == is_repeated


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kernel_that_the_program_registers_is_called(publish, when):
    publish(*(serving_row(name, torch.float32) for name in ("cholesky", "cholesky_backward")))
    code = f"""
import torch, tuner, warnings
warnings.simplefilter("ignore")
calls, a = [], torch.eye(6)
def register():
    global library
    library = torch.library.Library("aten", "IMPL")
    earlier = torch.library.get_kernel("aten::linalg_cholesky_ex", "CPU")
    kernel = lambda *given, **options: calls.append(1) or earlier.call_boxed(*given, **options)
    library.impl("linalg_cholesky_ex", kernel, "CPU", with_keyset=True)
def use():
    torch.linalg.cholesky(a), torch.linalg.cholesky(a.clone().requires_grad_()).sum().backward()
if "{when}" == "before":
    register()
with tuner.load_dispatch().patch_torch():
    if "{when}" == "after":
        use(), use(), register()
    use(), use()
use()
print(len(calls))
"""
    assert python(code).split() == ["6"]


def test_without_the_cache_python_serves_every_call(dispatch):
    code = """
import sys, torch
sys.modules["tuner.variants.load.native._routes"] = None
import tuner
from tuner.variants.load import native
dispatch, a = tuner.load_dispatch(), 4 * torch.eye(6)
with dispatch.record() as workload, dispatch.patch_torch():
    for face in (dispatch, torch.linalg) * 2:
        assert face.cholesky(a).equal(a / 2) and face.cholesky(a.clone().requires_grad_()).requires_grad
    assert (a @ a).equal(4 * a)  # which is not patched, and so not recorded
print(*[(use.match, use.calls) for use in workload.uses], native.WHY_ABSENT)
"""
    assert python(code).startswith(("('exact', 8) it is not built", "('nearest', 8) it is not built"))
