"""The arguments of torch's functions and aten operators, as calls of the three ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tuner.variants.ops.dense.calls import are_dense_matrices, can_fill, keys_of
from tuner.variants.spec.call import Call, FunctionCall, OpKey
from tuner.variants.spec.private_torch import EIGH, SVD, in_forward_mode
from tuner.variants.spec.signature import Tensors

# The values of each op's one flag, in the order that problem.h reads. The last leaves the vectors out.
MODES = {"eigh": ("vectors", "values"), "svd": ("reduced", "complete", "values"), "qr": ("reduced", "complete", "r")}
_EIGH, _SVD, _QR = (keys_of(op, {"mode": modes}) for op, modes in MODES.items())
_NAMED = {name: vars(torch.return_types)[f"linalg_{name}"] for op in MODES for name in (op, f"{op}_out")}
_NO_VECTORS = (0,)  # the size of what torch returns in their place


def aten_eigh(a: torch.Tensor, UPLO: str = "L", compute_v: bool = True, **out: torch.Tensor) -> Call | None:
    return _eigh(a, UPLO, compute_v, tuple(out.values()) or None)


def eigh(a: torch.Tensor, UPLO: str = "L", *, out: Tensors | None = None) -> Call | None:
    return None if _has_upper_tangent(UPLO) else _named(_eigh(a, UPLO, True, out))


def eigvalsh(a: torch.Tensor, UPLO: str = "L", *, out: torch.Tensor | None = None) -> Call | None:
    call = _eigh(a, UPLO, _is_differentiated(a), None if out is None else (out,), 1)
    return None if _has_upper_tangent(UPLO) else call


def aten_svd(
    a: torch.Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None, **out: Any
) -> Call | None:
    return _svd(a, full_matrices, compute_uv, driver, tuple(out.values()) or None)


def svd(
    a: torch.Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Tensors | None = None
) -> Call | None:
    return _named(_svd(a, full_matrices, True, driver, out))


def svdvals(a: torch.Tensor, *, driver: str | None = None, out: torch.Tensor | None = None) -> Call | None:
    if not (are_dense_matrices(a) and driver is None):
        return None
    key = _SVD["reduced" if _is_differentiated(a) else "values",]
    call = _call(key, a, [(*a.shape[:-2], min(a.shape[-2:]))], None if out is None else (out,))
    if call is not None:
        call.skipped, call.returned = 1, 2
    return call


def aten_qr(a: torch.Tensor, mode: str = "reduced", **out: torch.Tensor) -> Call | None:
    return _qr(a, mode, tuple(out.values()) or None)


def qr(a: torch.Tensor, mode: str = "reduced", *, out: Tensors | None = None) -> Call | None:
    return _named(_qr(a, mode, out))


def _eigh(a: torch.Tensor, triangle: object, has_vectors: bool, out: object, returned: int = 2) -> Call | None:
    if not (are_dense_matrices(a) and a.shape[-1] == a.shape[-2] and triangle in ("L", "U", "l", "u")):
        return None
    sizes = (a.shape[:-1], a.shape if has_vectors else _NO_VECTORS)
    lower = a if triangle in ("L", "l") else a.mT
    return _call(_EIGH["vectors" if has_vectors else "values",], lower, sizes[:returned], out)


def _svd(a: torch.Tensor, is_complete: object, has_vectors: bool, driver: object, out: object) -> Call | None:
    """A program that names one of cuSOLVER's drivers gets it."""
    if not (are_dense_matrices(a) and isinstance(is_complete, bool) and driver is None):
        return None
    *leading, m, n = a.shape
    k = min(m, n)
    if not has_vectors:
        return _call(_SVD["values",], a, (_NO_VECTORS, (*leading, k), _NO_VECTORS), out)
    sizes = (*leading, m, m if is_complete else k), (*leading, k), (*leading, n if is_complete else k, n)
    return _call(_SVD["complete" if is_complete else "reduced",], a, sizes, out)


def _qr(a: torch.Tensor, mode: str, out: object) -> Call | None:
    if not (are_dense_matrices(a) and mode in MODES["qr"]):
        return None
    *leading, m, n = a.shape
    inner = m if mode == "complete" else min(m, n)
    return _call(_QR[mode,], a, (_NO_VECTORS if mode == "r" else (*leading, m, inner), (*leading, inner, n)), out)


def _call(key: OpKey, a: torch.Tensor, sizes: Sequence[Sequence[int]], out: Any) -> Call | None:
    """`sizes` are those of the function's results."""
    if out is not None:
        if not (isinstance(out, tuple | list) and len(out) == len(sizes)):
            return None
        if not all(can_fill(x, size, a.dtype, a) for x, size in zip(out, sizes, strict=True)):
            return None
    call = FunctionCall(key, (a,), out)
    call.returned = len(sizes)
    return call


def _named(call: Call | None) -> Call | None:
    if call is not None:
        call.wrap = _NAMED[call.op.name + "_out" if call.out else call.op.name]
    return call


def _is_differentiated(a: object) -> bool:
    """The values' gradient needs the vectors, so torch makes those at once."""
    return isinstance(a, torch.Tensor) and a.requires_grad and torch.is_grad_enabled()


def _has_upper_tangent(triangle: object) -> bool:
    """torch does not transpose the tangent with the matrix, which shows if the tangent is not symmetric."""
    return triangle in ("U", "u") and in_forward_mode()


ATEN_OPERATORS: dict[str, dict[str, Callable[..., Call | None]]] = {
    "eigh": dict.fromkeys(EIGH.names, aten_eigh),
    "svd": dict.fromkeys(SVD.names, aten_svd),
    "qr": dict.fromkeys(("linalg_qr", "linalg_qr.out"), aten_qr),
}
