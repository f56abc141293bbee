"""Measures of how far raters agree. A unit is the values that they gave to one thing."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

Units = Sequence[Sequence[float]]


def fleiss_kappa(units: Units) -> float | None:
    """Fleiss's kappa (1971). Each unit weighs the same, however many raters it has."""
    rated = [unit for unit in units if len(unit) > 1]
    categories = sorted({value for unit in rated for value in unit})
    if len(categories) < 2:
        return None
    counts = np.array([[unit.count(category) for category in categories] for unit in rated])
    sizes = counts.sum(axis=1)
    observed = ((counts * (counts - 1)).sum(axis=1) / (sizes * (sizes - 1))).mean()
    expected = np.square((counts / sizes[:, None]).mean(axis=0)).sum()
    return float((observed - expected) / (1 - expected))


def krippendorff_alpha(units: Units, level: Literal["nominal", "interval"]) -> float | None:
    rated = [unit for unit in units if len(unit) > 1]
    pooled = [value for unit in rated for value in unit]
    if len(set(pooled)) < 2:
        return None

    def disagreement(values: Sequence[float]) -> float:
        """The sum of distances over ordered pairs, over one less than the count."""
        size = len(values)
        if level == "interval":
            return float(2 * size**2 * np.var(values) / (size - 1))
        return (size**2 - sum(count**2 for count in Counter(values).values())) / (size - 1)

    return 1 - sum(map(disagreement, rated)) / disagreement(pooled)
