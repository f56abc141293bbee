"""Builds the metrics that a user named, and measures one system with one of them."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from storyctl import registry
from storyctl.config import Config
from storyctl.errors import StoryctlError, counted
from storyctl.options import parse_options
from storyctl.records import Floats
from storyctl.reporting import Tally, collecting_tallies, note
from storyctl.scoring.metric import Corpus, Metric
from storyctl.scoring.reward_metrics import RewardMetric, reward_metric_names

MetricOptions = Mapping[str, Mapping[str, Any]] | Config
"""Each metric's options under its name, or the settings that hold those."""

DIAGNOSTICS = ("length", "distinct", "repeated-sentences", "stock-sentences", "distinct-stories")
_SPELLINGS = {
    **{f"bleu{order}": f"bleu-{order}" for order in range(1, 5)},
    **dict.fromkeys(("rouge", "rougel"), "rouge-l"),
    **dict.fromkeys(("cider-d", "ciderd"), "cider"),
}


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
    `tallies` count what the metric could not score in full. `unsupported` holds, by item, the words
    of each sentence that a reward found no support for.
    """

    chosen: ChosenMetric
    ids: Sequence[str]
    albums: Sequence[str]
    scores: dict[str, Floats]
    per_item: dict[str, Floats]
    rows: Floats | None
    tallies: Sequence[Tally] = ()
    unsupported: Mapping[str, Sequence[Collection[str]]] = field(default_factory=dict)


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
        unsupported=chosen.metric.unsupported if isinstance(chosen.metric, RewardMetric) else {},
    )


def number(value: Floats | float) -> float | None:
    """A score as JSON can hold it: None in place of NaN."""
    return float(value) if math.isfinite(value) else None


class MetricChoice:
    """The user's metrics. The default ones depend on the protocol, and all need references."""

    def __init__(self, names: Sequence[str] | None, options: MetricOptions | None) -> None:
        self._names = [names] if isinstance(names, str) else list(names or ())
        self._options = options or {}
        is_fixed = self._names and "default" not in map(_usual, _split_names(self._names))
        self._fixed = choose_metrics(self._names, self._options, defaults=()) if is_fixed else []
        self.needs_references = not self._fixed or any(
            chosen.metric.needs_references for chosen in self._fixed
        )

    def chosen(self, defaults: Sequence[str]) -> list[ChosenMetric]:
        return self._fixed or choose_metrics(self._names, self._options, defaults=defaults)


def choose_metrics(
    names: Sequence[str], options: MetricOptions, *, defaults: Sequence[str]
) -> list[ChosenMetric]:
    """Build the named metrics with their options.

    A name is a metric (`bleu`), one of its scores (`bleu-4`), `default` or `diagnostics`.
    """
    settings = options if isinstance(options, Config) else Config({"metric": options})
    options, rewards = settings.section("metric"), reward_metric_names()
    installed = [*(entry.name for entry in registry.available("metric")), *rewards]
    groups = {"default": defaults, "diagnostics": DIAGNOSTICS}
    wanted: dict[str, list[str]] = {}
    for spelling in _split_names(names) or defaults:
        name = spelling if spelling in installed else _usual(spelling)
        for score in [name] if name in installed else groups.get(name, [name]):
            wanted.setdefault(_owner(score, installed), []).append(score)
    for name, values in options.items():
        if name not in installed or not isinstance(values, Mapping):
            raise StoryctlError(
                f"The setting metric.{name} is not a metric's option.",
                hint=f"Write metric.NAME.KEY=VALUE, where NAME is one of: {', '.join(installed)}.",
            )
    chosen, used = [], set(wanted)
    for name, scores in wanted.items():
        only = None if name in scores else tuple(dict.fromkeys(scores))
        if name in rewards:
            metric: Metric = (mix := RewardMetric(name, options))
            used |= {key for key in rewards for part in mix.rewards if rewards[key] == part.name}
        else:
            metric = _built(name, options.get(name, {}))
        plugin = ("reward", rewards[name]) if name in rewards else ("metric", name)
        chosen.append(ChosenMetric(name=name, metric=metric, plugin=plugin, wanted=only))
    if idle := [name for name in options if name not in used]:
        unused = [f"metric.{name}" for name in idle]
        settings.refuse_unused(unused, "that metric is not chosen", f"add --metric {idle[0]}")
        note(f"The settings of {', '.join(idle)} go unused without --metric {idle[0]}.")
    return _without_repeats(chosen)


def _without_repeats(chosen: list[ChosenMetric]) -> list[ChosenMetric]:
    """Drop the rewards that a chosen combined reward already reports as its parts."""
    mixes = [c.metric for c in chosen if isinstance(c.metric, RewardMetric) and not c.wanted]
    parts = {part.name for mix in mixes if len(mix.rewards) > 1 for part in mix.rewards}
    return [c for c in chosen if not (isinstance(c.metric, RewardMetric) and c.name in parts)]


def _split_names(names: Sequence[str]) -> list[str]:
    return [part.strip() for name in names for part in name.split(",") if part.strip()]


def _usual(spelling: str) -> str:
    """Our spelling of a metric's name. Papers and pycocoevalcap write `Bleu_4` and `CIDEr-D`."""
    name = spelling.lower().replace("_", "-")
    return _SPELLINGS.get(name, name)


def _owner(score: str, installed: Sequence[str]) -> str:
    owners = [name for name in installed if f"{score}-".startswith(f"{name}-")]
    return max(owners, key=len, default=score)


def _built(name: str, values: Mapping[str, Any]) -> Metric:
    cls: type[Metric] = registry.load_subclass("metric", name, Metric)
    options = parse_options(cls.Options, values, section=f"metric.{name}")
    with registry.plugin_errors("metric", name):
        return cls(options)
