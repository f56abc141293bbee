"""Comparing systems: scores with intervals, paired tests against the first, and controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from storyctl.errors import StoryctlError, counted
from storyctl.records import Story
from storyctl.reporting import note, progress, warn
from storyctl.scoring import controls as control_systems
from storyctl.scoring import defaults
from storyctl.scoring.measurement import number
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.scoring.resampling import holm
from storyctl.scoring.significance import Estimate, estimate
from storyctl.workflows.metric_choice import MetricOptions
from storyctl.workflows.pairing import Pairing, pair
from storyctl.workflows.scorer import Scored, Scorer
from storyctl.workflows.scoring_inputs import Source, open_predictions
from storyctl.workflows.systems import Systems, open_systems

CONTROLS = ("fixed", "shuffled", "human")
TESTS = ("randomisation", "bootstrap")
CORRECTIONS = ("holm", "holm-all", "none")
MAX_RESAMPLES = 200_000

_FEW_ALBUMS = 30

ByScore = dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class SystemResult:
    """With several seeds, `scores` is their mean and `spread` their standard deviation.

    `p_values` are against the baseline, corrected; None stands wherever there is no figure.
    """

    name: str
    control: str | None
    items: int
    seeds: int
    scores: ByScore
    intervals: dict[str, tuple[float, float] | None]
    p_values: ByScore
    uncorrected_p_values: ByScore
    spread: ByScore
    per_item: dict[str, ByScore]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`systems` starts with the baseline and ends with the controls. See also `ScoreResult`."""

    protocol: str
    items: int
    albums: int
    signature: str
    test: str
    resamples: int
    confidence: float
    correction: str
    seed: int
    systems: list[SystemResult]
    undefined: dict[str, str]
    failures: dict[str, str]


@dataclass(frozen=True)
class _Entry:
    """A row to score. The human control has references of its own."""

    name: str
    seeds: list[dict[str, Story]]
    control: str | None = None
    references: ReferenceSet | None = None


def compare(
    systems: Systems,
    *,
    references: Source | None = None,
    protocol: str | None = None,
    metrics: Sequence[str] | None = None,
    options: MetricOptions | None = None,
    verbatim: bool = False,
    subset: bool = False,
    split: str | None = None,
    template: str | Path | None = None,
    engine: str = defaults.ENGINE,
    timeout: float = defaults.TIMEOUT,
    controls: Sequence[str] = (),
    fixed_story: str | None = None,
    test: str = defaults.TEST,
    resamples: int = defaults.RESAMPLES,
    confidence: float = defaults.CONFIDENCE,
    correction: str = defaults.CORRECTION,
    seed: int = defaults.SEED,
) -> Comparison:
    """Compare systems as `storyctl compare` does; the keywords are its flags.

    `systems` is a list of what `score` takes, baseline first, or a dictionary from names to
    those. A list of them under one name holds that system's seeds.
    """
    test = _one_of(test.replace("ization", "isation"), TESTS, "test")
    correction = _one_of(correction, CORRECTIONS, "correction")
    controls = _chosen_controls(controls, fixed_story)
    _check_numbers(resamples, confidence, seed)
    files = open_systems(systems)
    if not files or sum(map(len, files.values())) + len(controls) < 2:
        raise StoryctlError(
            "There is nothing to compare with.",
            hint="Name a second file, add --control shuffled, or use `storyctl score`.",
        )
    pairing = pair(
        [file for seeds in files.values() for file in seeds],
        references=references,
        protocol=protocol,
        verbatim=verbatim,
        subset=subset,
        split=split,
        template=template,
    )
    scorer = Scorer(pairing, metrics=metrics, options=options, engine=engine, timeout=timeout)
    stories = iter(pairing.systems)
    entries = [_Entry(name, list(islice(stories, len(seeds)))) for name, seeds in files.items()]
    entries += [_control(kind, entries[0], pairing, fixed_story, seed) for kind in controls]
    scored = _score_all(entries, scorer)

    estimates = _estimates(entries, scored, test, resamples, confidence, seed)
    corrected = _corrected(entries, estimates, correction)
    albums = len({pairing.references.targets[name].album for name in pairing.systems[0]})
    _mention_limits(albums, test, engine)
    return Comparison(
        protocol=pairing.references.protocol.name,
        items=scored[0][0].items,
        albums=albums,
        signature=scorer.signature(scored[0][0]),
        test=test,
        resamples=resamples,
        confidence=confidence,
        correction=correction,
        seed=seed,
        systems=list(map(_result, entries, scored, estimates, corrected)),
        undefined=scorer.undefined,
        failures=scorer.failures,
    )


def _one_of(name: str, known: Sequence[str], noun: str) -> str:
    if (name := name.strip().lower()) not in known:
        raise StoryctlError(
            f"There is no {noun} named {name}.", hint=f"Choose from: {', '.join(known)}."
        )
    return name


def _chosen_controls(names: Sequence[str], fixed_story: str | None) -> list[str]:
    typed = ",".join([names] if isinstance(names, str) else names).split(",")
    chosen = {_one_of(name, (*CONTROLS, "all"), "control") for name in typed if name}
    if fixed_story is not None:
        chosen.add("fixed")
    return [name for name in CONTROLS if chosen & {name, "all"}]


def _check_numbers(resamples: int, confidence: float, seed: int) -> None:
    for flag, value, is_sound, wanted in (
        ("resamples", resamples, 100 <= resamples <= MAX_RESAMPLES, f"100 to {MAX_RESAMPLES:,}"),
        ("confidence", confidence, 0.5 <= confidence < 1, "0.5 up to 1, as in 0.95"),
        ("seed", seed, seed >= 0, "0 up"),
    ):
        if not is_sound:
            raise StoryctlError(
                f"--{flag} cannot be {value}.", hint=f"Give a number from {wanted}."
            )


def _control(
    kind: str, baseline: _Entry, pairing: Pairing, fixed_story: str | None, seed: int
) -> _Entry:
    references, stories = pairing.references, baseline.seeds[0]
    rng = np.random.default_rng([seed, 1 + CONTROLS.index(kind)])
    if kind == "shuffled":
        seeds = [control_systems.shuffled(stories, references, rng) for stories in baseline.seeds]
        return _Entry("shuffled stories", seeds, kind)
    if kind == "human":
        held, others = control_systems.held_out_human(list(stories), references, rng)
        if without := len(stories) - len(held):
            noun = references.protocol.unit
            note(f"Human control: left out {counted(without, noun)} with a single reference.")
        return _Entry("held-out human", [held], kind, others)
    if fixed_story is None:
        story = control_systems.typical_story(stories, references)
        note(f"Fixed story, the most typical of {baseline.name}'s: {story.text.strip()}")
    else:
        story = open_predictions({"fixed": fixed_story}, name="--fixed-story").stories[0]
    return _Entry("fixed story", [control_systems.fixed(stories, story, references)], kind)


def _score_all(entries: list[_Entry], scorer: Scorer) -> list[list[Scored]]:
    scored: list[list[Scored]] = []
    with progress("Comparing", sum(len(entry.seeds) for entry in entries)) as task:
        for entry in entries:
            scored.append([])
            for stories in entry.seeds:
                scored[-1].append(scorer.run(stories, entry.references))
                task.advance()
    # A metric that failed on a later system leaves the table altogether.
    for result in (result for seeds in scored for result in seeds):
        for name in scorer.failures:
            result.measurements.pop(name, None)
    return scored


def _estimates(
    entries: list[_Entry],
    scored: list[list[Scored]],
    test: str,
    resamples: int,
    confidence: float,
    seed: int,
) -> list[Estimate]:
    def estimated(systems: list[list[Scored]]) -> list[Estimate]:
        unusable = {
            name
            for seeds in systems
            for result in seeds
            for name, found in result.measurements.items()
            if found is None or found.rows is None
        }
        measurements = [
            [{n: m for n, m in r.measurements.items() if m and n not in unusable} for r in seeds]
            for seeds in systems
        ]
        return estimate(
            measurements,
            test=test,
            resamples=resamples,
            confidence=confidence,
            new_rng=lambda: np.random.default_rng(seed),
        )

    # The human control comes last. It has fewer references, so it is not paired with the others.
    if entries[-1].references:
        return estimated(scored[:-1]) + estimated(scored[-1:])
    return estimated(scored)


def _corrected(
    entries: list[_Entry], estimates: list[Estimate], correction: str
) -> list[dict[str, float]]:
    """Controls form families of their own, so that asking for them moves no system's p-value."""
    corrected = [dict(found.p_values) for found in estimates]
    families: dict[tuple[bool, str], list[tuple[dict[str, float], str]]] = {}
    for entry, p_values in zip(entries, corrected, strict=True):
        for score, p in p_values.items():
            if correction != "none" and number(p) is not None:
                family = (entry.control is None, score if correction == "holm" else "")
                families.setdefault(family, []).append((p_values, score))
    for members in families.values():
        adjusted = holm([p_values[score] for p_values, score in members])
        for (p_values, score), p in zip(members, adjusted, strict=True):
            p_values[score] = p
    return corrected


def _mention_limits(albums: int, test: str, engine: str) -> None:
    if engine == "reference":
        warn("pycocoevalcap's scores cannot be resampled. The native engine gives intervals.")
    elif albums < 2:
        warn("Intervals and tests need at least two albums.")
    elif albums < _FEW_ALBUMS:
        figures = "intervals and p-values" if test == "bootstrap" else "intervals"
        warn(f"With only {albums} albums, the bootstrap's {figures} are too confident.")


def _result(
    entry: _Entry, seeds: list[Scored], found: Estimate, corrected: dict[str, float]
) -> SystemResult:
    by_seed = [result.scores() for result in seeds]
    items_by_seed = [result.per_item() for result in seeds]
    values = {name: [scores.get(name) for scores in by_seed] for name in by_seed[0]}

    def bounds(name: str) -> tuple[float, float] | None:
        low, high = map(number, found.intervals.get(name, (np.nan, np.nan)))
        return None if low is None or high is None else (low, high)

    return SystemResult(
        name=entry.name,
        control=entry.control,
        items=seeds[0].items,
        seeds=len(seeds),
        scores={name: _mean(scores) for name, scores in values.items()},
        intervals={name: bounds(name) for name in values},
        p_values={name: number(corrected.get(name, np.nan)) for name in values},
        uncorrected_p_values={name: number(found.p_values.get(name, np.nan)) for name in values},
        spread={name: _deviation(scores) for name, scores in values.items()},
        per_item={
            item: {n: _mean([each.get(item, {}).get(n) for each in items_by_seed]) for n in scores}
            for item, scores in items_by_seed[0].items()
        },
    )


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _deviation(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return stdev(known) if len(known) > 1 else None
