"""One round of batch Bayesian optimisation on Hartmann-6 with BoTorch: fit a GP, then optimise qLogNEI.

Sizes of the closed-loop tutorial, mid-way through its loop: 40 points, q=3, 10 restarts, 512 raw samples, 256 QMC
samples, float64. L-BFGS is capped at 15 iterations (the tutorial has 200) to keep a step under 1 s.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.test_functions import Hartmann
from gpytorch.mlls import ExactMarginalLogLikelihood


def make() -> Callable[[], Any]:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    points = torch.rand(40, 6, dtype=torch.float64)
    values = Hartmann(negate=True)(points)[:, None] + 0.1 * torch.randn(40, 1, dtype=torch.float64)
    box = torch.tensor([[0.0] * 6, [1.0] * 6], dtype=torch.float64)

    def step() -> Any:
        torch.manual_seed(1)
        gp = SingleTaskGP(points, values)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))
        score = qLogNoisyExpectedImprovement(gp, points, sampler=SobolQMCNormalSampler(torch.Size([256]), seed=0))
        batch, _ = optimize_acqf(
            score,
            box,
            q=3,
            num_restarts=10,
            raw_samples=512,
            options={"batch_limit": 5, "init_batch_limit": 128, "maxiter": 15},
            retry_on_optimization_warning=False,
        )
        return batch.detach()

    return step
