"""How close an output of a user's op must be to the *truth*, which is its reference's result in float64.

A tolerance is useless if a *trivial* output passes it: zeros, a constant or a copy of an input. It is then tightened.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from tuner.variants.ops.custom.op_file import PRECISION
from tuner.variants.spec.gate import Verdict
from tuner.variants.spec.signature import Tensors

MARGIN = 10  # the factor by which a trivial output must fail, and by which the reference must pass
ZEROS, FIXED = "zeros", "one fixed output"


@dataclass(frozen=True)
class Tolerance:
    """The tolerance of one output."""

    output: str
    rtol: float
    atol: float
    too_loose_for: str = ""  # if this was tightened, the trivial output that the declared tolerance would pass

    def error(self, found: torch.Tensor, truth: torch.Tensor) -> float:
        """The largest error as a share of the tolerance. An infinity is correct where the truth rounds to it."""
        allowed = (truth.abs() * self.rtol + self.atol).clamp_(min=1e-200)
        shares = (found.double() - truth).abs_().div_(allowed).nan_to_num_(nan=math.inf, posinf=math.inf)
        return float(shares.masked_fill_(found.isinf() & (found == truth.to(PRECISION.dtype)), 0).max())

    def judge(self, found: torch.Tensor, truth: torch.Tensor) -> Verdict:
        error = self.error(found, truth)
        if error <= 1:
            return Verdict(error)
        if math.isinf(error):
            if bool(found.isfinite().all()):
                return Verdict(fault=f"{self.output} is finite where the reference is infinite")
            return Verdict(fault=f"{self.output} is not finite")
        fault = f"the error is {error:.3g} times the tolerance"
        return Verdict(error, f"{fault}: {self.remark()}" if self.too_loose_for else fault)

    def remark(self) -> str:
        return (
            f"TOLERANCE is so loose that {self.too_loose_for} would pass for {self.output}, "
            f"which is therefore held to rtol={self.rtol:.2g}, atol={self.atol:.2g}"
        )

    def tightened(self, trivial: dict[str, float], least: float) -> "Tolerance":
        """Scales the tolerance down until each trivial output fails, but never by a factor below `least`."""
        passing = {what: error for what, error in trivial.items() if least < error <= 1}
        if not passing:
            return self
        scale = max(min(passing.values()) / MARGIN, least)
        return replace(self, rtol=self.rtol * scale, atol=self.atol * scale, too_loose_for=next(iter(passing)))

    def least_scale(self, rounded: torch.Tensor, truth: torch.Tensor) -> float:
        """The least share of this tolerance that leaves a margin over the reference's own rounding."""
        return MARGIN * max(self.error(rounded, truth), self.error(truth * (1 + PRECISION.epsilon), truth))


def trivial_errors(
    tolerances: tuple[Tolerance, ...], names: Iterable[str], examples: Iterable[tuple[Tensors, Tensors]]
) -> list[dict[str, float]]:
    """For each output, returns the worst error of each trivial answer. An example is a pair of inputs and truths.

    It stops reading examples as soon as every trivial answer has failed.
    """
    errors: list[dict[str, float]] = [{} for _ in tolerances]
    first_inputs: Tensors = ()
    first_truths: Tensors = ()
    for inputs, truths in examples:
        for index, (tolerance, truth) in enumerate(zip(tolerances, truths, strict=True)):
            answers = {ZEROS: truth.new_zeros(())}
            if truth.numel() > 1:
                answers["one number throughout"] = truth[truth.isfinite()].mean()
            answers |= {f"a copy of {name}": x for name, x in zip(names, inputs, strict=True) if x.shape == truth.shape}
            if not all(map(torch.equal, inputs, first_inputs)):
                answers[FIXED] = (truth + first_truths[index]) / 2
            for what, answer in answers.items():
                errors[index][what] = max(errors[index].get(what, 0), tolerance.error(answer, truth))
        if first_inputs and all(error > 1 for each in errors for error in each.values()):
            break
        first_inputs, first_truths = first_inputs or inputs, first_truths or truths
    return errors
