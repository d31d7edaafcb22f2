"""Runs a study's trials. It asks the sampler for variants, builds and times them, and decides when to stop."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tuner.measure.evaluator import Evaluator, TooBusy
from tuner.measure.limits import Limit
from tuner.search.sampling.proposer import Proposer
from tuner.search.sampling.space import Space
from tuner.search.sampling.transfer import priors_for
from tuner.search.study import Study
from tuner.store.trials import Finding, Outcome
from tuner.variants.spec.family import Variant, has_binary
from tuner.workers.building import Built, is_lost
from tuner.workers.errors import WorkError
from tuner.workers.lease import Lease
from tuner.workers.pool import Worker
from tuner.workers.tasks import task_group

CLEARLY_SLOW = 1.5  # a variant that takes this many times the best time so far gets only one sample
MOST_TOO_BUSY = 6  # the trials stop once this many in a row have found no quiet moment
LEAST_GAIN = 1.03  # a trial makes progress only if it beats the last one that did by this factor
LEAST_PATIENCE = 4  # this many trials in a row may always fail to make progress
FEWEST_TRIALS = 10  # the sampler spreads its first eight, so its model chooses at least two
CHEAP_US = 20_000  # trials of a kernel this quick cost little, so the search waits twice as long for progress
NEAR_LIMIT = 0.75  # a kernel that reaches this share of the machine's limit leaves too little to search for
_FEWEST_FAILURES = 8  # the search gives up once this many builds have failed and none has worked


class _RunningTrial(NamedTuple):
    worker: Worker
    variant: Variant
    built: Built


class Exploration:
    def __init__(self, study: Study, lease: Lease, nearby_winners: Sequence[Variant] = ()) -> None:
        self._study, self._lease, settings = study, lease, study.settings
        self._rows = {variant: row for row, variant in enumerate(study.candidates)}
        space = Space.of([{"family": variant.family, **variant.params} for variant in study.candidates])
        self._starts = list(dict.fromkeys([*nearby_winners, *study.starting_variants()]))
        starts = [self._rows[variant] for variant in self._starts]
        self._proposer = Proposer(space, settings.sampler, settings.seed, starts, priors_for(study))
        for variant, trial in study.trials.items():
            self._proposer.recall(self._rows[variant], trial.finding.time_us)
        self._most_trials = min(settings.trials or len(study.candidates), len(study.candidates))
        self._deadline, self._floor_us = math.inf, 0.0
        # On the CPU, builds and proposals would disturb the timings, so rounds of building and of timing alternate.
        self._works_in_rounds = study.target.platform == "cpu"
        self._building: dict[asyncio.Task[Built], Variant] = {}
        self._built: deque[tuple[Variant, Built]] = deque()
        self._running: dict[asyncio.Task[Finding], _RunningTrial] = {}
        self._retried: set[tuple[Variant, bool]] = set()  # each with whether the machine was too busy
        self._too_busy_in_a_row = 0
        self._build_errors: list[str] = []
        self._any_built = any(map(has_binary, study.trials))

    async def run(self) -> None:
        study = self._study
        study.progress.exploring(study.shape, study.setting.device_name, study.reused, self._most_trials)
        if study.reused >= self._most_trials:
            return
        await self._workers()  # making the inputs does not count against the budget, but a wait for a cluster does
        if study.settings.trials is None and not study.settings.only_starts and _is_well_known(study):
            limit, costs = await self._lease.run(Evaluator.limit), study.op.costs
            if isinstance(limit, Limit):
                self._floor_us, _ = limit.floor(costs.flops(study.shape), costs.traffic(study.shape))
        self._deadline = time.monotonic() + (study.settings.budget_s or math.inf) - self._lease.waited_s
        async with task_group() as group:
            while True:
                if self._must_stop():
                    self._drop_unstarted()
                else:
                    workers = await self._workers()
                    self._propose(len(workers), group)
                    self._start_trials(workers, group)
                if not (tasks := [*self._running, *self._building]):
                    break
                # Builds are cancelled when the budget ends, but a trial that has started is always waited for.
                timeout = max(self._time_left(), 0.001) if self._building else None
                await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                self._collect()
        if self._build_errors and not self._any_built:
            raise WorkError(f"every build failed. The compiler said:\n{self._build_errors[0]}")

    async def _workers(self) -> list[Worker]:
        self._lease.wanted = max(self._most_trials - len(self._study.trials), 1)
        return await self._lease.workers({trial.worker for trial in self._running.values()})

    def _must_stop(self) -> bool:
        nothing_builds = len(self._build_errors) >= _FEWEST_FAILURES and not self._any_built
        return nothing_builds or self._time_left() <= 0 or self._too_busy_in_a_row >= MOST_TOO_BUSY

    def _time_left(self) -> float:
        """The budget applies only once a trial of a kernel has started, or the baseline would win unopposed."""
        begun = (*self._study.trials, *self._study.untimed, *(trial.variant for trial in self._running.values()))
        return self._deadline - time.monotonic() if any(map(has_binary, begun)) else math.inf

    def _under_way(self) -> int:
        return len(self._building) + len(self._built) + len(self._running)

    def _propose(self, devices: int, group: asyncio.TaskGroup) -> None:
        study, pool = self._study, self._lease.pool
        if self._works_in_rounds and self._under_way():
            return
        starts = set(self._starts) - set(study.untimed)
        if study.settings.trials is None and has_stopped_paying(study, starts, self._floor_us):
            return
        # Propose just enough to keep every core and device busy. A later proposal can learn from more trials.
        cores = math.ceil(pool.cores(study.device_kind) * devices / len(pool.workers(study.device_kind)))
        ahead = min(cores, 4 * devices) if self._works_in_rounds else devices + min(cores, 8 * devices)
        ahead = min(ahead, self._most_trials - len(study.trials.keys() | study.untimed.keys()))
        if study.settings.trials is None and (untried := starts - study.trials.keys()) and _is_well_known(study):
            ahead = min(ahead, len(untried))  # they may well be the last trials
        while self._under_way() < ahead and (row := self._proposer.ask()) is not None:
            variant = study.candidates[row]
            self._building[group.create_task(pool.build(study.device_kind, variant))] = variant

    def _start_trials(self, workers: Sequence[Worker], group: asyncio.TaskGroup) -> None:
        if self._works_in_rounds and self._building:
            return
        busy = {trial.worker for trial in self._running.values()}
        for worker in workers:
            if self._built and worker not in busy:
                variant, built = self._built.popleft()
                trial = self._lease.run_on(worker, Evaluator.trial, built.binary, CLEARLY_SLOW * self._study.best_us())
                self._running[group.create_task(trial)] = _RunningTrial(worker, variant, built)

    def _drop_unstarted(self) -> None:
        for build in self._building:
            build.cancel()
        self._building.clear()
        self._built.clear()

    def _collect(self) -> None:
        for trial in [each for each in self._running if each.done()]:
            _, variant, built = self._running.pop(trial)
            self._conclude(variant, trial.result(), built)
        for build in [each for each in self._building if each.done()]:
            variant, built = self._building.pop(build), build.result()
            if built.failure:
                self._conclude(variant, built.failure, built)
            else:
                self._any_built |= has_binary(variant)
                self._built.append((variant, built))

    def _conclude(self, variant: Variant, finding: Finding, built: Built) -> None:
        """A variant gets one more try if its worker was lost, and one if the machine was too busy to time it.

        Nothing is stored of a busy machine, so a later search may try the variant too.
        """
        study, is_busy = self._study, isinstance(finding, TooBusy)
        self._too_busy_in_a_row = self._too_busy_in_a_row + 1 if is_busy else 0
        study.untimed.pop(variant, None)
        if is_busy:
            study.untimed[variant] = finding.message
            study.progress.note(f"could not time {variant}: {finding.message}")
        # The pool has already tried a lost build again.
        if (is_busy or is_lost(finding)) and not built.failure and (variant, is_busy) not in self._retried:
            self._retried.add((variant, is_busy))
            self._built.append((variant, built))
        elif not is_busy:
            if finding.outcome is Outcome.BUILD_ERROR:
                self._build_errors.append(finding.message)
            study.record(variant, finding, built.seconds)
            self._proposer.tell(self._rows[variant], finding.time_us)


def _is_well_known(study: Study) -> bool:
    """Whether the op's costs are exact, and its starting points were chosen by searches on devices of this type."""
    return study.op.is_built_in and study.target.platform == "cpu"


def has_stopped_paying(study: Study, starts: Collection[Variant], floor_us: float = 0) -> bool:
    """True once the starting points have been tried, and the best is near the floor or has stopped making progress.

    Only this search's own trials count as fruitless, so each new search of a shape looks a little further.
    """
    if any(variant not in study.trials for variant in starts):
        return False
    is_enough = (study.settings.only_starts and _is_well_known(study)) or NEAR_LIMIT * study.best_us() <= floor_us
    if is_enough and any(study.trials[variant].finding.ok for variant in starts):
        return True
    if len(study.trials) < FEWEST_TRIALS:
        return False
    mark_us, leader, fruitless = math.inf, None, list[Variant]()
    for number, (variant, trial) in enumerate(study.trials.items()):
        time_us = trial.finding.time_us
        if time_us is None or not has_binary(variant):
            continue
        if time_us * LEAST_GAIN < mark_us:
            mark_us, leader, fruitless = time_us, variant, []
        elif number >= study.reused:
            fruitless.append(variant)
    if leader in starts and _is_well_known(study):
        return len(set(fruitless) - set(starts)) >= LEAST_PATIENCE
    patience = max(round(math.sqrt(len(study.candidates)) / 2), LEAST_PATIENCE)  # in a larger space, progress is rarer
    return len(fruitless) >= (2 * patience if mark_us < CHEAP_US else patience)
