"""An ordinary training script with DataLoader workers, which are forked again for each of its two epochs.

A network predicts a covariance for each sample. The script prints its last loss, and the seconds of its second epoch.
"""

import json
import sys
import time

import torch
from torch.distributions import MultivariateNormal
from torch.utils.data import DataLoader, TensorDataset

FEATURES, N, RANK, EPOCHS = 16, 64, 4, 2


def main() -> None:
    device, batch, steps = ("cuda", 4096, 100) if torch.cuda.is_available() else ("cpu", 128, 8)
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(steps, batch, FEATURES), torch.randn(steps, batch, N))
    loader = DataLoader(data, batch_size=None, num_workers=2, multiprocessing_context="fork")
    model = torch.nn.Linear(FEATURES, N * RANK).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
    mean, identity = torch.zeros(N, device=device), torch.eye(N, device=device)
    for epoch in range(EPOCHS):
        for step, (features, observed) in enumerate(loader):
            if step == 0:  # so that forking the workers does not count
                start = time.perf_counter()
            loadings = model(features.to(device)).view(-1, N, RANK)
            normal = MultivariateNormal(mean, loadings @ loadings.mT + identity, validate_args=False)
            loss = -normal.log_prob(observed.to(device)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        last_loss = loss.item()
        seconds = time.perf_counter() - start
        print(f"epoch {epoch + 1}: loss {last_loss:.4f} in {seconds:.2f} s", file=sys.stderr)
    print(json.dumps({"loss": last_loss, "seconds": round(seconds, 3)}))


if __name__ == "__main__":
    main()
