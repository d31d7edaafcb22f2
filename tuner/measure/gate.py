"""The gate: the full set of checks that a kernel must pass before it may be published."""

from dataclasses import replace

from tuner.measure.caller import Caller
from tuner.measure.cases import Cases
from tuner.measure.checking import same_bits
from tuner.measure.repeated_calls import fault_on_constant_input, fault_on_new_values
from tuner.measure.supervisor import Supervisor
from tuner.store.trials import Finding, Outcome
from tuner.variants.load.kernel import Kernel

REPEATS = 2  # further runs on the timing input, which must give the same bits as the first


def run_gate(supervisor: Supervisor, cases: Cases, kernel: Kernel) -> Finding:
    """Tries the timing input, every hard case, repeated runs, and calls made as a program makes them.

    The finding has a residual only if the kernel passes. The gate's limits come from the baseline's own errors,
    so the baseline is checked on the timing input alone.
    """
    finding = supervisor.judge(kernel, [cases.timing])
    if finding.ok and not kernel.is_baseline:
        finding = supervisor.judge(kernel, cases.hard(), worst=finding.error or 0, poisoned=True)
    if not finding.ok:
        return finding

    inputs = cases.timing.inputs
    first = supervisor.run(kernel, inputs)
    passed = replace(finding, residual=supervisor.op.gate.residual(inputs, first))
    if kernel.is_baseline:
        return passed
    if not all(same_bits(supervisor.run(kernel, inputs), first) for _ in range(REPEATS)):
        return replace(finding, outcome=Outcome.WRONG, message="two runs on the timing input gave different bits")
    del first  # frees its memory for the checks below

    caller = Caller(kernel, cases.copy_of_timing_inputs())
    for input_index in range(len(inputs)):
        for check in (fault_on_new_values, fault_on_constant_input):
            if fault := check(supervisor, cases, caller, input_index):
                return fault
    return passed
