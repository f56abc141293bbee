"""`study agreement`: how well each metric agrees with people's ratings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from storyctl.data.stories import StoryFile
from storyctl.errors import StoryctlError, name_some
from storyctl.records import Floats, Story
from storyctl.rewards import name_and_weight
from storyctl.scoring.checks import Finding, Findings, check_texts, cleaned
from storyctl.scoring.inputs import open_predictions
from storyctl.scoring.matching import StatedPhotos, targets_of
from storyctl.scoring.measurement import MetricChoice, MetricOptions
from storyctl.scoring.pairing import Pairing, pair
from storyctl.scoring.scorer import Scorer
from storyctl.study.correlation import Correlation, Panel
from storyctl.study.ratings import Rated, aspect_name, read_ratings, system_key
from storyctl.text.preparation import words_of


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where the rated stories' references and photos are, and how to match them, as in `score`."""

    references: Sequence[Path]
    protocol: str | None
    data: Path | None
    photos_from: Sequence[Path]
    subset: bool
    clean: bool


def pair_rated(
    rated: list[Rated], path: Path, sources: Sources, *, needs_references: bool
) -> tuple[Pairing, dict[str, Rated]]:
    """A pairing with one target for each rated story, and the ratings under the targets' names."""
    stated = StatedPhotos(list(map(open_predictions, sources.photos_from)))
    file = StoryFile(name=str(path), format="ratings", stories=[stated(r.story) for r in rated])
    findings = Findings()
    if sources.clean:
        file = cleaned(file, findings)
    # `pair` takes one story an id, so it gets just the ids, and the texts are checked below.
    ids = {story.id: replace(story, sentences=("text",)) for story in file.stories}
    pairing = pair(
        [replace(file, stories=list(ids.values()))],
        references=sources.references,
        protocol=sources.protocol,
        clean=sources.clean,
        subset=True,
        data=sources.data,
        needs_references=needs_references,
    )
    if pairing.references.protocol.per_photo:
        raise StoryctlError("Ratings are of whole stories.", hint="Use another --protocol.")
    rows: dict[str, Rated] = {}
    stories: dict[str, Story] = {}
    origins: dict[str, str] = {}
    unknown = []
    for entry, target in zip(rated, targets_of(file.stories, pairing.references), strict=True):
        if target:
            rows[name := str(len(rows))] = entry
            origins[name], stories[name] = target
        else:
            unknown.append(entry.story.id)
    if unknown:
        problem = f"{path} has stories without references: {name_some(sorted(set(unknown)))}."
        if not sources.subset:
            raise StoryctlError(problem, hint="Name the right --references, or add --subset.")
        findings.record("unknown", file.name, unknown, problem)
    references = pairing.references.renamed(origins)
    passages = list(map(references.passage, stories.values()))
    check_texts(file.name, "prediction", passages, references, findings, is_cleaned=sources.clean)
    checks = findings.found + [found for found in pairing.checks if found["file"] != file.name]
    paired = replace(
        pairing,
        references=references,
        systems=[stories],
        subset_of=None,
        has_stated_photos=bool(sources.photos_from),
        checks=checks,
    )
    return paired, rows


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The choice of ratings to judge metrics by.

    It takes the mean of `aspects`, or of all, and leaves out the systems in `without`.
    """

    aspects: Sequence[str] = ()
    without: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class MetricAgreement:
    """The result of `study agreement`: each metric's correlation with people's ratings.

    `one_rater` is a rater's correlation with the others, and `ceiling` a perfect metric's.
    """

    stories: int
    systems: list[str]
    aspects: list[str]
    resamples: int
    signature: str
    correlations: list[Correlation]
    one_rater: Correlation
    ceiling: Correlation
    checks: list[Finding]
    failures: dict[str, str]


def measure_agreement(
    path: Path,
    selection: Selection,
    sources: Sources,
    *,
    metrics: Sequence[str] | None,
    mixes: Sequence[str],
    options: MetricOptions,
    resamples: int,
    seed: int,
) -> MetricAgreement:
    """Score the rated stories, and correlate each metric with the ratings.

    Each of `mixes` is `NAME,NAME=WEIGHT,...`: a sum of those scores, each standardised.
    """
    rated, aspects = _selected(path, selection)
    parts = {mix: dict(map(name_and_weight, mix.split(","))) for mix in mixes}
    names = [*(metrics or ["default"]), *(name for mix in parts.values() for name in mix)]
    choice = MetricChoice(names, options)
    pairing, rows = pair_rated(rated, path, sources, needs_references=choice.needs_references)
    scorer = Scorer(pairing, choice)
    scored = scorer.run(pairing.systems[0])
    per_item = scored.per_item()
    values = {
        metric: np.array([per_item.get(row, {}).get(metric) for row in rows], dtype=float)
        for metric in scored.scores()
    }
    values |= {f"mix of {mix}": _mixed(weights, values) for mix, weights in parts.items()}
    systems = [entry.system for entry in rows.values()]
    panel = Panel(
        people=np.array([entry.mean(aspects) for entry in rows.values()]),
        raters=[entry.means_by_rater(aspects) for entry in rows.values()],
        systems=np.array(systems),
        albums=np.array([pairing.references.targets[row].album for row in rows]),
        lengths=np.array([len(words_of(pairing.systems[0][row].text)) for row in rows], float),
        resamples=resamples,
        seed=seed,
    )
    return MetricAgreement(
        stories=len(rows),
        systems=list(dict.fromkeys(systems)),
        aspects=aspects,
        resamples=resamples,
        signature=scorer.signature(scored),
        correlations=[panel.correlate(metric, found) for metric, found in values.items()],
        one_rater=panel.one_rater(),
        ceiling=panel.ceiling(),
        checks=pairing.checks + scored.checks(str(path)),
        failures=scorer.failures,
    )


def _selected(path: Path, selection: Selection) -> tuple[list[Rated], list[str]]:
    wanted = list(dict.fromkeys(map(aspect_name, selection.aspects)))
    without = list(map(system_key, selection.without))
    rated = read_ratings(path, wanted)
    aspects = {aspect: aspect for entry in rated for aspect in entry.aspects}
    systems = {system_key(entry.system): entry.system for entry in rated}
    for noun, named, known in (("aspect", wanted, aspects), ("system", without, systems)):
        if unknown := [name for name in named if name not in known]:
            raise StoryctlError(
                f"{path} has no {noun} {unknown[0]}.", hint=f"It has: {', '.join(known.values())}."
            )
    wanted = wanted or list(aspects)
    kept = [e for e in rated if system_key(e.system) not in without and {*e.aspects} & {*wanted}]
    if not kept:
        raise StoryctlError(f"No story of {path} is left.", hint="Leave out fewer systems.")
    return kept, wanted


def _mixed(weights: dict[str, float], values: dict[str, Floats]) -> Floats:
    if absent := [name for name in weights if name not in values]:
        raise StoryctlError(
            f"{absent[0]} is not one score, so it cannot be mixed.",
            hint=f"The scores are: {', '.join(values)}.",
        )
    scores = ((values[name] - np.nanmean(values[name]), weight) for name, weight in weights.items())
    return np.sum([weight * score / (np.nanstd(score) or 1) for score, weight in scores], axis=0)
