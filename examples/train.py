"""An ordinary torch program, which knows nothing of the tuner. It uses a GPU if there is one.

It fits the covariances of 2,048 normal distributions.

tuner tune -- python examples/train.py
tuner run -- python examples/train.py
"""

import time

import torch
from torch.distributions import MultivariateNormal

BATCH, N, STEPS = 2048, 32, 30

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
observed = torch.randn(BATCH, N, device=device)
covariances = torch.eye(N, device=device).repeat(BATCH, 1, 1).requires_grad_()
mean = torch.zeros(N, device=device)
start = time.perf_counter()
for _ in range(STEPS):
    loss = -MultivariateNormal(mean, covariances, validate_args=False).log_prob(observed).sum()
    (gradient,) = torch.autograd.grad(loss, covariances)
    covariances.data.sub_(gradient, alpha=0.01)
print(f"loss {loss.item() / BATCH:.4f} after {STEPS} steps on {device}, in {time.perf_counter() - start:.2f} s")
