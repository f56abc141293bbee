"""Scoring one system."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from storyctl.records import natural_key
from storyctl.reporting import note
from storyctl.scoring import defaults
from storyctl.scoring.checks import Finding
from storyctl.scoring.inputs import References, Source, open_predictions
from storyctl.scoring.measurement import MetricChoice, MetricOptions
from storyctl.scoring.pairing import Pairing, pair
from storyctl.scoring.scorer import Scored, Scorer
from storyctl.workspace import PathLike, in_workspace


@dataclass(frozen=True, kw_only=True)
class ScoreResult:
    """The result of scoring one system.

    Scores are times 100, as papers print them.

    A metric in `undefined` has the score None, and one in `failures` has no score at all.
    Both give the reason. `checks` counts the texts that were erased, cut, unmatched or marked up.
    """

    protocol: str
    items: int
    signature: str
    scores: dict[str, float | None]
    per_item: dict[str, dict[str, float | None]]
    undefined: dict[str, str]
    failures: dict[str, str]
    checks: list[Finding] = field(default_factory=list)


def score(
    predictions: Source,
    *,
    references: References | None = None,
    protocol: str | None = None,
    metrics: Sequence[str] | None = None,
    options: MetricOptions | None = None,
    verbatim: bool = False,
    clean: bool = False,
    subset: bool = False,
    per_item: bool = True,
    split: str | None = None,
    template: str | Path | None = None,
    data: str | Path | None = None,
    photos_from: PathLike | Sequence[PathLike] | None = None,
    engine: str = defaults.ENGINE,
    timeout: float = defaults.TIMEOUT,
    workspace: PathLike | None = None,
) -> ScoreResult:
    """Score predictions as `storyctl score` does; the keywords are its flags.

    `predictions` and `references` are each a path, `Story` records, or a dictionary from id to
    text. `references` may also be a list of those. `options` holds each metric's settings, as in
    `{"cider": {"frequencies": path}}`.
    Raises `StoryctlError` for bad input, or when every metric fails.
    """
    with in_workspace(workspace):
        choice = MetricChoice(metrics, options)
        pairing = pair(
            [open_predictions(predictions)],
            references=references,
            protocol=protocol,
            verbatim=verbatim,
            clean=clean,
            subset=subset,
            split=split,
            template=template,
            data=data,
            photos_from=photos_from,
            needs_references=choice.needs_references,
        )
        scorer = Scorer(pairing, choice, engine=engine, timeout=timeout)
        scored = scorer.run(pairing.systems[0])
        return ScoreResult(
            protocol=pairing.references.protocol.name,
            items=scored.items,
            signature=scorer.signature(scored),
            scores=scored.scores(),
            per_item=_every_item(scored, pairing, scorer) if per_item else {},
            undefined=scorer.undefined,
            failures=scorer.failures,
            checks=pairing.checks + scored.checks(pairing.names[0]),
        )


def _every_item(
    scored: Scored, pairing: Pairing, scorer: Scorer
) -> dict[str, dict[str, float | None]]:
    """Each item's scores, and as `ITEM/2` and so on those of its further samples."""
    items = scored.per_item()
    for number, stories in pairing.samples.items():
        origins = {f"{name}/{number}": name for name in stories}
        renamed = {new: stories[old] for new, old in origins.items()}
        items |= scorer.run(renamed, pairing.references.renamed(origins)).per_item()
    if pairing.samples:
        note("The totals are of each item's first sample. The others are scored item by item.")
        return {name: items[name] for name in sorted(items, key=natural_key)}
    return items
