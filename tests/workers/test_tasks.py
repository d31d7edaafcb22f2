"""How tasks stop."""

import asyncio
import contextlib
import signal

import pytest

from tuner.workers.tasks import run_interruptibly, side_by_side


@pytest.fixture
def loop():
    with contextlib.closing(asyncio.new_event_loop()) as made:
        yield made


def test_an_error_cancels_the_other_tasks_and_is_raised_as_it_is(loop):
    stopped = []

    async def wait_for_ever():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    async def fail():
        return 1 / 0

    with pytest.raises(ZeroDivisionError):
        run_interruptibly(loop, side_by_side([wait_for_ever(), fail()]))
    assert stopped == [True]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_work_at_its_next_wait_and_a_second_one_spares_the_clean_up(loop, number):
    steps = []

    async def work():
        try:
            signal.raise_signal(number)
            steps.append("written")
            await asyncio.Event().wait()
        finally:
            signal.raise_signal(number)
            await asyncio.sleep(0.01)
            steps.append("cleaned up")

    before = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_interruptibly(loop, work())
        assert (steps, signal.getsignal(number)) == (["written", "cleaned up"], signal.default_int_handler)
    finally:
        signal.signal(number, before)
