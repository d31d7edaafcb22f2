import itertools
from types import SimpleNamespace

from tests.support import emulated_gpu
from tests.support.emulated_gpu import EmulatedGpu
from tuner.measure import timing


def test_a_gpu_call_is_timed_between_events_after_a_flush_has_drained(monkeypatch):
    gpu = EmulatedGpu()
    clock, calls = timing.unwatched(timing.clock_for(gpu)), gpu.cuda.calls
    assert clock._prepare._cache_filler.nbytes == 2 * gpu.properties.L2_cache_size
    clock._prepare._cache_filler.sum = lambda: calls.append("flush")
    calls.clear()
    monkeypatch.setattr(emulated_gpu, "time", SimpleNamespace(perf_counter=lambda: 0.25 * calls.count("call")))
    assert clock(lambda: calls.append("call"), 2) == 250_000
    assert calls == ["enter 0", *2 * ["flush", "synchronize", "record", "call", "record", "wait"], "leave"]


def test_a_clearly_slow_call_is_made_once(monkeypatch):
    calls = []
    monkeypatch.setattr(timing, "monotonic", lambda: 0.02 * len(calls))

    def clock(call, repeats):
        calls.append(call)
        return 20_000.0

    assert len(timing.sample(clock, "slow", give_up_us=10_000)) == len(calls) == 1
    assert len(timing.sample(clock, "slow")) >= 5


def test_rounds_give_each_call_one_turn_in_changing_order():
    order = []

    def clock(call, repeats):
        order.append(call())
        return 10_000.0 + call()

    samples = timing.interleave(clock, [lambda: 0, lambda: 1, lambda: 2], lambda: order.append("round"))
    assert [set(each) for each in samples] == [{10_000}, {10_001}, {10_002}]
    rounds = [tuple(order[at + 1 : at + 4]) for at, entry in enumerate(order) if entry == "round"]
    assert len(rounds) == len(samples[0]) >= timing.FEWEST_ROUNDS
    assert set(rounds) == set(itertools.permutations(range(3)))


def test_restoring_a_mutated_input_is_not_timed(monkeypatch):
    now_ns, events = [0], []

    def taking(name, time_ns):
        return lambda: (events.append(name), now_ns.append(now_ns[-1] + time_ns))

    monkeypatch.setattr(timing, "perf_counter_ns", lambda: now_ns[-1])
    monkeypatch.setattr(timing, "monotonic", lambda: now_ns[-1] / 1e9)
    assert timing.HostClock()(timing.Restoring(taking("call", 3000), taking("restore", 8_000_000)), 1000) == 3
    assert events == ["restore", "call"] * 3  # slow restoring ends the sample early
