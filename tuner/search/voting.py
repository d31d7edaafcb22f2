"""Finds a Triton kernel's *reference*: a config that runs, and that more configs agree with than with any other.

No config is known to be right, so a few that are as unlike as possible are compared. Nothing is timed.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from tuner.measure.agreement import Difference
from tuner.measure.failures import Unsupported
from tuner.measure.replay import Replay
from tuner.store.trials import Finding, Outcome, TrialLog
from tuner.variants.ops.custom.launch_op import LaunchOp
from tuner.variants.spec.family import Variant
from tuner.workers.building import is_lost
from tuner.workers.device_kind import DeviceKind
from tuner.workers.errors import WorkError
from tuner.workers.lease import Lease
from tuner.workers.tasks import side_by_side

LEAD = 3  # the vote ends once one group of agreeing configs has this many more than any other
MOST_VOTERS = 16
MOST_FAULTS = 8  # if this many configs crash or hang before any has run, the launch cannot be replayed
_ADVICE = "If that argument is scratch, name it with --scratch"


def known_failures(op: LaunchOp, kind: DeviceKind, log: TrialLog) -> dict[Variant, Finding]:
    """The configs that earlier trials showed to be wrong at this key, on a launch of any size."""
    toolchain, source_hash = kind.provenance(op.baseline_variant)
    variants = {variant.id: variant for variant in op.family.variants()}
    return {
        variants[trial.variant]: trial.finding
        for trial in log.find(op=op.name, shape=op.shape.key, device_name=kind.fingerprint.name, toolchain=toolchain)
        if trial.finding.outcome in (Outcome.WRONG, Outcome.CRASH, Outcome.HANG) and trial.variant in variants
        if trial.source_hash.rpartition("-")[0] == source_hash.rpartition("-")[0]
    }


async def vote(op: LaunchOp, kind: DeviceKind, lease: Lease) -> LaunchOp:
    """Returns the op with its reference and its further failures. The configs in `op.failures` are not run again."""
    failures, binaries, groups = dict(op.failures), dict[Variant, bytes | None](), list[list[Variant]]()
    waiting, faults = _most_unlike_first([each for each in op.family.variants() if each not in failures]), 0

    async def compare(variant: Variant, rivals: Collection[list[Variant]]) -> list[Difference] | Finding:
        return await lease.run(Replay.compare, binaries[variant], [binaries[group[0]] for group in rivals])

    async def differences(group: list[Variant], rivals: Collection[list[Variant]]) -> list[Difference]:
        if isinstance(found := await compare(group[0], rivals), Finding):
            raise WorkError(f"{group[0]} ran once, and then failed: {found.message}")
        return found

    while waiting and (lacking := LEAD - _lead(groups)) > 0 and sum(map(len, groups)) < MOST_VOTERS:
        if faults >= MOST_FAULTS and not groups:
            break
        voters, waiting = waiting[:lacking], waiting[lacking:]
        for variant, built in zip(voters, await side_by_side(lease.pool.build(kind, x) for x in voters), strict=True):
            binaries[variant] = built.binary
            if isinstance(found := built.failure or await compare(variant, groups), Finding):
                faults += not (built.failure or isinstance(found, Unsupported))
                failures |= {} if is_lost(found) else {variant: found}
            elif agreeing := [group for group, each in zip(groups, found, strict=True) if not each.message]:
                agreeing[0].append(variant)
            else:
                groups.append([variant])
    if not groups:
        cause = next((each.message for each in failures.values()), "its workers went away")
        return replace(op, failures=failures, dispute=f"none of its configs could be replayed: {cause}")

    groups.sort(key=len, reverse=True)
    # The rest of the configs could still overturn a small lead.
    close = [group for group in groups if len(groups[0]) - len(group) < (LEAD if waiting else 1)]
    winners, dispute = groups[0], ""
    if close[1:]:
        # The one that differs least is the safest for a waiting program. If it only writes more, it has won.
        ranked = [(await differences(each, [other for other in close if other is not each]), each) for each in close]
        found, winners = min(ranked, key=lambda pair: sum(each.arguments for each in pair[0]))
        if disputed := [each for each in found if each.arguments]:
            least = min(disputed, key=lambda each: each.arguments)
            dispute = f"its configs are divided, as {winners[0]} shows: {least.message}. {_ADVICE}"
    for group in () if dispute else (each for each in groups if each is not winners):
        (difference,) = await differences(group, [winners])
        failures |= dict.fromkeys(group, Finding(Outcome.WRONG, difference.message or "it agrees only at times"))
    return replace(op, reference=winners[0].params, reference_runs=True, failures=failures, dispute=dispute)


def _lead(groups: Collection[list[Variant]]) -> int:
    first, second, *_ = *sorted(map(len, groups), reverse=True), 0, 0
    return first - second


def _most_unlike_first(variants: list[Variant]) -> list[Variant]:
    """Configs that share a value, such as a block's size, are likely to share a fault too."""
    used, chosen = Counter[tuple[str, object]](), list[Variant]()
    while variants and len(chosen) < MOST_VOTERS + MOST_FAULTS:
        chosen.append(best := min(variants, key=lambda each: sum(map(used.__getitem__, each.params.items()))))
        variants.remove(best)
        used.update(best.params.items())
    return chosen + variants
