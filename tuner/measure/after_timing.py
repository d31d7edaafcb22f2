"""The checks that follow a timing. They find a kernel that leaks, or that stops doing its work after many calls."""

from tuner.measure.caller import Caller
from tuner.measure.cases import Cases
from tuner.measure.failures import faults_as_findings
from tuner.measure.repeated_calls import fault_on_case, fault_on_new_values
from tuner.measure.side_effects import LeakDetector
from tuner.measure.supervisor import Supervisor
from tuner.store.trials import Finding


@faults_as_findings
def fault_after_timing(
    supervisor: Supervisor, cases: Cases, caller: Caller, leaks: LeakDetector, *, judge_results: bool
) -> Finding | None:
    """Always looks for a leak. With `judge_results`, it also judges the results of further calls."""
    if caller.kernel.is_baseline:
        return None
    if judge_results:
        # In the second round, the memory that the timed calls used no longer holds the right answer.
        for _ in range(2):
            if fault := fault_on_case(supervisor, caller, cases.timing, "after timing"):
                return fault
    with supervisor.watching([caller.kernel], calls=LeakDetector.MOST_CALLS):
        leaks.require_none(caller.call)
    if judge_results:
        return fault_on_new_values(supervisor, cases, caller, input_index=0)
    return None
