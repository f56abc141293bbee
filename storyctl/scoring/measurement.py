"""One metric's result on one system, checked against the contract."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from storyctl import registry
from storyctl.errors import StoryctlError, counted
from storyctl.records import Floats
from storyctl.scoring.corpus import Corpus
from storyctl.scoring.metric import Metric, Tally, collecting_tallies


@dataclass(frozen=True, kw_only=True)
class ChosenMetric:
    """A metric that the user chose, built and ready to run.

    `plugin` is the kind and name of the plugin behind it, which may be a reward. `wanted` names the
    scores to keep, as for `--metric bleu-4`; None keeps them all.
    """

    name: str
    metric: Metric
    plugin: tuple[str, str]
    wanted: tuple[str, ...] | None = None

    def scores(self, totals: Floats) -> dict[str, Floats]:
        """Scaled scores from sums of rows [..., K + 1], whose last column counts the items."""
        with self.errors(), np.errstate(divide="ignore", invalid="ignore"):
            result = self.metric.aggregate(totals[..., :-1], totals[..., -1])
            named = self.keep(result if isinstance(result, Mapping) else {self.name: result})
            if any(np.shape(values) != totals.shape[:-1] for values in named.values()):
                raise ValueError("`aggregate` must keep the leading axes of `totals`")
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

    def errors(self) -> AbstractContextManager[None]:
        """Report a crash in the block as this metric's failure."""
        # Even a file that one metric cannot open must not lose the other metrics' scores.
        return registry.plugin_errors(*self.plugin, os_errors=True)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One metric's scores for one system, with the statistics behind them.

    `rows` [N, K + 1] end in a column of ones. They are None where resampling is ruled out.
    `tallies` count what the metric could not score in full.
    """

    chosen: ChosenMetric
    ids: Sequence[str]
    albums: Sequence[str]
    scores: dict[str, Floats]
    per_item: dict[str, Floats]
    rows: Floats | None
    tallies: Sequence[Tally] = ()


def measure(chosen: ChosenMetric, corpus: Corpus, albums: Sequence[str]) -> Measurement:
    """Run the metric on the corpus. The caller reports faults, with `chosen.errors`."""
    try:
        with collecting_tallies() as tallies:
            rows = np.asarray(chosen.metric.statistics(corpus), dtype=np.float64)
    except MemoryError:
        raise StoryctlError(
            f"There is too little memory to score {chosen.name} on "
            f"{counted(len(corpus.items), 'item')}.",
            hint="Allow the command more memory, or leave this metric out.",
        ) from None
    if rows.ndim not in (1, 2) or len(rows) != len(corpus.items):
        raise ValueError(f"it gave rows of shape {rows.shape} for {len(corpus.items):,} items")
    if not np.isfinite(rows).all():
        raise ValueError("its statistics hold NaN or infinity")
    rows = np.column_stack([rows, np.ones(len(rows))])
    return Measurement(
        chosen=chosen,
        ids=[item.id for item in corpus.items],
        albums=albums,
        scores=chosen.scores(rows.sum(axis=0)),
        per_item=chosen.scores(rows),
        rows=rows if chosen.metric.resamplable else None,
        tallies=tallies,
    )


def number(value: Floats | float) -> float | None:
    """A score as JSON can hold it: None in place of NaN."""
    return float(value) if math.isfinite(value) else None
