"""Kalman filter and RTS smoother with torch-kf. Sizes of its README: 100 tracks in 2-D, 1,000 time steps, float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch_kf import GaussianState, KalmanFilter


def make() -> Callable[[], Any]:
    torch.manual_seed(0)
    tracks, length = 100, 1000
    motion = torch.eye(4) + torch.diag(torch.ones(2), 2)
    kf = KalmanFilter(motion, torch.eye(2, 4), 2.25 * torch.eye(4), 9.0 * torch.eye(2))
    seen = torch.randn(length, tracks, 2, 1).cumsum(0) + 3 * torch.randn(length, tracks, 2, 1)

    def step() -> Any:
        prior = GaussianState(torch.zeros(tracks, 4, 1), 150.0**2 * torch.eye(4).repeat(tracks, 1, 1))
        return kf.rts_smooth(kf.filter(prior, seen, update_first=True, return_all=True)).mean

    return step
