"""`study agreement`: how well each metric agrees with people's ratings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from storyctl.contracts.metric import Floats
from storyctl.errors import StoryctlError, name_some
from storyctl.evaluation.metric_selection import MetricChoice, MetricOptions
from storyctl.evaluation.pairing import Pairing, pair
from storyctl.evaluation.scorer import Scorer
from storyctl.formats.story_file import StoryFile
from storyctl.records import Story
from storyctl.rewards.mix import name_and_weight
from storyctl.scoring.matching import targets_of
from storyctl.study.correlation import Correlation, correlate
from storyctl.study.ratings import Rated, read_ratings


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The choice of ratings to judge metrics by.

    It takes the mean of `aspects`, or of all, and leaves out the systems in `without`.
    """

    aspects: Sequence[str] = ()
    without: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class MetricAgreement:
    """The result of `study agreement`: each metric's correlation with people's ratings."""

    stories: int
    systems: list[str]
    aspects: list[str]
    resamples: int
    signature: str
    correlations: list[Correlation]
    failures: dict[str, str]


def measure_agreement(
    path: Path,
    selection: Selection,
    *,
    metrics: Sequence[str] | None,
    mixes: Sequence[str],
    options: MetricOptions,
    references: Path | None,
    protocol: str | None,
    data: Path | None,
    subset: bool,
    resamples: int,
    seed: int,
) -> MetricAgreement:
    """Score the rated stories, and correlate each metric with the ratings.

    Each of `mixes` is `NAME,NAME=WEIGHT,...`: a sum of those scores, each standardised.
    """
    rated, aspects = _selected(read_ratings(path), selection, path)
    parts = {mix: dict(map(name_and_weight, mix.split(","))) for mix in mixes}
    names = [*(metrics or ["default"]), *(name for mix in parts.values() for name in mix)]
    choice = MetricChoice(names, options)
    distinct = list({entry.story.id: entry.story for entry in rated}.values())
    pairing = pair(
        [StoryFile(name=str(path), format="ratings", stories=distinct)],
        references=references,
        protocol=protocol,
        subset=True,
        data=data,
        needs_references=choice.needs_references,
    )
    pairing, rows = _one_item_a_story(pairing, rated, path, subset=subset)
    scorer = Scorer(pairing, choice)
    scored = scorer.run(pairing.systems[0])
    per_item = scored.per_item()
    values = {
        metric: np.array([per_item.get(row, {}).get(metric) for row in rows], dtype=float)
        for metric in scored.scores()
    }
    values |= {f"mix of {mix}": _mixed(weights, values) for mix, weights in parts.items()}
    people = np.array([_mean_rating(entry, aspects) for entry in rows.values()])
    systems = [entry.system for entry in rows.values()]
    albums = [pairing.references.targets[row].album for row in rows]
    return MetricAgreement(
        stories=len(rows),
        systems=list(dict.fromkeys(systems)),
        aspects=aspects,
        resamples=resamples,
        signature=scorer.signature(scored),
        correlations=[
            correlate(metric, found, people, systems, albums, resamples=resamples, seed=seed)
            for metric, found in values.items()
        ],
        failures=scorer.failures,
    )


def _selected(
    rated: list[Rated], selection: Selection, path: Path
) -> tuple[list[Rated], list[str]]:
    wanted = [aspect.strip().lower() for aspect in selection.aspects]
    aspects = list(dict.fromkeys(aspect for entry in rated for aspect in entry.ratings))
    systems = list(dict.fromkeys(entry.system for entry in rated))
    for noun, named, known in (("aspect", wanted, aspects), ("system", selection.without, systems)):
        if unknown := [name for name in named if name not in known]:
            raise StoryctlError(
                f"{path} has no {noun} {unknown[0]}.", hint=f"It has: {', '.join(known)}."
            )
    aspects = wanted or aspects
    kept = [e for e in rated if e.system not in selection.without and e.ratings.keys() & aspects]
    if not kept:
        raise StoryctlError(f"No story of {path} is left.", hint="Leave out fewer systems.")
    return kept, aspects


def _mean_rating(entry: Rated, aspects: Sequence[str]) -> float:
    # Rounded, so that equal ratings tie.
    return round(fmean(fmean(entry.ratings[name]) for name in aspects if name in entry.ratings), 9)


def _one_item_a_story(
    pairing: Pairing, rated: list[Rated], path: Path, *, subset: bool
) -> tuple[Pairing, dict[str, Rated]]:
    """Put all systems' stories in one corpus, so that CIDEr weighs their words alike."""
    if pairing.references.protocol.per_photo:
        raise StoryctlError("Ratings are of whole stories.", hint="Use another --protocol.")
    found = targets_of([entry.story for entry in rated], pairing.references)
    unknown = {entry.story.id for entry, target in zip(rated, found, strict=True) if not target}
    if unknown and not subset:
        raise StoryctlError(
            f"{path} has stories without references: {name_some(sorted(unknown))}.",
            hint="Name the right --references, or add --subset.",
        )
    rows: dict[str, Rated] = {}
    stories: dict[str, Story] = {}
    origins: dict[str, str] = {}
    for number, (entry, target) in enumerate(zip(rated, found, strict=True)):
        if target:
            rows[str(number)] = entry
            origins[str(number)], stories[str(number)] = target
    references = pairing.references.renamed(origins)
    return replace(pairing, references=references, systems=[stories], subset_of=None), rows


def _mixed(weights: dict[str, float], values: dict[str, Floats]) -> Floats:
    if absent := [name for name in weights if name not in values]:
        raise StoryctlError(
            f"{absent[0]} is not one score, so it cannot be mixed.",
            hint=f"The scores are: {', '.join(values)}.",
        )
    scores = ((values[name] - np.nanmean(values[name]), weight) for name, weight in weights.items())
    return np.sum([weight * score / (np.nanstd(score) or 1) for score, weight in scores], axis=0)
