"""Names the storage orders that an op is raced in, and gives a row's speed-up in each."""

from tuner.store.rows import ORDER_GAINS, STORAGE_ORDERS, Row
from tuner.variants.load.archive import has_op_file

_BY_COLUMNS_FIRST = ("column-major", "row-major")
ORDER_NAMES = {  # the pages do not import torch, so a test holds these to the declarations
    "cholesky_inverse": _BY_COLUMNS_FIRST,
    "cholesky_backward": _BY_COLUMNS_FIRST,
    "cholesky_solve": _BY_COLUMNS_FIRST,
    "solve_triangular": _BY_COLUMNS_FIRST,
    "lu_solve": _BY_COLUMNS_FIRST,
    **dict.fromkeys(("lu_factor", "solve", "inv"), _BY_COLUMNS_FIRST[::-1]),
    "matmul": ("A·B", "A·Bᵀ", "Aᵀ·B", "Aᵀ·Bᵀ"),
}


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
