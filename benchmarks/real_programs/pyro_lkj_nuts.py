"""NUTS for a covariance matrix with an LKJ prior, in Pyro. Sizes of Pyro's LKJ example: 500 rows, 5 variables, float64.

A step is a short chain (5 warm-up and 5 kept draws, trees of depth 4 at most).
"""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro import distributions
from pyro.infer import MCMC, NUTS


def model(rows: torch.Tensor) -> None:
    count, dim = rows.shape
    scales = pyro.sample("scales", distributions.HalfCauchy(rows.new_ones(dim)).to_event(1))
    corr = pyro.sample("corr", distributions.LKJCholesky(dim, rows.new_ones(())))
    with pyro.plate("rows", count):
        pyro.sample(
            "y", distributions.MultivariateNormal(rows.new_zeros(dim), scale_tril=scales[:, None] * corr), obs=rows
        )


def make() -> Callable[[], Any]:
    torch.manual_seed(0)
    rows = torch.randn(500, 5, dtype=torch.float64)

    def step() -> Any:
        pyro.set_rng_seed(1)
        chain = MCMC(NUTS(model, max_tree_depth=4), num_samples=5, warmup_steps=5, disable_progbar=True)
        chain.run(rows)
        return chain.get_samples()["corr"]

    return step
