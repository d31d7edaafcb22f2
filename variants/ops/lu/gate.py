"""The cases of the four ops, and the rule for their `info`. See docs/ops.md."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from tuner.variants.ops.dense.gate import LARGEST_BATCHED, MARGIN, CaseMaker
from tuner.variants.ops.dense.matrices import in_other_order, with_flipped_signs
from tuner.variants.ops.lu.baselines import factored
from tuner.variants.ops.lu.errors import pivot_shares
from tuner.variants.spec.gate import Case, Judge, Verdict
from tuner.variants.spec.signature import Flag, Flags, Tensors

SURE_SHARE = 1024  # in ε. A kernel may leave a matrix to torch only if a pivot has less of its column.
_FORMS: dict[str, tuple[Flags, ...]] = {  # the values of the flags that change what a kernel computes
    "lu_factor": (
        {},
        *({"determinant": each, "factors": kept} for each in ("det", "slogdet") for kept in (True, False)),
    ),
    "lu_solve": ({}, {"adjoint": True}, {"left": False}, {"left": False, "adjoint": True}),
    "solve": ({}, {"factors": True}, {"left": False}),
    "inv": ({},),
}


def example(make: CaseMaker, batch: int, n: int, k: int = 0) -> Tensors:
    """Each matrix has other pivots, as in a program's batch, and none is near a singular one."""
    rows = make.normal(batch, n).argsort(-1)
    return _inputs(make, with_flipped_signs(_regular(make, n), batch).take_along_dim(rows[..., None], dim=-2), k)


def judge(make: CaseMaker, *inputs: torch.Tensor, **flags: Flag) -> Judge:
    theirs = make.theirs(*inputs, **flags)
    of_error = make.within(MARGIN * max(make.declared.error(*inputs, *theirs, **flags), 1), *inputs, **flags)
    fails = may_fail = theirs[-1] != 0
    if make.declared.name != "lu_solve":
        shares = pivot_shares(inputs[0] if flags.get("left", True) else inputs[0].mT)
        may_fail = fails | (shares < SURE_SHARE * make.precision.epsilon)

    def judge_with_info(outputs: Tensors) -> Verdict:
        info = outputs[-1]
        if info[~may_fail].any():
            return Verdict(fault="info is not zero for a matrix that is far from singular")
        # In the cases that are not checked, every zero pivot is exact under any rounding.
        if (info == 0 if flags.get("checked") else info != theirs[-1])[fails].any():
            return Verdict(fault=f"info is {info[fails].tolist()} where torch's is {theirs[-1][fails].tolist()}")
        if info.is_cuda and not flags.get("checked") and (info < 0).any():
            return Verdict(fault="info holds a doubt that nothing would read")
        return of_error(outputs)

    return judge_with_info


def hard_cases(make: CaseMaker, _: int, n: int, k: int = 0) -> Iterator[Case]:
    name, regular = make.declared.name, _hard_matrices(make, n)
    # Small matrices share a batch, with more of them than a vector has lanes. Large ones come one at a time.
    if n <= LARGEST_BATCHED:
        regular = {"a mixed batch": torch.cat([*regular.values()] * (3 if n <= 32 else 1))}
    for number, (kind, a) in enumerate(regular.items()):
        for flags, is_turned in itertools.product(_FORMS[name], (False, True)) if number == 0 else [({}, False)]:
            inputs = _inputs(make, a, k, bool(flags.get("left", True)))
            inputs = tuple(in_other_order(x) if is_turned and x.dim() == 3 else x for x in inputs)
            yield make.case(f"{kind}, with {flags or 'no flags'} and strides {inputs[0].stride()}", *inputs, **flags)
    pair = example(make, 2, n, k)
    yield make.case("every other element", *(x.repeat_interleave(2, -1)[..., ::2] for x in pair))
    yield make.case("an expanded batch", *(x[:1].expand(3, *x.shape[1:]) for x in pair))
    if k:
        yield make.case("one matrix for a batch", *(x[0] for x in pair[:-1]), pair[-1])
        yield make.case("one right-hand side for a batch", *pair[:-1], pair[-1][:1])
        wide = make.normal(2, 3, n, min(k, 5))
        yield make.case("a matrix for each leading index", *(x[:, None] for x in pair[:-1]), wide)
    if name != "lu_solve":
        yield from _singular_cases(make, n, k)


def _inputs(make: CaseMaker, a: torch.Tensor, k: int, left: bool = True) -> Tensors:
    if not k:
        return (a,)
    b = replace(make, seed=make.seed + 1).normal(len(a), a.shape[-1], k)
    return *(factored(a)[:2] if make.declared.name == "lu_solve" else (a,)), b if left else b.mT


def _regular(make: CaseMaker, n: int) -> torch.Tensor:
    """Its symmetric part is positive definite, so it is well conditioned. Yet its diagonal does not dominate."""
    x = make.normal(n, n)
    return x - x.mT + torch.diag(1 + x.diagonal().abs())


def _hard_matrices(make: CaseMaker, n: int) -> dict[str, torch.Tensor]:
    """Each is a batch of one."""
    plain, noise = _regular(make, n), make.normal(3, n, n)
    basis, other = torch.linalg.qr(noise[:2]).Q

    def falling(decades: float) -> torch.Tensor:
        return torch.logspace(0, -decades * make.precision.hardness, n, dtype=plain.dtype, device=make.device)

    mixed = noise[2, 0].argsort()
    kinds = {
        "a random matrix": noise[2],
        "an ill-conditioned matrix": basis * falling(4) @ other,
        "nearly rank one": basis[:, :1] * other[:1] + basis @ other * 1e-3**make.precision.hardness,
        "scaled rows": plain * falling(3)[mixed, None],
        "scaled columns": plain * falling(12)[mixed],
        "a swap at every step": (torch.eye(n).to(plain) + noise[0] * 1e-3 / n).roll(1, 0),
        "a permutation": torch.diag(plain.diagonal())[mixed],
        "equal candidates for each pivot": (noise[1] - noise[1].mT).sign() + torch.eye(n).to(plain),
        **{f"input times {scale:g}": plain * scale for scale in make.precision.test_scales},
    }
    return {kind: a[None] for kind, a in kinds.items()}


def _singular_cases(make: CaseMaker, n: int, k: int) -> Iterator[Case]:
    """Each failing matrix has neighbours that must come out right."""
    a = with_flipped_signs(_regular(make, n), 3)
    a[1, :, n // 2], a[1, :, -1] = 0, 0
    for flags in _FORMS[make.declared.name]:
        if flags.get("left", True):
            yield make.case(f"a column of zeros, with {flags or 'no flags'}", *_inputs(make, a, k), **flags)
    # Whether such a matrix gets a pivot of exactly zero depends on the rounding, so there are many.
    a = make.normal(max(256 // n, 4), n, n).mul_(4).round_()
    a[1::4, -1], a[2::4, :, -1], a[3, n // 2, 0] = 3 * a[1::4, 0], 3 * a[2::4, :, 0], math.nan
    yield make.case("singular matrices of whole numbers, and NaN", *_inputs(make, a, k), checked=True)
