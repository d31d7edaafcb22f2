"""The things that can be done to a kernel in one experiment on one device: a trial, heats, the gate and a race."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tuner.measure import heats, timing
from tuner.measure.caller import Caller
from tuner.measure.cases import Cases
from tuner.measure.checking import require_unchanged
from tuner.measure.cores import ReservedCore
from tuner.measure.device_time import DeviceTimer
from tuner.measure.experiment import Experiment
from tuner.measure.failures import Disqualified, Unsupported, faults_as_findings
from tuner.measure.gate import run_gate
from tuner.measure.limits import Limit, measure_limit
from tuner.measure.patched_calls import patched_calls
from tuner.measure.repeated_calls import fault_after_timing
from tuner.measure.side_effects import LeakDetector
from tuner.measure.supervisor import Supervisor
from tuner.measure.watchdog import Watchdog
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, Gpu
from tuner.variants.spec.shape import Shape

# If a call reads and writes more bytes than this, its results are judged again after a race, but not after a trial.
_SMALL_TRAFFIC = 1 << 24

R = TypeVar("R")


class TooBusy(Finding):
    """Other processes left no quiet moment in which to time. That says nothing about a kernel, and is never stored."""


def unless_too_busy(take: Callable[[], R]) -> R | TooBusy:
    try:
        return take()
    except timing.Disturbed as cause:
        return TooBusy(Outcome.OK, str(cause))


class Evaluator:
    """Makes the experiment's inputs once, and uses them for every kernel. A binary of None is the baseline."""

    def __init__(
        self, experiment: Experiment, device: Device, watchdog: Watchdog | None = None, core: ReservedCore | None = None
    ) -> None:
        self.experiment, self._device, self._core = experiment, device, core
        self._prepare(watchdog or Watchdog())

    def _prepare(self, watchdog: Watchdog) -> None:
        experiment, device = self.experiment, self._device
        self._cases = Cases(experiment, device)
        self._supervisor = Supervisor(experiment, device, watchdog, self._cases.timing)
        self._traffic = experiment.op.costs.traffic(experiment.shape)

    @faults_as_findings
    def trial(self, binary: bytes | None, give_up_us: float = math.inf) -> Finding:
        """Checks the kernel on the timing input, times it, and checks the calls that follow.

        A kernel that is slower than `give_up_us` gets only one sample.
        """
        supervisor, cases = self._supervisor, self._cases
        kernel = supervisor.load(binary)
        finding = supervisor.judge(kernel, [cases.timing])
        if not finding.ok:
            return finding
        inputs = cases.copy_of_timing_inputs()
        caller = Caller(kernel, inputs, cases.timing)
        with self._undisturbed(), supervisor.watching([kernel], calls=6) as restart_timer:
            leaks = LeakDetector(self._device)
            samples = unless_too_busy(lambda: timing.sample(self._clock, caller.call, give_up_us, restart_timer))
        require_unchanged(self.experiment.op.signature, inputs, cases.timing.inputs)
        fault = fault_after_timing(supervisor, cases, caller, leaks, judge_results=self._traffic <= _SMALL_TRAFFIC)
        return fault or (samples if isinstance(samples, TooBusy) else replace(finding, samples_us=samples))

    @faults_as_findings
    def heats(self, binaries: Sequence[bytes | None], seconds: float) -> list[heats.Place] | TooBusy:
        """Ranks kernels that have had their trials, over all the op's storage orders. Their results are not checked."""
        supervisor, cases = self._supervisor, self._cases
        kernels = [supervisor.load(binary) for binary in binaries]
        inputs = [cases.copy_of_timing_inputs(order) for order in self.experiment.op.signature.storage_orders]
        entrants = [[Caller(kernel, each, cases.timing).call for each in inputs] for kernel in kernels]
        with self._undisturbed(), supervisor.watching(kernels, calls=len(kernels) * len(inputs)) as restart_timer:
            return unless_too_busy(lambda: heats.run_heats(self._clock, entrants, seconds, restart_timer))

    @faults_as_findings
    def gate(self, binary: bytes | None, hard_error: float | None = None) -> Finding:
        """Runs every check that a kernel must pass to be published. Nothing is timed. See `run_gate`."""
        return run_gate(self._supervisor, self._cases, self._supervisor.load(binary), hard_error)

    @faults_as_findings
    def check_at(self, binary: bytes | None, shape: Shape) -> Finding:
        """Checks the kernel on typical input at a shape that need not be the experiment's."""
        case = self._cases.typical_at(shape)
        return self._supervisor.judge(self._supervisor.load(binary), [case])

    @faults_as_findings
    def check_range(self, binary: bytes | None, end: Shape) -> Finding:
        """Checks the kernel from the experiment's shape as far as one end of its range.

        The finding is Unsupported if that cannot be done, which says nothing against the kernel.
        """
        if self.experiment.op.costs.memory(end) > self._device.memory():
            return Unsupported(Outcome.LAUNCH_ERROR, f"checking {end} needs more memory than the device has")
        kernel = self._supervisor.load(binary)
        try:
            return self._supervisor.judge(kernel, self._cases.towards(end, kernel), poisoned=True, may_decline=True)
        except InputError as error:  # the op file cannot make a case there
            return Unsupported(Outcome.LAUNCH_ERROR, str(error))

    @faults_as_findings
    def race(
        self, binaries: Sequence[bytes | None], storage_order: int = 0, *, brief: bool = False, patched: bool = True
    ) -> list[timing.Samples] | Disqualified | TooBusy:
        """Times the kernels in interleaved rounds, and then checks each again. It returns the samples of each.

        Unless `patched` is false, it times the calls that an unedited program makes, where there are such.
        """
        supervisor, cases = self._supervisor, self._cases
        kernels = [supervisor.load(binary) for binary in binaries]
        inputs = cases.copy_of_timing_inputs(storage_order)
        callers = [Caller(kernel, inputs, cases.timing) for kernel in kernels]
        call_of = patched_calls(self.experiment.op, self.experiment.shape, inputs, cases.timing) if patched else None
        with self._undisturbed(), supervisor.watching(kernels, calls=len(kernels)) as restart_timer:
            leaks = LeakDetector(self._device)
            calls = [call_of(caller.kernel) if call_of else caller.call for caller in callers]
            samples = unless_too_busy(lambda: timing.interleave(self._clock, calls, restart_timer, brief=brief))
        require_unchanged(self.experiment.op.signature, inputs, cases.timing.inputs)
        for index, caller in enumerate(callers):
            if fault := fault_after_timing(supervisor, cases, caller, leaks, judge_results=True):
                return Disqualified(fault.outcome, fault.message, error=fault.error, index=index)
        return samples

    @faults_as_findings
    def device_times(self, binaries: Sequence[bytes | None]) -> list[float | None] | TooBusy:
        """Each kernel's device time in microseconds, or None where it has none. Their results are not checked."""
        if not isinstance(self._device, Gpu):
            return [None] * len(binaries)
        supervisor, cases, clock = self._supervisor, self._cases, DeviceTimer(self._device)
        kernels, inputs = [supervisor.load(binary) for binary in binaries], cases.copy_of_timing_inputs()
        calls = [Caller(kernel, inputs, cases.timing).call for kernel in kernels]
        with self._undisturbed(), supervisor.watching(kernels) as restart_timer:
            times_us = [clock.time_us(call, restart_timer) for call in calls]
        return unless_too_busy(lambda: timing.confirm_quiet(self._clock)) or times_us

    def limit(self) -> Limit | TooBusy:
        """Measures the best rates that the device reaches in the op's precision."""
        precision = self.experiment.op.precision
        with self._undisturbed():
            return unless_too_busy(lambda: measure_limit(self._device, self._clock, precision, self._traffic))

    def _undisturbed(self) -> contextlib.AbstractContextManager[None]:
        """Gives a GPU's clock a core to itself. Enter it before `watching`, so that a wait is not taken for a hang."""
        if self._core and isinstance(timing.unwatched(self._clock), timing.EventClock):
            return self._core.alone()
        return contextlib.nullcontext()

    @functools.cached_property
    def _clock(self) -> timing.Clock:
        return self.experiment.clock_for(self._device)
