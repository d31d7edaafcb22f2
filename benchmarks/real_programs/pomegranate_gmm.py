"""EM for a Gaussian mixture with full covariances in pomegranate, on scikit-learn's digits (1,797 x 64, with a little
noise), 10 components, 5 iterations (fewer than it needs to converge, so that rounding cannot change their number),
float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from sklearn.datasets import load_digits


def make() -> Callable[[], Any]:
    torch.manual_seed(0)
    pixels, labels = (torch.as_tensor(a) for a in load_digits(return_X_y=True))
    pixels = pixels.float() + 0.5 * torch.randn(pixels.shape)
    centres = [pixels[labels == digit].mean(0) for digit in range(10)]

    def step() -> Any:
        parts = [Normal(c.clone(), 16 * torch.eye(64), covariance_type="full") for c in centres]
        mixture = GeneralMixtureModel(parts, max_iter=5, tol=0).fit(pixels)
        return mixture.log_probability(pixels).detach()

    return step
