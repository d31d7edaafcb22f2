"""The daemon's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tuner.service.pages.overview import last_night
from tuner.service.pages.tables import current_table
from tuner.store.errors import DamageError
from tuner.store.jobs import Jobs, State
from tuner.store.trials import Outcome, TrialLog


class Metrics(Collector):
    """Reads the store at each scrape, so the metrics survive a restart and count the work of every process."""

    def __init__(self, store: Path) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        yield from _with_readability(self._jobs(), "tuner_queue_readable", "0 if the jobs cannot be counted")
        yield from _with_readability(self._trials(), "tuner_trial_log_readable", "0 if the trials cannot be counted")
        yield from self._table()
        yield from self._night()

    def _jobs(self) -> Iterator[Metric]:
        counts = Jobs(self._store).counts()
        by_state = GaugeMetricFamily("tuner_jobs", "Jobs in each state", labels=["state"])
        for state in State:
            by_state.add_metric([state], counts.get(state, 0))
        yield by_state

    def _trials(self) -> Iterator[Metric]:
        totals = Counter[str]()
        by_op = CounterMetricFamily(
            "tuner_op_trials", "Trials of each op and dtype with each outcome", labels=["op", "dtype", "outcome"]
        )
        for (op, dtype, outcome), count in TrialLog(self._store).outcome_counts().items():
            by_op.add_metric([op, dtype, outcome], count)
            totals[outcome] += count
        by_outcome = CounterMetricFamily("tuner_trials", "Trials with each outcome", labels=["outcome"])
        for outcome in Outcome:
            by_outcome.add_metric([outcome], totals[outcome])
        yield by_outcome
        yield by_op

    def _table(self) -> Iterator[Metric]:
        table, problem = current_table(self._store)
        yield GaugeMetricFamily("tuner_table_readable", "0 if the current table is damaged", not problem)
        yield GaugeMetricFamily("tuner_release", "The current release, or 0", table.release or 0)
        yield GaugeMetricFamily("tuner_rows", "Rows in the current release", len(table.rows))
        by_op = GaugeMetricFamily(
            "tuner_op_rows", "Rows of each op and dtype in the current release", labels=["op", "dtype"]
        )
        for labels, count in Counter((row.op, row.dtype) for row in table.rows).items():
            by_op.add_metric(labels, count)
        yield by_op

    def _night(self) -> Iterator[Metric]:
        if night := last_night(self._store):
            started = datetime.fromisoformat(night["started"]).timestamp()
            failed = night["status"] == "failed"
            yield GaugeMetricFamily("tuner_night_started_seconds", "When the last nightly run began", started)
            yield GaugeMetricFamily("tuner_night_failed", "1 if the last nightly run failed", failed)


def _with_readability(metrics: Iterator[Metric], name: str, description: str) -> list[Metric]:
    """Adds a gauge that says whether the metrics' database could be read. If it is damaged, only that gauge is left."""
    try:
        return [*metrics, GaugeMetricFamily(name, description, 1)]
    except DamageError:
        return [GaugeMetricFamily(name, description, 0)]
