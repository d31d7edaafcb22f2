import time

import pytest
import torch

from tests.support.queued_gpu import QueuedGpu
from tuner.measure.device_time import DeviceTimer
from tuner.measure.timing import EventClock, Restoring
from tuner.variants.load.devices import Gpu

CUDA = QueuedGpu.cuda


@pytest.mark.parametrize("host_us", [20, 3000, 40_000])
def test_the_host_counts_in_a_calls_time_and_not_in_its_device_time(host_us):
    def call():
        CUDA.launch(host_us, 5)
        CUDA.launch(host_us, 7)

    assert EventClock(QueuedGpu())(call, 1) == pytest.approx(2 * host_us + 7)
    assert DeviceTimer(QueuedGpu()).time_us(call) == pytest.approx(5 + 7 + 1)


def test_a_call_that_synchronises_has_none():
    assert DeviceTimer(QueuedGpu()).time_us(lambda: (CUDA.launch(20, 5), CUDA.synchronize())) is None


def test_a_call_whose_host_outlasts_every_delay_has_none():
    assert DeviceTimer(QueuedGpu()).time_us(lambda: CUDA.launch(1_000_000, 5)) is None


def test_a_slow_start_or_one_stall_of_the_host_spoils_nothing():
    host_us = [1_000_000, 1_000_000, 1_000_000, 20, 1_000_000]
    clock = DeviceTimer(QueuedGpu())
    assert clock.time_us(lambda: CUDA.launch(host_us.pop(0) if host_us else 20, 5)) == pytest.approx(5 + 1)


def test_restoring_a_mutated_input_does_not_count():
    call = Restoring(lambda: CUDA.launch(20, 5), restore=lambda: CUDA.launch(20, 900))
    assert DeviceTimer(QueuedGpu()).time_us(call) == pytest.approx(5 + 1)


@pytest.mark.gpu
@pytest.mark.device
def test_on_a_gpu_the_hosts_time_is_left_out_and_a_wait_gives_none():
    """The host sleeps for a thousand times as long as the kernels take, so no GPU is too slow for this."""
    gpu, x = Gpu(), torch.zeros(8, device="cuda")

    def call():
        x.add_(1)
        time.sleep(0.05)
        x.add_(1)

    assert 0 < DeviceTimer(gpu).time_us(call) < 25_000 < EventClock(gpu)(call, 9)
    assert DeviceTimer(gpu).time_us(lambda: x.sum().item()) is None
