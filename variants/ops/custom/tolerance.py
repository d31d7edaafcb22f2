"""How close a result of a user's op must be to the *truth*, which is its reference's result in float64."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from tuner.variants.ops.custom.signature import CustomSignature, Declared
from tuner.variants.spec.gate import Verdict
from tuner.variants.spec.shape import Shape

MARGIN = 10  # the factor by which a trivial answer must fail, and by which the reference must pass
TIMES_THE_REFERENCE = 4  # a kernel may err this many times as much as the reference does
LOOSEST = 0.5
_LONGEST_SUM = 1 << 20
_SAMPLED = 1 << 16  # elements, to find a result's scale
# In float64 the reference is the truth, so its own error is unknown. This leaves room for some loss of digits.
_FLOAT64_UNIT = 2.0**-40
Pair = tuple[torch.Tensor, torch.Tensor]  # the truth, and the reference's result in the op's dtype


@dataclass(frozen=True)
class Tolerance:
    """The tolerance of one result. An element may err by `atol + rtol * max(abs(truth), floor)`."""

    output: str
    dtype: torch.dtype  # if it is not a floating one, the result must equal the truth
    rtol: float = 0
    atol: float = 0
    floor: float = 0
    is_automatic: bool = False
    too_loose_for: str = ""  # if this was tightened, the trivial answer that it would have passed

    def shares(self, found: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        """Each element's error as a share of its tolerance. It is right to be infinite or NaN where the truth is."""
        if not self.dtype.is_floating_point:
            return torch.where(_as_integers(found) == _as_integers(truth), 0.0, math.inf)
        found, truth = found.double(), truth.double()
        allowed = (truth.abs().clamp_(min=self.floor) * self.rtol + self.atol).clamp_(min=1e-300)
        shares = (found - truth).abs_().div_(allowed).nan_to_num_(nan=math.inf, posinf=math.inf)
        if not bool(found.isfinite().all()):
            rounded = truth.to(self.dtype).double()  # a truth that is too large for the dtype rounds to infinity
            shares.masked_fill_((found.isinf() & (found == rounded)) | (found.isnan() & rounded.isnan()), 0)
        return shares

    def judge(self, found: torch.Tensor, truth: torch.Tensor) -> Verdict:
        shares = self.shares(found, truth)
        error = float(shares.max())
        if error <= 1:
            return Verdict(error)
        if not self.dtype.is_floating_point:
            wrong = int(shares.count_nonzero())
            return Verdict(fault=f"{self.output} differs from the reference in {wrong:,} of {shares.numel():,} places")
        if math.isinf(error):
            if bool(found.double()[shares.isinf()].isfinite().all()):
                what = "NaN" if bool(truth[shares.isinf()].isnan().any()) else "infinite"
                return Verdict(fault=f"{self.output} is finite where the reference is {what}")
            return Verdict(fault=f"{self.output} is not finite")
        fault = f"the error is {error:.3g} times the tolerance"
        if self.is_automatic:
            fault = f"the error in {self.output} is {error:.3g} times the automatic tolerance of {self.rtol:.2g}"
        return Verdict(error, f"{fault}: {self.remark()}" if self.too_loose_for else fault)

    def remark(self) -> str:
        what = "the automatic tolerance" if self.is_automatic else "TOLERANCE"
        return (
            f"{what} is so loose that {self.too_loose_for} would pass for {self.output}, "
            f"which is therefore held to rtol={self.rtol:.2g}, atol={self.atol:.2g}"
        )

    def tightened(self, factor: float, too_loose_for: str) -> "Tolerance":
        return replace(self, rtol=self.rtol * factor, atol=self.atol * factor, too_loose_for=too_loose_for)

    def least_factor(self, rounded: torch.Tensor, truth: torch.Tensor) -> float:
        """The least share of this tolerance that leaves a margin over the reference's own rounding."""
        if not self.dtype.is_floating_point:
            return 1
        nudged = truth * (1 + torch.finfo(self.dtype).eps)
        return MARGIN * max(float(self.shares(x, truth).max()) for x in (rounded, nudged))


def automatic_tolerance(declared: CustomSignature, result: Declared, shape: Shape, pairs: Sequence[Pair]) -> Tolerance:
    """For a file that gives none: see docs/op-files.md. The case's own pair comes first."""
    if not (dtype := result.dtype).is_floating_point:
        return Tolerance(result.name, dtype)
    truth, rounded = (torch.cat([x.double().flatten() for x in each]) for each in zip(*pairs, strict=True))
    floor = max(_scale(truth), _scale(pairs[0][0].double().flatten())) if len(pairs) > 1 else _scale(truth)
    errors = Tolerance(result.name, dtype, rtol=1, floor=floor).shares(rounded, truth)
    of_reference = float(errors.nan_to_num_(posinf=0).max())

    dtypes = {each.dtype for each in declared.tensors if each.dtype.is_floating_point}
    unit = _FLOAT64_UNIT if dtypes == {torch.float64} else torch.finfo(torch.float32).eps
    of_sequential_sum = unit * (16 + 2 * math.sqrt(_longest_sum(declared, result, shape)))
    limits = torch.finfo(dtype)
    rtol = min(max(TIMES_THE_REFERENCE * of_reference, 2 * limits.eps, of_sequential_sum), LOOSEST)
    return Tolerance(result.name, dtype, rtol, limits.smallest_normal * limits.eps, floor, is_automatic=True)


def _scale(truth: torch.Tensor) -> float:
    """About the standard deviation, for normal values. Neither outliers nor a constant fill can raise it."""
    magnitudes = truth[truth.isfinite() & (truth != 0)].abs()
    if not len(magnitudes):
        return 0
    step = len(magnitudes) // _SAMPLED | 1  # odd, so that it does not keep to one column
    return 1.5 * float(magnitudes[::step].unique().median())


def _longest_sum(declared: CustomSignature, result: Declared, shape: Shape) -> int:
    """How many terms an element may be a sum of: one dimension of an input, or all those that the result lacks."""
    kept = {axis for size in result.sizes for axis in size.axes}
    lacked = (math.prod(size.at(shape) for size in x.sizes if kept.isdisjoint(size.axes)) for x in declared.inputs)
    return min(max([*lacked, *(size for x in declared.inputs for size in x.size_at(shape))]), _LONGEST_SUM)


def _as_integers(x: torch.Tensor) -> torch.Tensor:
    """A bool is read as its byte, so that one that was never written is not taken for True."""
    return (x.view(torch.uint8) if x.dtype == torch.bool else x).long()
