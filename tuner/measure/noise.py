"""How noisy a timing is. The web pages show this too, so the module imports no torch."""

import statistics
from collections.abc import Sequence


def spread(samples: Sequence[float]) -> float:
    """The samples' interquartile range divided by their median."""
    low, median, high = statistics.quantiles(samples, n=4)
    return (high - low) / median
