"""Turns the winner of a race into a row of the table."""

import json
import operator
import statistics
from dataclasses import asdict, replace
from typing import Any

from tuner.measure.noise import spread
from tuner.measure.promotion import BASELINE, beats
from tuner.runtime.lookup import checked_conditions, orders_of
from tuner.search.qualifying import Qualifier, Qualifying
from tuner.search.request import Result
from tuner.search.study import Study
from tuner.store.database import timestamp
from tuner.store.races import RaceRecord
from tuner.store.rows import ORDER_GAINS, STORAGE_ORDERS, Serves
from tuner.store.table import Row
from tuner.store.undecided import UndecidedLog
from tuner.variants.load import launches
from tuner.variants.load.archive import kind_of
from tuner.variants.ops.custom.launch_op import LaunchOp


async def result_of(race: RaceRecord, best: Qualifier, study: Study, qualifying: Qualifying) -> Result:
    """The row has the figures of the first storage order that the winner is to serve."""
    own_row, source, slowdowns, orders = qualifying.own_row, best.source, race.heats, race.orders
    samples, baseline = (race.entrants[each].samples_us[min(orders, default=0)] for each in (race.winner, BASELINE))
    checked = checked_conditions(study.op, study.setting.threads)
    fields: dict[str, Any] = {
        "time_us": statistics.median(samples),
        "baseline_us": statistics.median(baseline),
        "spread": spread(samples),
    }
    if own_row and own_row.binary == best.binary and not qualifying.wrong.among([own_row]):
        has_noisy_figures = UndecidedLog(study.settings.store).noisy_rows([own_row])
        lacks_conditions = best.role != "baseline" and checked.keys() - own_row.serves.keys()
        if not (has_noisy_figures or lacks_conditions or (orders and orders != orders_of(own_row, study.op))):
            return study.result(replace(own_row, **fields), False, slowdowns)
        origin, changed = asdict(own_row), True
    elif isinstance(source, Row):
        # The nearest row was not beaten. A copy keeps this shape on it, whatever is tuned nearby later.
        origin = {name: getattr(source, name) for name in ("variant", "params", "target", "toolchain", "source_hash")}
        changed = beats(samples, baseline) and source.variant not in study.held
    else:
        toolchain, source_hash = study.device_kind.provenance(source)
        params = json.dumps(source.params, sort_keys=True)
        origin = {"variant": source.id, "params": params, "toolchain": toolchain, "source_hash": source_hash}
        # Even if a rollback holds the baseline back, it still replaces an incumbent that has failed.
        changed = own_row is not None or source.id not in study.held
    ranges: dict[str, tuple[int, ...]] = {**study.op.costs.served_ranges(*await qualifying.range_ends(best))}
    if orders:
        theirs, ours = (map(statistics.median, race.entrants[each].samples_us) for each in (BASELINE, race.winner))
        gains = list(map(operator.truediv, theirs, ours))
        ranges[ORDER_GAINS] = tuple(round(100 * gain / gains[min(orders)]) for gain in gains)
        if len(orders) < len(gains):
            ranges[STORAGE_ORDERS] = orders * 2 if len(orders) == 1 else orders  # a pair, as in every release
    fields["serves"] = Serves({**ranges, **checked})
    fields["tuned_at"] = timestamp()  # even a row that is only brought up to date, as a merge keeps the later of two
    kind = launches.KIND if isinstance(study.op, LaunchOp) else kind_of(best.binary)
    kernel: dict[str, Any] = {"residual": best.residual, "kind": kind, "binary": best.binary}
    return study.result(Row(**vars(study.setting) | kernel | origin | fields), changed, slowdowns)
