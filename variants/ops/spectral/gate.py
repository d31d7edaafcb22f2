"""The three ops' cases, and what a kernel's results must be like. See docs/ops.md."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch

from tuner.variants.ops.dense.gate import MARGIN, CaseMaker
from tuner.variants.ops.dense.matrices import in_other_order, with_nan_above
from tuner.variants.ops.spectral.conventions import leanings
from tuner.variants.ops.spectral.errors import MEASURES, Errors
from tuner.variants.ops.spectral.matrices import hard_matrices, mirrored
from tuner.variants.spec.gate import Case, Judge, Verdict, verdict_for
from tuner.variants.spec.signature import Tensors

_MOST_ELEMENTS = 1 << 20  # of the bases in a case for `complete`, beyond its first matrix
_TWICE_UP_TO = 1 << 12  # a larger matrix has no twin in its batch, unless it is the first
_NOT_FINITE, _DIAGONAL = ("NaN", "infinite"), ("zero", "identity", "diagonal")
_WITH_CLEAR_SIGNS = ("normal", "huge", "too small to square", "banded", *_DIAGONAL)  # rounding decides none of R's


def example(make: CaseMaker, batch: int, *sides: int) -> Tensors:
    a = make.normal(batch, sides[0], sides[-1])
    return (mirrored(a) if len(sides) == 1 else a,)


def error(op: str, a: torch.Tensor, *outputs: torch.Tensor, mode: str = "") -> float:
    return float(Errors(op, a)(outputs).max())


def judge(make: CaseMaker, a: torch.Tensor, mode: str = "") -> Judge:
    """It judges accuracy alone, because torch must pass it too."""
    return _Accuracy(make, a).judge


def hard_cases(make: CaseMaker, _: int, *sides: int) -> Iterator[Case]:
    """One batch in each mode. It mixes every kind, and then has the same matrices again among other neighbours."""
    op, m, n = make.declared.name, sides[0], sides[-1]
    kinds = hard_matrices(m, n, op == "eigh", make.precision, make.seed)
    names = [*kinds, *(reversed(kinds) if m * n <= _TWICE_UP_TO else ["normal"])]
    a = torch.stack([kinds[name] for name in names]).to(make.device, make.precision.dtype)
    batch = _Batch(make, a, names)
    for number, mode in enumerate(make.declared.flags["mode"]):
        if mode == "complete" and (count := _MOST_ELEMENTS // max(m, n) ** 2 + 1) < len(a):
            given, own = a[:count], _Batch(make, a[:count], names[:count])
        else:
            given, own = a, batch
        given = with_nan_above(given) if op == "eigh" else given
        given = in_other_order(given.contiguous()) if number % 2 else given.contiguous()
        yield Case(f"a mixed batch with mode={mode}", (given,), own.judge, {"mode": mode})
    spread = a.new_full((len(a), m + 1, 2 * n), math.nan)[:, 1:, ::2].copy_(a)
    yield Case("a mixed batch with gaps between its elements", (spread,), batch.judge)


class _Accuracy:
    """Each measure of each matrix may be ten times torch's, or ten times what is usual for torch."""

    def __init__(self, make: CaseMaker, a: torch.Tensor, names: Sequence[str] = ()) -> None:
        self.errors, self._names = Errors(make.declared.name, a), names
        theirs = self.errors(make.theirs(self.errors.scaled.to(a.dtype)), are_scaled=True)
        # In float64 the values are compared with torch's own, whose error only its residual shows.
        theirs[:, 2] = theirs[:, 2].maximum(theirs[:, 0])
        self._limits = MARGIN * theirs.clamp(min=math.sqrt(min(a.shape[-2:])))

    def judge(self, outputs: Tensors) -> Verdict:
        shares = (self.errors(outputs) / self._limits).nan_to_num(math.inf, math.inf)
        matrix, measure = divmod(int(shares.argmax()), len(MEASURES))
        verdict = verdict_for(float(shares[matrix, measure]))
        where = f"the {self._names[matrix]} matrix" if self._names else f"matrix {matrix}"
        return Verdict(verdict.error, verdict.fault and f"in the {MEASURES[measure]} of {where}, {verdict.fault}")


class _Batch:
    """Judges a batch of hard matrices on their accuracy, and on all that a program may rely on."""

    def __init__(self, make: CaseMaker, a: torch.Tensor, names: Sequence[str]) -> None:
        self._op, self._a, self._names = make.declared.name, a, names
        self._finite = ~self._are(*_NOT_FINITE)
        self._accuracy = _Accuracy(make, a[self._finite], [name for name in names if name not in _NOT_FINITE])

    def judge(self, outputs: Tensors) -> Verdict:
        verdict = self._accuracy.judge(tuple(x[self._finite] if x.numel() else x for x in outputs))
        if verdict.fault:
            return verdict
        rules = partial(self._rules_of_qr, outputs[1]) if self._op == "qr" else partial(self._rules_of_values, outputs)
        for fault, found in (*self._twins(outputs), *rules()):
            if found.any():
                return Verdict(verdict.error, f"the {self._names[int(found.int().argmax())]} matrix {fault}")
        return verdict

    def _are(self, *names: str) -> torch.Tensor:
        return torch.tensor([name in names for name in self._names], device=self._a.device)

    def _twins(self, outputs: Tensors) -> Iterator[tuple[str, torch.Tensor]]:
        first = [self._names.index(name) for name in self._names]
        for x in filter(torch.numel, outputs):
            yield "has another result at another place in its batch", self._finite & _any(x != x[first])

    def _rules_of_values(self, outputs: Tensors) -> Iterator[tuple[str, torch.Tensor]]:
        a, values, is_svd = self._a, outputs[-2], self._op == "svd"
        yield "is not left to torch", ~self._finite & values[:, 0].isfinite()
        gaps = -values.diff(append=torch.zeros_like(values[:, :1])) if is_svd else values.diff()
        yield "has values out of order", self._finite & _any(gaps < 0)
        diagonal = a.diagonal(0, -2, -1)
        exact = (diagonal.abs() if is_svd else diagonal).sort(descending=is_svd).values
        yield "does not get its exact values", self._are(*_DIAGONAL) & _any(values != exact)
        for vectors, leaning in leanings(a, outputs, share=0.25):
            rounding = MARGIN * torch.finfo(a.dtype).eps * math.sqrt(vectors.shape[-2])
            yield "has a vector whose sign breaks the rule", self._finite & _any(leaning < -rounding)
            yield "has tied values, and so no finite gradient", self._are("tied") & _any(values.diff() == 0)

    def _rules_of_qr(self, r: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
        yield "has a finite R", ~self._finite & ~_any(~r.isfinite())
        yield "has an R that is not triangular", self._finite & _any(r.tril(-1) != 0)
        factors, taus = (x.to(r.device) for x in torch.geqrf(self._accuracy.errors.scaled.cpu()))
        is_clear = ((taus - 1).abs() > 1e-3).cummin(-1).values  # τ is near 1 if the element that decides is near 0
        found = torch.zeros_like(self._finite)
        found[self._finite] = _any(is_clear & (factors.diagonal(0, -2, -1) * r[self._finite].diagonal(0, -2, -1) < 0))
        yield "has other signs than LAPACK's", self._are(*_WITH_CLEAR_SIGNS) & found


def _any(x: torch.Tensor) -> torch.Tensor:
    return x.flatten(1).any(1)
