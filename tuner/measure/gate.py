"""The gate: the full set of checks that a kernel must pass before it may be published."""

from dataclasses import replace

from tuner.measure.caller import Caller
from tuner.measure.cases import Cases
from tuner.measure.checking import OTHER_POISON, POISON, same_bits
from tuner.measure.conditions import under_each_condition
from tuner.measure.repeated_calls import require_input_followed, require_right_on_new_values
from tuner.measure.supervisor import Supervisor
from tuner.store.trials import Finding, Outcome
from tuner.variants.load.kernel import Kernel


def run_gate(supervisor: Supervisor, cases: Cases, kernel: Kernel, hard_error: float | None = None) -> Finding:
    """Tries the timing input, every hard case, repeated runs, and calls made in every way that a program may.

    The finding has a residual only if the kernel passes. The gate's limits come from the baseline's own errors,
    so the baseline is checked on the timing input alone. If the kernel has already passed these very hard cases, at
    another shape, `hard_error` is its error there, and they are not run again.
    """
    finding = supervisor.judge(kernel, [cases.timing])
    if finding.ok and not kernel.is_baseline:
        hard_cases = cases.hard() if hard_error is None else ()
        finding = supervisor.judge(kernel, hard_cases, worst=max(finding.error or 0, hard_error or 0), poisoned=True)
    if not finding.ok:
        return finding

    gate, timing = supervisor.op.gate, cases.timing
    first = supervisor.run(kernel, timing)
    residual = gate.residual(timing.inputs, first)
    passed = replace(finding, residual=timing.judge(first).error or 0.0 if residual is None else residual)
    if kernel.is_baseline:
        return passed
    for byte in (POISON, POISON if gate.wants_same_bits else OTHER_POISON):
        again = supervisor.run(kernel, timing, byte=byte)
        if gate.wants_same_bits and not same_bits(again, first):
            return Finding(Outcome.WRONG, "two runs on the timing input gave different bits", error=finding.error)
        if not gate.wants_same_bits and (verdict := timing.judge(again)).fault:
            return Finding(Outcome.WRONG, f"in a further run on the timing input, {verdict.fault}", error=verdict.error)
    del first, again  # frees their memory for the checks below

    caller = Caller(kernel, cases.copy_of_timing_inputs(), timing)
    for input_index in range(len(timing.inputs)):
        require_right_on_new_values(supervisor, cases, caller, input_index)
        require_input_followed(supervisor, cases, caller, input_index)
    del caller
    finding = supervisor.judge(kernel, under_each_condition(timing, kernel), poisoned=True)
    return passed if finding.ok else finding
