"""Disturbed samples are dropped. The scheduler's files are made up, and time passes only as the tests say."""

import os
import threading
from types import SimpleNamespace

import pytest

from tuner.measure import run_queue, timing
from tuner.measure.gpu_use import GpuUse
from tuner.measure.heats import run_heats
from tuner.measure.run_queue import RunQueue
from tuner.measure.timing import Disturbed, Watched

OWN, WORKER, HELPER, LATE = (
    threading.get_native_id(),
    2**22 + 1,
    2**22 + 2,
    2**22 + 3,
)  # no real thread has the last ids


class Machine:
    """A made-up /proc. A call is a function that returns its time in microseconds and then its wait for a core."""

    def __init__(self, folder):
        self.folder, self.now_s, self.accounts, self.repeats = folder, 0.0, {}, []
        for thread in (OWN, WORKER, HELPER):
            self.charge(thread, 10**6, 10**6)

    def charge(self, thread, ran_us, waited_us, turns=1):
        old = self.accounts.get(thread, (0, 0, 0))
        self.accounts[thread] = new = (old[0] + int(1000 * ran_us), old[1] + int(1000 * waited_us), old[2] + turns)
        (folder := self.folder / f"self/task/{thread}").mkdir(parents=True, exist_ok=True)
        (folder / "schedstat").write_text("{} {} {}\n".format(*new))

    def clock(self, call, repeats):
        time_us, waited_us = call()
        self.repeats.append(repeats)
        self.now_s += (repeats * time_us + waited_us) / 1e6
        self.charge(OWN, repeats * time_us, 0)
        self.charge(WORKER, repeats * time_us, waited_us)
        return time_us + waited_us / repeats

    def watched(self, gpu_use=None):
        return Watched(self.clock, RunQueue(self.folder, cores=2), gpu_use)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    for module in (timing, run_queue):
        monkeypatch.setattr(module, "monotonic", lambda: machine.now_s)
    return machine


def taking(time_us, *waits_us):
    """A call whose samples wait for these times in turn, over and over."""
    made = SimpleNamespace(samples=0)

    def call():
        made.samples += 1
        return time_us, waits_us[made.samples % len(waits_us)]

    return call


@pytest.mark.parametrize(
    ("charges", "is_disturbed"),
    [
        ([(OWN, 2000, 0), (WORKER, 2000, 100)], False),
        ([(OWN, 1000, 1000)], True),
        ([(OWN, 2000, 0), (WORKER, 1000, 1000)], True),
        ([(OWN, 1700, 300), (WORKER, 1700, 300)], True),  # each wait holds up the other thread too
        ([(OWN, 2000, 0), (LATE, 1000, 1000)], True),  # a thread that began during the sample
        ([(OWN, 2000, 0), (WORKER, 2000, 0), (HELPER, 20, 1900)], False),  # it waited behind the calls
        ([(OWN, 2000, 0), (WORKER, 1000, 900, 30)], False),  # it was woken often, and promptly
    ],
)
def test_a_sample_is_disturbed_if_the_threads_that_work_on_it_waited(machine, charges, is_disturbed):
    was_disturbed = RunQueue(machine.folder, cores=2).watch()
    for charge in charges:
        machine.charge(*charge)
    assert was_disturbed(0.002) == is_disturbed


@pytest.mark.parametrize(("others_cores", "is_disturbed"), [(0.05, False), (0.9, True)])
def test_more_threads_than_cores_wait_for_each_other_and_are_still_timed(
    machine, monkeypatch, others_cores, is_disturbed
):
    monkeypatch.setattr(run_queue, "process_time", lambda: machine.now_s)
    watcher, cpu = RunQueue(machine.folder, cores=1), min(os.sched_getaffinity(0))
    for _ in range(2):
        was_disturbed = watcher.watch()
        machine.now_s += 1
        ticks = round(machine.now_s * (1 + others_cores) * os.sysconf("SC_CLK_TCK"))
        (machine.folder / "stat").write_text(f"cpu 9 9 9 9\ncpu{cpu} {ticks} 0 0 7\ncpu99999 {9 * ticks} 0 0 0\n")
        machine.charge(OWN, 500_000, 500_000)
        machine.charge(WORKER, 500_000, 500_000)
        verdict = was_disturbed(1)
    assert verdict == is_disturbed


@pytest.mark.parametrize("text", [None, "", "0 0 0\n", "not numbers\n"])
def test_a_system_without_scheduler_statistics_can_be_timed(machine, tmp_path, text):
    if text is not None:
        (folder := tmp_path / f"other/self/task/{OWN}").mkdir(parents=True)
        (folder / "schedstat").write_text(text)
    assert set(timing.sample(Watched(machine.clock, RunQueue(tmp_path / "other")), taking(180, 0))) == {180}


def test_this_systems_own_files_are_read():
    if not os.path.exists("/proc/self/schedstat"):  # noqa: PTH110
        pytest.skip("this system keeps no scheduler statistics")
    watcher = RunQueue()
    assert watcher._accounts(watcher._threads())[threading.get_native_id()].ran_ns > 0


def test_trials_heats_and_races_use_only_the_quiet_moments(machine):
    ours, theirs = taking(180, 8000, 8000, 8000, 0), taking(900, 0, 0, 8000)
    assert set(timing.sample(machine.watched(), ours)) == {180}
    assert timing.sample(machine.watched(), ours, give_up_us=100) == (180,)
    assert run_heats(machine.watched(), [[theirs], [ours]], 1) == [(1, 1), (0, pytest.approx(5))]
    samples = timing.interleave(machine.watched(), [theirs, ours])
    assert [(set(each), len(each)) for each in samples] == [({900}, 40), ({180}, 40)]


def test_a_short_call_is_not_judged_by_the_cold_call_that_follows_another_process(machine, monkeypatch):
    state = SimpleNamespace(is_cold=True)

    def watch(self):
        state.is_cold = True
        return lambda seconds: False

    def call():
        machine.now_s += 300e-6 if state.is_cold else 40e-6
        state.is_cold = False

    monkeypatch.setattr(RunQueue, "watch", watch)
    monkeypatch.setattr(timing, "perf_counter_ns", lambda: machine.now_s * 1e9)
    samples = timing.sample(Watched(timing.HostClock(), RunQueue()), call, give_up_us=60)
    assert samples == pytest.approx([40] * timing.MOST_SAMPLES)


def test_a_sample_that_is_taken_again_is_shorter(machine):
    timing.undisturbed(machine.watched(), taking(20, 0, 8000, 8000, 8000, 8000), repeats=100)
    assert machine.repeats == [100, 50, 25, 25, 25]


@pytest.mark.parametrize(
    "time_it",
    [
        lambda clock, slow, other: timing.sample(clock, slow),
        lambda clock, slow, other: timing.sample(clock, slow, give_up_us=1),
        lambda clock, slow, other: timing.interleave(clock, [slow, other]),
        lambda clock, slow, other: run_heats(clock, [[slow], [other]], 1),
    ],
)
def test_a_call_that_is_slowed_steadily_gets_no_time(machine, time_it):
    with pytest.raises(Disturbed, match="waiting for a core"):
        time_it(machine.watched(), taking(2000, 960_000), taking(1590, 0))
    assert machine.now_s < 5


def test_a_race_does_not_count_if_the_gpu_was_taken_since_it_was_last_asked_about(machine, monkeypatch):
    answers = iter([False, True])
    monkeypatch.setattr(GpuUse, "_stays_busy", lambda self: next(answers))
    monkeypatch.setattr("tuner.measure.gpu_use.monotonic", lambda: machine.now_s)
    with pytest.raises(Disturbed, match="using the GPU"):
        timing.interleave(machine.watched(GpuUse(lambda: None)), [taking(2000, 0), taking(4000, 0)])


def test_threads_that_share_a_cpu_are_moved_apart_and_left_free(machine, monkeypatch):
    moves = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda thread: {4, 5})
    monkeypatch.setattr(os, "sched_setaffinity", lambda thread, cpus: moves.append(set(cpus)))
    for thread in (OWN, WORKER):
        (machine.folder / f"self/task/{thread}/stat").write_text(f"{thread} (a) b) R {'0 ' * 35}4 0 0\n")
    timing.undisturbed(machine.watched(), taking(180, 0, 8000))
    assert moves == [{5}, {4, 5}]
