"""Runs the runtime with private names of torch's hidden: python -m tests.support.hidden_torch SETTINGS

SETTINGS is JSON. Each of its `cases` is a list of names, and gets a forked process of its own. The names are hidden
while our package is imported, and then put back for torch's own use. The output has one line of JSON for each case.
"""

import contextlib
import importlib
import json
import os
import sys
import traceback
import warnings
from unittest import mock

import pyarrow.parquet  # noqa: F401 - once for all the cases
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode


class _Missing:
    """Hides a member that a class inherits, and so cannot delete."""

    def __get__(self, instance, owner):
        raise AttributeError("hidden")


def _changed(*arguments, **options):
    raise TypeError("the function has other parameters now")


@contextlib.contextmanager
def hidden(names, keep_name=False):
    """With `keep_name`, each name stays, but stands for a function that refuses every call."""
    owners = [_owner_of(name) for name in names]
    with contextlib.ExitStack() as stack:
        for owner, last in owners:
            if keep_name or isinstance(owner, type):
                stack.enter_context(mock.patch.object(owner, last, _changed if keep_name else _Missing()))
                continue
            stack.callback(setattr, owner, last, getattr(owner, last))
            delattr(owner, last)
            if owner is torch.ops.aten:  # it looks a missing name up again
                stack.enter_context(mock.patch.object(type(owner), "__getattr__", _refusing(last, type(owner))))
        yield


def _refusing(hidden_name, namespace):
    look_up = namespace.__getattr__
    return lambda self, name: look_up(self, "no_such_operator" if name == hidden_name else name)


def _owner_of(name):
    _, *parts, last = name.split(".")
    owner = torch
    for part in parts:
        owner = getattr(owner, part)
    return owner, last


def spd(*size):
    x = torch.randn(*size, size[-1])
    return x @ x.mT / size[-1] + torch.eye(size[-1])


def error_of(function, *arguments):
    try:
        function(*arguments)
    except RuntimeError as error:
        return str(error)
    return "no error"


class Torch:
    """What a dispatch must agree with."""

    cholesky, cholesky_ex = staticmethod(torch.linalg.cholesky), staticmethod(torch.linalg.cholesky_ex)
    patch_torch = contextlib.nullcontext

    @staticmethod
    def tridiagonal(lower, diagonal, upper, rhs):
        ones = torch.ones(rhs.shape[-1])
        matrix = (lower * ones[1:]).diag(-1) + (diagonal * ones).diag() + (upper * ones[1:]).diag(1)
        return torch.linalg.solve(matrix, rhs.T).T

    @staticmethod
    def call(op, *inputs):
        if op == "scaled":
            return inputs[0] * inputs[1] * inputs[1]
        picks, scale, table, total = inputs
        return total.add_(table[picks], alpha=scale).sum(1)


def loss(face):
    return lambda a: face.cholesky(a).sin().sum()


def plain(face):
    a, b = spd(3, 9), spd(3, 5)
    return [face.cholesky(x) for x in (a, a, b, a.mT, a[1:])], face.cholesky(a, upper=True)


def unusual_tensors(face):
    zeros = face.cholesky_ex(torch._efficientzerotensor((3, 3)))
    return face.cholesky(spd(3)), face.cholesky(torch._neg_view(-spd(3))), zeros.info


def errors(face):
    a = spd(3, 4)
    a[1, 2, 2] = -1
    face.cholesky(spd(3, 4))
    return [error_of(face.cholesky, x) for x in (a, a[1], a.clone().requires_grad_())]


def tridiagonal(face):
    rhs = torch.randn(2, 5, requires_grad=True)
    x = face.tridiagonal(1.0, 4.0, 1.0, rhs)
    return x, torch.autograd.grad(x.square().sum(), rhs)


def errors_in_vmap(face):
    return "(Batch element 0)" in error_of(func.vmap(face.cholesky), -spd(3, 4))


def reverse_mode(face):
    a = spd(2, 6).requires_grad_()
    total = loss(face)(a)
    is_ours = face is not Torch and not sys.modules["tuner.variants.spec.private_torch"].UNSUPPORTED
    with torch.autocast("cpu", enabled=is_ours):  # our derivatives must ignore it
        (first,) = torch.autograd.grad(total, a, create_graph=True)
    return first, torch.autograd.grad(first.square().sum(), a)


def forward_mode(face):
    with forward_ad.dual_level():
        a = forward_ad.make_dual(spd(4), spd(4))
        return forward_ad.unpack_dual(face.cholesky(a)).tangent


def forward_mode_upper(face):
    return func.jvp(lambda a: face.cholesky(a, upper=True), (spd(4),), (torch.randn(4, 4),))


def vmap(face):
    return func.vmap(face.cholesky)(spd(3, 5))


def func_grad(face):
    return func.grad(loss(face))(spd(4)), func.jacrev(func.grad(loss(face)))(spd(3))


def func_forward(face):
    return func.jacfwd(func.jacfwd(loss(face)))(spd(3)), func.hessian(loss(face))(spd(3))


def dispatch_mode(face):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            seen.append(str(operator))
            return operator(*arguments, **options or {})

    a = spd(4)
    with Watch():
        factor = face.cholesky_ex(a).L
    return factor, any("cholesky" in name or "tuner" in name for name in seen)


def fx_trace(face):
    return make_fx(lambda x: face.cholesky(x))(spd(4))(spd(4))


def jit_trace(face):
    a = spd(4)
    return torch.jit.trace(lambda x: face.cholesky_ex(x)[0], 2 * a, check_trace=False)(a)


def patched(face):
    a = spd(2, 6)
    with face.patch_torch():
        results = torch.linalg.cholesky(a), func.jvp(torch.linalg.cholesky, (a,), (a,))
        results += torch.linalg.cholesky(torch._neg_view(-a)), func.grad(loss(torch.linalg))(a)
    return results, "tuner" in torch._C._dispatch_dump("aten::linalg_cholesky_ex")


def patched_backward(face):
    """The checkpoint runs again outside the patch."""
    a = spd(2, 6).requires_grad_()
    with face.patch_torch():
        losses = loss(torch.linalg)(a), torch.utils.checkpoint.checkpoint(loss(torch.linalg), a, use_reentrant=False)
    return [torch.autograd.grad(each, a) for each in losses]


def own_function(face):
    x, s = torch.randn(5, 3), torch.randn(3)
    with torch.autocast("cpu"):
        under_autocast = face.call("scaled", x, s)
    return face.call("scaled", x, s), under_autocast, torch.is_grad_enabled()


def own_gradients(face):
    """Only one input requires a gradient, and the cotangents are batched under saved-tensor hooks."""
    x, s = torch.randn(5, 3, requires_grad=True), torch.randn(3)
    with torch.autograd.graph.save_on_cpu():
        y = face.call("scaled", x, s)
        return func.vmap(lambda v: torch.autograd.grad(y, x, v, retain_graph=True))(torch.randn(2, 5, 3))


def own_mutation(face):
    """Autograd must learn that the tensor which it saved has changed."""
    total, weight = torch.randn(5, 3), torch.ones((), requires_grad=True)
    product = (weight * total).sum()
    sums = face.call("add_rows", torch.randint(7, (5,)), 0.5, torch.randn(7, 3), total)
    return sums, total, "modified by an inplace operation" in error_of(product.backward)


def compiled(face):
    def program(a, picks, table, total):
        own = face.call("add_rows", picks, 0.5, table, total), face.call("scaled", table[:5], table[5])
        return face.cholesky(a, upper=True).sin().sum(), *own

    a, rest = spd(2, 5).requires_grad_(), (torch.randint(7, (5,)), torch.randn(7, 3), torch.randn(5, 3))
    if face is not Torch:
        program = torch.compile(program, fullgraph=True, backend="aot_eager")
    results = program(a, *rest)
    gradient = torch.autograd.grad(results[0], a)
    raises = torch.__version__ < "2.13" or "not positive-definite" in error_of(program, -a, *map(torch.clone, rest))
    return results, gradient, rest, raises


PROGRAMS = [
    *(plain, unusual_tensors, errors, errors_in_vmap, reverse_mode, forward_mode, forward_mode_upper, vmap, func_grad),
    *(func_forward, dispatch_mode, fx_trace, patched, patched_backward, tridiagonal),
    *(own_function, own_gradients, own_mutation),
]
if hasattr(torch.jit, "trace"):  # torch 2.16 has none
    PROGRAMS.append(jit_trace)


def run_case(names, programs, keep_name):
    with hidden(names, keep_name):
        for module in ("tuner.runtime.loading", "tuner.measure.evaluator", "tuner.variants.ops.custom.op"):
            importlib.import_module(module)
    from tuner import load_dispatch
    from tuner.variants.load.kernel import Kernel
    from tuner.variants.spec.private_torch import FOUND

    launched, plan = set(), Kernel.plan

    def counted(kernel, *example, **options):
        call = plan(kernel, *example, **options)
        return lambda *inputs: (launched.add(kernel.op.name), call(*inputs))[1]

    Kernel.plan = counted
    with warnings.catch_warnings(record=True, action="always") as warned:
        dispatch, _, kernels, wrong = load_dispatch(), load_dispatch(), {}, {}
    for program in programs:
        launched.clear()
        try:
            ours, theirs = ((torch.manual_seed(0), program(face))[1] for face in (dispatch, Torch))
            if program is errors:
                assert ours == theirs, ours
            else:
                torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
        except Exception:  # noqa: BLE001 - the test reports it
            wrong[program.__name__] = traceback.format_exc()
        kernels[program.__name__] = sorted(launched)
    return {
        "missing": [name for name, is_found in FOUND.items() if not is_found],
        "kernels": kernels,
        "wrong": wrong,
        "warnings": [str(each.message) for each in warned],
        "reason": dispatch.select("cholesky", batch=1, n=8).reason,
    }


def main(cases, compiles=False, keep_name=False):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    importlib.import_module("torch.utils.checkpoint")
    for program in PROGRAMS:  # torch's own first calls are slow, so they are made once for all the cases
        program(Torch)
    if compiles:
        torch.compile(loss(Torch), backend="aot_eager")(spd(3).requires_grad_()).backward()
    for names in cases:
        if (child := os.fork()) == 0:
            try:
                print(json.dumps(run_case(names, PROGRAMS + [compiled] * compiles, keep_name)), flush=True)
            except BaseException:  # noqa: BLE001 - the child must not go on with the loop
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            sys.exit(f"the process without {names} ended with status {status}")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
