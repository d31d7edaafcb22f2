"""How long a search explores when the user gives no limit."""

DEFAULT_TRIALS, DEFAULT_BUDGET_S = 40, 90.0


def limits(trials: int | None, budget_s: float | None) -> tuple[int | None, float | None]:
    """The defaults apply only if neither limit is given. If one is given, the other stays unlimited."""
    if trials or budget_s:
        return trials, budget_s
    return DEFAULT_TRIALS, DEFAULT_BUDGET_S
