"""The intervals and tests of a comparison, and the correction of their p-values."""

from collections.abc import Sequence

from storyctl.comparison.resampling import holm
from storyctl.comparison.rows import Entry
from storyctl.comparison.significance import Estimate, Plan, estimate
from storyctl.reporting import warn
from storyctl.scoring.measurement import number
from storyctl.scoring.scorer import Scored

_FEW_ALBUMS = 30


def estimates(entries: Sequence[Entry], scored: list[list[Scored]], plan: Plan) -> list[Estimate]:
    # The human control has fewer references, so it is not paired with the others.
    rows = list(zip(entries, scored, strict=True))
    paired = iter(_paired([seeds for entry, seeds in rows if not entry.references], plan))
    return [
        _paired([seeds], plan)[0] if entry.references else next(paired) for entry, seeds in rows
    ]


def corrected_p_values(
    entries: Sequence[Entry], found: Sequence[Estimate], plan: Plan
) -> list[dict[str, float]]:
    """Correct each row's p-values for multiple comparisons.

    Controls form families of their own, so that asking for them moves no system's p-value.
    """
    corrected = [dict(each.p_values) for each in found]
    families: dict[tuple[bool, str], list[tuple[dict[str, float], str]]] = {}
    for entry, p_values in zip(entries, corrected, strict=True):
        for score, p in p_values.items():
            if plan.correction != "none" and number(p) is not None:
                family = (entry.control is None, score if plan.correction == "holm" else "")
                families.setdefault(family, []).append((p_values, score))
    for members in families.values():
        adjusted = holm([p_values[score] for p_values, score in members])
        for (p_values, score), p in zip(members, adjusted, strict=True):
            p_values[score] = p
    return corrected


def mention_limits(albums: int, plan: Plan, *, is_reference_engine: bool) -> None:
    if is_reference_engine:
        warn("pycocoevalcap's scores cannot be resampled. The native engine gives intervals.")
    elif albums < 2:
        warn("Intervals and tests need at least two albums.")
    elif albums < _FEW_ALBUMS:
        figures = "intervals and p-values" if plan.test == "bootstrap" else "intervals"
        warn(f"With only {albums} albums, the bootstrap's {figures} are too confident.")


def _paired(systems: list[list[Scored]], plan: Plan) -> list[Estimate]:
    """Resample each metric for the rows that have it, so that no row costs another its interval."""
    metrics_of: dict[tuple[int, ...], list[str]] = {}
    for name in systems[0][0].measurements:
        if rows := tuple(n for n, seeds in enumerate(systems) if _can_resample(seeds, name)):
            metrics_of.setdefault(rows, []).append(name)
    merged = [Estimate() for _ in systems]
    for rows, names in metrics_of.items():
        measurements = [
            [{name: m for name in names if (m := seed.measurements[name])} for seed in systems[row]]
            for row in rows
        ]
        for row, found in zip(rows, estimate(measurements, plan), strict=True):
            merged[row].intervals.update(found.intervals)
            # Gaps are measured from the first of the rows, which may not be the baseline.
            if rows[0] == 0:
                merged[row].gap_intervals.update(found.gap_intervals)
                merged[row].p_values.update(found.p_values)
    return merged


def _can_resample(seeds: list[Scored], name: str) -> bool:
    return all((found := seed.measurements[name]) and found.rows is not None for seed in seeds)
