"""Finds kernels that are right on a first call and wrong on later ones, as one that caches its results or leaks is."""

from dataclasses import replace

from tuner.measure.caller import DECOY_SWAPS, MOST_REUSED_BUFFERS, Caller
from tuner.measure.cases import Cases
from tuner.measure.checking import Misconduct, poison, same_bits
from tuner.measure.failures import faults_as_findings
from tuner.measure.side_effects import LeakDetector
from tuner.measure.supervisor import Supervisor
from tuner.variants.spec.altered import altered
from tuner.variants.spec.gate import Case


@faults_as_findings
def fault_after_timing(
    supervisor: Supervisor, cases: Cases, caller: Caller, leaks: LeakDetector, *, judge_results: bool
) -> None:
    """Always looks for a leak. With `judge_results`, it also judges the results of further calls.

    Through its decorator, it returns the finding of a kernel that fails.
    """
    if caller.kernel.is_baseline:
        return
    if judge_results:
        # In the second round, the memory that the timed calls used no longer holds the right answer.
        for _ in range(2):
            _require_right(supervisor, caller, cases.timing, "after timing")
    with supervisor.watching([caller.kernel], calls=LeakDetector.MOST_CALLS):
        leaks.require_none(caller.call)
    if judge_results:
        require_right_on_new_values(supervisor, cases, caller, input_index=0)


def _require_right(supervisor: Supervisor, caller: Caller, case: Case, when: str) -> None:
    """Judges two calls in a row. `when` begins the message of a failure."""
    with supervisor.watching([caller.kernel], calls=2 + MOST_REUSED_BUFFERS):
        results = caller.results(case)
    for result in results:
        verdict = case.judge(result)
        if verdict.fault:
            raise Misconduct(f"{when}, {verdict.fault}", verdict.error)
        poison(result)


def require_right_on_new_values(supervisor: Supervisor, cases: Cases, caller: Caller, input_index: int) -> None:
    """Puts values that the kernel has not seen into the same tensors, after decoys that differ in one input."""
    case = cases.unseen(input_index)
    with supervisor.watching([caller.kernel], calls=len(DECOY_SWAPS)):
        caller.show_decoys(case, input_index)
    _require_right(supervisor, caller, case, "after earlier calls, on new values in the same tensors")


def require_input_followed(supervisor: Supervisor, cases: Cases, caller: Caller, input_index: int) -> None:
    """Some inputs are the same for every seed, such as a weight of ones. The result must still depend on them."""
    case, x = cases.timing, cases.timing.inputs[input_index]
    # Other integers might not be valid indices or offsets, and even a correct kernel may crash on those.
    if not x.is_floating_point() or not same_bits((x,), (cases.unseen(input_index).inputs[input_index],)):
        return
    changed = tuple(altered(x) if index == input_index else each for index, each in enumerate(case.inputs))
    with supervisor.watching([caller.kernel]):
        result = caller.result_or_none(replace(case, inputs=changed))
    # The judge expects the result for the original inputs, so a kernel that noticed the change fails it.
    if result is None or case.judge(result).fault:
        return
    try:
        expected = supervisor.baseline_results(changed, case)
    except Exception:  # noqa: BLE001 (a user's reference may refuse such values in any way)
        return
    if (case.judge(expected).error or 0) > 2:  # nearer the limit, two right results could fall on either side
        raise Misconduct(f"the kernel's result does not follow input {input_index + 1}, but the baseline's does")
