"""The object that a program calls."""

import contextlib
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

import torch
from torch.compiler import is_compiling, is_dynamo_compiling

from tuner.runtime.arguments import WITH_SCALARS, built_in_call, own_call
from tuner.runtime.guest import in_background
from tuner.runtime.lookup import Choice, Lookup, OneKernel
from tuner.runtime.operators import torch_op
from tuner.runtime.operators.patch import install_replacements, install_what_is_needed, patched
from tuner.runtime.repeating import origin_of_call
from tuner.runtime.router import Router, add_bounded
from tuner.runtime.serving import serve
from tuner.runtime.source import Loaded, Source
from tuner.runtime.table_ops import OneOp, TableOps
from tuner.runtime.workload import Workload
from tuner.store.errors import TableError
from tuner.variants.errors import InputError
from tuner.variants.load import native
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops import inverse
from tuner.variants.ops.cholesky import calls as cholesky_calls
from tuner.variants.ops.lu import calls as lu_calls
from tuner.variants.ops.matmul import calls as product_calls
from tuner.variants.ops.spectral import calls as spectral_calls
from tuner.variants.ops.triangular import calls as solve_calls
from tuner.variants.ops.tridiagonal import arguments
from tuner.variants.ops.tridiagonal.arguments import Coefficient
from tuner.variants.spec.call import Call, OpKey, Translator
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import CallForm, Scalars, Tensors, alone_if_one

T = TypeVar("T")


class Dispatch:
    """Runs each call on the table's winner for its shape and device, or else on torch. Made by `load_dispatch`."""

    def __init__(self, router: Router, source: Source | None = None, loaded: Loaded | None = None) -> None:
        self._router, self._source, self._loaded = router, source, loaded

    def cholesky(self, input: torch.Tensor, *, upper: bool = False, out: torch.Tensor | None = None) -> torch.Tensor:
        """As `torch.linalg.cholesky`."""
        return _caller()(_CHOLESKY, self._router, input, upper=upper, out=out)

    def cholesky_ex(
        self, input: torch.Tensor, *, upper: bool = False, check_errors: bool = False, out: Tensors | None = None
    ) -> Tensors:
        """As `torch.linalg.cholesky_ex`: `(L, info)`, with no host synchronisation unless errors are checked."""
        return _caller()(_CHOLESKY_EX, self._router, input, upper=upper, check_errors=check_errors, out=out)

    def solve_triangular(
        self,
        A: torch.Tensor,
        B: torch.Tensor,
        *,
        upper: bool,
        left: bool = True,
        unitriangular: bool = False,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """As `torch.linalg.solve_triangular`."""
        return _caller()(_TRIANGULAR, self._router, A, B, upper=upper, left=left, unitriangular=unitriangular, out=out)

    def cholesky_solve(
        self, B: torch.Tensor, L: torch.Tensor, upper: bool = False, *, out: torch.Tensor | None = None
    ) -> torch.Tensor:
        """As `torch.cholesky_solve`."""
        return _caller()(_CHOLESKY_SOLVE, self._router, B, L, upper, out=out)

    def cholesky_inverse(
        self, L: torch.Tensor, upper: bool = False, *, out: torch.Tensor | None = None
    ) -> torch.Tensor:
        """As `torch.cholesky_inverse`."""
        return _caller()(_CHOLESKY_INVERSE, self._router, L, upper, out=out)

    def lu_factor(self, A: torch.Tensor, *, pivot: bool = True, out: Tensors | None = None) -> Tensors:
        """As `torch.linalg.lu_factor`."""
        return _caller()(_LU_FACTOR, self._router, A, pivot=pivot, out=out)

    def lu_solve(
        self,
        LU: torch.Tensor,
        pivots: torch.Tensor,
        B: torch.Tensor,
        *,
        left: bool = True,
        adjoint: bool = False,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """As `torch.linalg.lu_solve`."""
        return _caller()(_LU_SOLVE, self._router, LU, pivots, B, left=left, adjoint=adjoint, out=out)

    def solve(
        self, A: torch.Tensor, B: torch.Tensor, *, left: bool = True, out: torch.Tensor | None = None
    ) -> torch.Tensor:
        """As `torch.linalg.solve`."""
        return _caller()(_SOLVE, self._router, A, B, left=left, out=out)

    def inv(self, A: torch.Tensor, *, out: torch.Tensor | None = None) -> torch.Tensor:
        """As `torch.linalg.inv`."""
        return _caller()(_INV, self._router, A, out=out)

    def eigh(self, A: torch.Tensor, UPLO: str = "L", *, out: Tensors | None = None) -> Tensors:
        """As `torch.linalg.eigh`."""
        return _caller()(_EIGH, self._router, A, UPLO, out=out)

    def eigvalsh(self, A: torch.Tensor, UPLO: str = "L", *, out: torch.Tensor | None = None) -> torch.Tensor:
        """As `torch.linalg.eigvalsh`."""
        return _caller()(_EIGVALSH, self._router, A, UPLO, out=out)

    def svd(
        self, A: torch.Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Tensors | None = None
    ) -> Tensors:
        """As `torch.linalg.svd`."""
        return _caller()(_SVD, self._router, A, full_matrices, driver=driver, out=out)

    def svdvals(self, A: torch.Tensor, *, driver: str | None = None, out: torch.Tensor | None = None) -> torch.Tensor:
        """As `torch.linalg.svdvals`."""
        return _caller()(_SVDVALS, self._router, A, driver=driver, out=out)

    def qr(self, A: torch.Tensor, mode: str = "reduced", *, out: Tensors | None = None) -> Tensors:
        """As `torch.linalg.qr`."""
        return _caller()(_QR, self._router, A, mode, out=out)

    def matmul(self, input: torch.Tensor, other: torch.Tensor, *, out: torch.Tensor | None = None) -> torch.Tensor:
        """As `torch.matmul`."""
        if out is None:  # torch takes longer over a call that has a keyword
            return _caller()(_MATMUL, self._router, input, other)
        return _caller()(_MATMUL, self._router, input, other, out=out)

    def tridiagonal(
        self, lower: Coefficient, diagonal: Coefficient, upper: Coefficient, rhs: torch.Tensor
    ) -> torch.Tensor:
        """Solves any nonsingular systems. All broadcast to (..., n); lower[..., 0], upper[..., -1] are unused."""
        return _caller()(_tridiagonal, self._router, lower, diagonal, upper, rhs)

    def call(self, op: str, /, *inputs: Any, **named: Any) -> Any:
        """Calls any op by name. It returns a tuple if the op has several outputs, and None if it has none.

        The inputs of a user's op may also be given by name. A built-in op takes only its flags by name.
        """
        return _caller()(_call, self._router, op, *inputs, **named)

    def select(
        self, op: str, *, device: str | torch.device = "cpu", dtype: torch.dtype | None = None, **axes: int
    ) -> Choice:
        """What a call at this shape would run, and why. The dtype is by default the op's first."""
        choices, key = self._router.choices, (op, device, dtype, torch.get_num_threads(), *axes, *axes.values())
        choice = choices.get(key)
        if choice is None:
            ops = self._router.ops.named(op)
            try:
                torch_device = torch.device(device)
            except RuntimeError:
                raise InputError(f"unknown device {device!r}: name one as torch does, such as cpu or cuda:0") from None
            shape = Shape.of(ops[0].axes, axes, smallest=0)
            choice = self._router.find(ops, shape, torch_device, dtype or ops[0].precision.dtype)[0]
            add_bounded(choices, key, choice)
        return choice

    def patch_torch(self) -> contextlib.AbstractContextManager[None]:
        """Inside, torch's own functions use this table, in every library and thread of the process."""
        return patched(self._router)

    def record(self) -> Workload:
        """Counts and times every call from now until the workload is stopped or its `with` block ends."""
        workload = self._router.record()
        install_what_is_needed()
        install_replacements()
        return workload

    @property
    def release(self) -> int | None:
        """The number of the table in use."""
        return self._loaded.table.release if self._loaded else None

    def reload(self) -> bool:
        """Reads the source again, and returns whether the table changed. A bad table gives a warning and is ignored."""
        if self._source is None:
            return False
        try:
            loaded = self._source.read(self._loaded)
        except TableError as error:
            self._router.warn(f"the old table stays in use: {error}")
            return False
        if loaded is None or loaded is self._loaded:
            return False
        self._router.switch(
            TableOps(loaded.table.rows, self._source.ops), Lookup(loaded.table.rows, self._source.accuracy)
        )
        self._loaded = loaded
        install_what_is_needed()
        if not self._router.reloads_in_background:
            install_replacements()
        return True

    def __reduce__(self) -> tuple[object, ...]:
        """An unpickled dispatch gets the same table that is in use here, and does not read the source."""
        return make_dispatch, (self._source, self._loaded)


class _Caller(Protocol):
    def __call__(self, method: Callable[..., T], router: Router, /, *arguments: Any, **options: Any) -> T: ...


def _in_python(method: Callable[..., T], router: Router, /, *arguments: Any, **options: Any) -> T:
    return method(router, *arguments, **options)


_repeat: _Caller = _in_python if native.WHY_ABSENT else native.routes.repeat


def _caller() -> _Caller:
    """The native cache runs one of the methods below only if it has no route. torch.compile must trace them."""
    return _in_python if is_dynamo_compiling() else _repeat


def _standing_in(translate: Translator, function: Callable[..., T]) -> Callable[..., T]:
    """Makes the method for one of torch's functions."""

    def method(router: Router, /, *given: Any, **options: Any) -> Any:
        origin = origin_of_call(method, router, given, options, function)
        if options.get("out") is None:  # torch.compile may not take it
            options.pop("out", None)
        return serve(router, translate(*given, **options), partial(function, *given, **options), origin=origin)

    return method


_CHOLESKY: Callable[..., torch.Tensor] = _standing_in(cholesky_calls.cholesky, torch.linalg.cholesky)
_CHOLESKY_EX: Callable[..., Tensors] = _standing_in(cholesky_calls.cholesky_ex, torch.linalg.cholesky_ex)
_TRIANGULAR: Callable[..., torch.Tensor] = _standing_in(solve_calls.solve_triangular, torch.linalg.solve_triangular)
_CHOLESKY_SOLVE = _standing_in(solve_calls.cholesky_solve, torch.cholesky_solve)
_CHOLESKY_INVERSE = _standing_in(inverse.cholesky_inverse, torch.cholesky_inverse)
_LU_FACTOR: Callable[..., Tensors] = _standing_in(lu_calls.lu_factor, torch.linalg.lu_factor)
_LU_SOLVE: Callable[..., torch.Tensor] = _standing_in(lu_calls.lu_solve, torch.linalg.lu_solve)
_SOLVE: Callable[..., torch.Tensor] = _standing_in(lu_calls.solve, torch.linalg.solve)
_INV: Callable[..., torch.Tensor] = _standing_in(lu_calls.inv, torch.linalg.inv)
_EIGH: Callable[..., Tensors] = _standing_in(spectral_calls.eigh, torch.linalg.eigh)
_EIGVALSH: Callable[..., torch.Tensor] = _standing_in(spectral_calls.eigvalsh, torch.linalg.eigvalsh)
_SVD: Callable[..., Tensors] = _standing_in(spectral_calls.svd, torch.linalg.svd)
_SVDVALS: Callable[..., torch.Tensor] = _standing_in(spectral_calls.svdvals, torch.linalg.svdvals)
_QR: Callable[..., Tensors] = _standing_in(spectral_calls.qr, torch.linalg.qr)
_MATMUL = _standing_in(product_calls.matmul, torch.matmul)


def _tridiagonal(router: Router, /, *given: Any) -> torch.Tensor:
    origin = origin_of_call(_tridiagonal, router, given, {})
    return arguments.solve(partial(serve, router, origin=origin), given[:3], given[3])


def _call(router: Router, op: str, /, *inputs: Any, **named: Any) -> Any:
    key = router.ops.keys.get(op) or OpKey(op, is_built_in=False)
    if key.is_built_in:
        call = built_in_call(op, inputs, named) if named or op in WITH_SCALARS else Call(key, inputs)
    else:
        call = own_call(key, _form_of(router, key), inputs, named)
    return alone_if_one(serve(router, call, origin=origin_of_call(_call, router, (op, *inputs), named)))


def _form_of(router: Router, key: OpKey) -> CallForm:
    if is_compiling():
        from tuner.runtime.graphs.compiler_constants import form_of

        return CallForm(*form_of(key.name, router.compile_key))
    form = router.ops[key][0].signature.form
    assert form is not None
    return form


def make_dispatch(source: Source, loaded: Loaded | None, number: int | None = None) -> Dispatch:
    """Makes the dispatch for a table that has been read. Users' pickles name this function, so it must not move."""
    rows = loaded.table.rows if loaded else ()
    router = Router(TableOps(rows, source.ops), Lookup(rows, source.accuracy), number=number)
    dispatch = Dispatch(router, source, loaded)
    torch_op.register(router)
    if source.refresh_s:
        router.reloads_in_background = True
        in_background(partial(_reload_periodically, weakref.ref(dispatch), source.refresh_s))
    return dispatch


opened = make_dispatch  # the name in earlier pickles


def call_of(kernel: Kernel, inputs: Tensors, scalars: Scalars = ()) -> Callable[[], object]:
    """Returns a call to measure. Our kernels go through the runtime, so that its cost counts. The baseline does not.

    The call never falls back to torch, so the kernel's own `info` and errors reach the caller.
    """
    if kernel.is_baseline:
        return partial(kernel.op.binding.baseline, *inputs, *scalars)
    router = Router(OneOp(kernel.op), OneKernel(kernel), lambda _: kernel.device)
    form = kernel.op.signature.form
    given = inputs + scalars
    return partial(Dispatch(router).call, kernel.op.name, *(form.in_declared_order(given) if form else given))


def _reload_periodically(reference: "weakref.ref[Dispatch]", seconds: float) -> None:
    """Reloads the table until the dispatch is gone. No call ever waits for this thread."""
    while True:
        time.sleep(seconds)
        if (dispatch := reference()) is None:
            return
        with contextlib.suppress(Warning):  # the program may have made warnings errors
            dispatch.reload()
        del dispatch
