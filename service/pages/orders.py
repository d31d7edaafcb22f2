"""A row's speed-up in each storage order that its op is raced in."""

from tuner.store.rows import ORDER_GAINS, STORAGE_ORDERS, Row
from tuner.variants.load.archive import has_op_file
from tuner.variants.ops.catalog import ORDER_NAMES


def speedups(row: Row) -> dict[str, float | None]:
    """By the order's name, starting with the one that the row's times are for. None means that torch serves it.

    The name is empty if the op has one order. A row from before the gains were stored has only its own order.
    """
    speedup, names = row.baseline_us / row.time_us, ORDER_NAMES.get(row.op)
    if not names or row.binary is None or has_op_file(row.binary):
        return {"": speedup}
    served = row.serves.get(STORAGE_ORDERS, range(len(names)))
    gains = {min(served): 100} | dict(enumerate(row.serves.get(ORDER_GAINS, ())))
    ours = {names[order]: speedup * gain / 100 for order, gain in gains.items() if order in served}
    return ours | {name: None for order, name in enumerate(names) if order not in served}
