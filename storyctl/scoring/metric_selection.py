"""Builds metrics from the names and options that a user typed."""

from collections.abc import Mapping, Sequence
from typing import Any

from storyctl import registry
from storyctl.errors import StoryctlError
from storyctl.options import parse_options
from storyctl.reporting import note
from storyctl.scoring.measurement import ChosenMetric
from storyctl.scoring.metric import Metric
from storyctl.scoring.reward_metrics import RewardMetric, reward_metric_names

MetricOptions = Mapping[str, Mapping[str, Any]]

DIAGNOSTICS = ("length", "distinct", "repeated-sentences", "stock-sentences", "distinct-stories")
_SPELLINGS = {
    **{f"bleu{order}": f"bleu-{order}" for order in range(1, 5)},
    **dict.fromkeys(("rouge", "rougel"), "rouge-l"),
    **dict.fromkeys(("cider-d", "ciderd"), "cider"),
}


class MetricChoice:
    """The user's metrics. The default ones depend on the protocol, and all need references."""

    def __init__(self, names: Sequence[str] | None, options: MetricOptions | None) -> None:
        self._names = [names] if isinstance(names, str) else list(names or ())
        self._options = options or {}
        is_fixed = self._names and "default" not in map(_usual, _typed(self._names))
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
    rewards = reward_metric_names()
    installed = [*(entry.name for entry in registry.available("metric")), *rewards]
    groups = {"default": defaults, "diagnostics": DIAGNOSTICS}
    wanted: dict[str, list[str]] = {}
    for spelling in _typed(names) or defaults:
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
            used |= {key for key in rewards for term in mix.terms if rewards[key] == term.name}
        else:
            metric = _built(name, options.get(name, {}))
        plugin = ("reward", rewards[name]) if name in rewards else ("metric", name)
        chosen.append(ChosenMetric(name=name, metric=metric, plugin=plugin, wanted=only))
    if idle := [name for name in options if name not in used]:
        note(f"The settings of {', '.join(idle)} go unused without --metric {idle[0]}.")
    return _without_repeats(chosen)


def _without_repeats(chosen: list[ChosenMetric]) -> list[ChosenMetric]:
    """Drop the rewards that a chosen combined reward already reports as its parts."""
    mixes = [c.metric for c in chosen if isinstance(c.metric, RewardMetric) and not c.wanted]
    parts = {term.name for mix in mixes if len(mix.terms) > 1 for term in mix.terms}
    return [c for c in chosen if not (isinstance(c.metric, RewardMetric) and c.name in parts)]


def _typed(names: Sequence[str]) -> list[str]:
    return [part.strip() for name in names for part in name.split(",") if part.strip()]


def _usual(spelling: str) -> str:
    """Our spelling of a metric's name. Papers and pycocoevalcap write `Bleu_4` and `CIDEr-D`."""
    name = spelling.lower().replace("_", "-")
    return _SPELLINGS.get(name, name)


def _owner(score: str, installed: Sequence[str]) -> str:
    owners = [name for name in installed if f"{score}-".startswith(f"{name}-")]
    return max(owners, key=len, default=score)


def _built(name: str, values: Mapping[str, Any]) -> Metric:
    kind: type[Metric] = registry.load_subclass("metric", name, Metric)
    options = parse_options(kind.Options, values, section=f"metric.{name}")
    with registry.plugin_errors("metric", name):
        return kind(options)
