"""How long tuning may take when the user gives no limit."""

DEFAULT_BUDGET_S = 90.0  # for each shape of a search
DEFAULT_TOTAL_S = 300.0  # for the whole of `tuner tune`


def budget_for(trials: int | None, budget_s: float | None) -> float | None:
    """The default applies only if neither limit is given."""
    return budget_s if trials or budget_s else DEFAULT_BUDGET_S


def trials_for_configs(configs: int) -> int:
    """For a program's Triton kernel. A third of its configs comes close to the best: see benchmarks/configs.py."""
    return min(max(configs // 3, 10), 60)
