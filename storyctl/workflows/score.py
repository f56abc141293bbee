"""Scoring one system."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from storyctl.evaluation.inputs import Source, open_predictions
from storyctl.evaluation.metric_selection import MetricChoice, MetricOptions
from storyctl.evaluation.pairing import pair
from storyctl.evaluation.scorer import Scorer
from storyctl.scoring import defaults
from storyctl.workspace import PathLike, in_workspace


@dataclass(frozen=True, kw_only=True)
class ScoreResult:
    """The result of scoring one system.

    Scores are times 100, as papers print them.

    A metric in `undefined` has the score None, and one in `failures` has no score at all.
    Both give the reason.
    """

    protocol: str
    items: int
    signature: str
    scores: dict[str, float | None]
    per_item: dict[str, dict[str, float | None]]
    undefined: dict[str, str]
    failures: dict[str, str]


def score(
    predictions: Source,
    *,
    references: Source | None = None,
    protocol: str | None = None,
    metrics: Sequence[str] | None = None,
    options: MetricOptions | None = None,
    verbatim: bool = False,
    subset: bool = False,
    split: str | None = None,
    template: str | Path | None = None,
    data: str | Path | None = None,
    engine: str = defaults.ENGINE,
    timeout: float = defaults.TIMEOUT,
    workspace: PathLike | None = None,
) -> ScoreResult:
    """Score predictions as `storyctl score` does; the keywords are its flags.

    `predictions` and `references` are each a path, `Story` records, or a dictionary from id to
    text. `options` holds each metric's settings, as in `{"cider": {"frequencies": path}}`.
    Raises `StoryctlError` for bad input, or when every metric fails.
    """
    with in_workspace(workspace):
        choice = MetricChoice(metrics, options)
        pairing = pair(
            [open_predictions(predictions)],
            references=references,
            protocol=protocol,
            verbatim=verbatim,
            subset=subset,
            split=split,
            template=template,
            data=data,
            needs_references=choice.needs_references,
        )
        scorer = Scorer(pairing, choice, engine=engine, timeout=timeout)
        scored = scorer.run(pairing.systems[0])
        return ScoreResult(
            protocol=pairing.references.protocol.name,
            items=scored.items,
            signature=scorer.signature(scored),
            scores=scored.scores(),
            per_item=scored.per_item(),
            undefined=scorer.undefined,
            failures=scorer.failures,
        )
