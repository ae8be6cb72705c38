"""Percentiles by nearest rank."""

import math
from collections.abc import Iterable


def percentile(values: Iterable[float], share: float) -> float:
    """NaN if there are no values."""
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else math.nan
