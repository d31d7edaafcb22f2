"""The daemon's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Count
from prometheus_client.core import GaugeMetricFamily as Gauge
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
        table, problem = current_table(self._store)
        yield Gauge("tuner_table_readable", "0 if the current table is damaged", not problem)
        yield Gauge("tuner_release", "The current release, or 0", table.release or 0)
        yield Gauge("tuner_rows", "Rows in the current release", len(table.rows))
        by_op = Gauge("tuner_op_rows", "Rows of each op and dtype in the current release", labels=["op", "dtype"])
        yield _filled(by_op, Counter((row.op, row.dtype) for row in table.rows))
        if night := last_night(self._store):
            started = datetime.fromisoformat(night["started"]).timestamp()
            yield Gauge("tuner_night_started_seconds", "When the last nightly run began", started)
            yield Gauge("tuner_night_failed", "1 if the last nightly run failed", night["status"] == "failed")

    def _jobs(self) -> Iterator[Metric]:
        counts, by_state = Jobs(self._store).counts(), Gauge("tuner_jobs", "Jobs in each state", labels=["state"])
        yield _filled(by_state, {(state,): counts.get(state, 0) for state in State})

    def _trials(self) -> Iterator[Metric]:
        counts, labels = TrialLog(self._store).outcome_counts(), ["op", "dtype", "outcome"]
        totals = {(each,): sum(count for (*_, outcome), count in counts.items() if outcome == each) for each in Outcome}
        yield _filled(Count("tuner_trials", "Trials with each outcome", labels=["outcome"]), totals)
        yield _filled(Count("tuner_op_trials", "Trials of each op and dtype with each outcome", labels=labels), counts)


def _filled(metric: Count | Gauge, values: Mapping[Any, int]) -> Metric:
    for labels, value in values.items():
        metric.add_metric(labels, value)
    return metric


def _with_readability(metrics: Iterator[Metric], name: str, description: str) -> list[Metric]:
    """Adds a gauge that says whether the metrics' database could be read. If it is damaged, only that gauge is left."""
    try:
        return [*metrics, Gauge(name, description, 1)]
    except DamageError:
        return [Gauge(name, description, 0)]
