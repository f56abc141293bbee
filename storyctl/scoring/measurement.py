"""One metric's result on one system, checked against the contract."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from storyctl.contracts.corpus import Corpus
from storyctl.contracts.metric import Floats, Metric
from storyctl.errors import StoryctlError


@dataclass(frozen=True, kw_only=True)
class ChosenMetric:
    """`wanted` names the scores to keep, as for `--metric bleu-4`; None keeps them all."""

    name: str
    metric: Metric
    wanted: tuple[str, ...] | None = None

    def scores(self, totals: Floats) -> dict[str, Floats]:
        """Scaled scores from sums of rows [..., K + 1], whose last column counts the items."""
        with np.errstate(divide="ignore", invalid="ignore"):
            result = self.metric.aggregate(totals[..., :-1], totals[..., -1])
        named = self.keep(result if isinstance(result, Mapping) else {self.name: result})
        if any(np.shape(values) != totals.shape[:-1] for values in named.values()):
            raise self.fault("`aggregate` must keep the leading axes of `totals`")
        return named

    def keep(self, scores: Mapping[str, Floats]) -> dict[str, Floats]:
        """The wanted scores, scaled for reporting."""
        if absent := [name for name in self.wanted or () if name not in scores]:
            raise StoryctlError(
                f"The metric {self.name} has no score named {absent[0]}.",
                hint=f"It has: {', '.join(scores)}.",
            )
        return {
            name: np.asarray(scores[name], dtype=np.float64) * self.metric.scale
            for name in self.wanted or scores
        }

    def fault(self, problem: str) -> StoryctlError:
        return StoryctlError(
            f"The metric {self.name} failed: {problem}.", hint="Report this to its author."
        )


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """`rows` [N, K + 1] end in a column of ones. They are None where resampling is ruled out."""

    chosen: ChosenMetric
    ids: Sequence[str]
    albums: Sequence[str]
    scores: dict[str, Floats]
    per_item: dict[str, Floats]
    rows: Floats | None


def measure(chosen: ChosenMetric, corpus: Corpus, albums: Sequence[str]) -> Measurement:
    rows = np.asarray(chosen.metric.statistics(corpus), dtype=np.float64)
    if rows.ndim not in (1, 2) or len(rows) != len(corpus.items):
        raise chosen.fault(f"it gave rows of shape {rows.shape} for {len(corpus.items):,} items")
    if not np.isfinite(rows).all():
        raise chosen.fault("its statistics hold NaN or infinity")
    rows = np.column_stack([rows, np.ones(len(rows))])
    return Measurement(
        chosen=chosen,
        ids=[item.id for item in corpus.items],
        albums=albums,
        scores=chosen.scores(rows.sum(axis=0)),
        per_item=chosen.scores(rows),
        rows=rows if chosen.metric.resamplable else None,
    )


def number(value: Floats | float) -> float | None:
    """A score as JSON can hold it: None in place of NaN."""
    return float(value) if math.isfinite(value) else None
