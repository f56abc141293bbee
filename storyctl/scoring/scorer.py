"""Scores one system after another with the chosen metrics. One metric's failure loses no other."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Unpack

import numpy as np

from storyctl import __version__
from storyctl.errors import StoryctlError
from storyctl.records import Story, natural_key
from storyctl.reporting import note, progress, warn
from storyctl.scoring import defaults
from storyctl.scoring.bootstrap import intervals_of
from storyctl.scoring.checks import Finding
from storyctl.scoring.inputs import Source, open_predictions
from storyctl.scoring.measurement import (
    ChosenMetric,
    Measurement,
    MetricChoice,
    MetricOptions,
    measure,
    number,
)
from storyctl.scoring.metric import Corpus, UndefinedScoreError
from storyctl.scoring.ngrams import require_documents
from storyctl.scoring.pairing import Pairing, PairingOptions, pair
from storyctl.scoring.protocols import PROTOCOLS, STANDARD_METRICS, one_of
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.scoring.signature import (
    descriptions_signature,
    digest_of,
    format_signature,
    photos_signature,
    plugin_signature,
    with_files_signed,
)
from storyctl.text.markup import CLEANING_VERSION
from storyctl.text.preparation import tidy
from storyctl.workspace import unresolve

ENGINES = ("native", "reference")


class ReferenceEngine:
    """An engine that computes the standard metrics with pycocoevalcap's own code.

    pycocoevalcap gives scores but no statistics, so its results cannot be resampled.
    """

    def __init__(self, corpus: Corpus, albums: list[str], timeout: float) -> None:
        self._corpus, self._albums, self._timeout = corpus, albums, timeout
        self._protocol = PROTOCOLS[corpus.protocol]

    def measure(self, chosen: ChosenMetric) -> Measurement:
        from storyctl.scoring import reference

        if chosen.metric.options.model_dump(exclude_defaults=True):
            raise StoryctlError(
                f"The reference engine cannot apply the metric.{chosen.name} settings.",
                hint="Leave out either them or --engine reference.",
            )
        if isinstance(texts := self._texts, StoryctlError):
            raise texts
        if chosen.name == "bleu":
            results = {f"bleu-{n}": r for n, r in enumerate(reference.bleu(*texts), start=1)}
        elif chosen.name == "meteor":
            hter = self._protocol.hter
            results = {"meteor": reference.meteor(*texts, hter=hter, timeout=self._timeout)}
        elif chosen.name == "cider":
            require_documents(texts[1])
            results = {"cider": reference.cider(*texts)}
        else:
            results = {"rouge-l": reference.rouge_l(*texts)}
        per_item = {name: np.array(result.per_item) for name, result in results.items()}
        scores = {name: np.array(result.corpus) for name, result in results.items()}
        if chosen.name == "meteor" and self._protocol.meteor_is_mean:
            scores["meteor"] = per_item["meteor"].mean()
        return Measurement(
            chosen=chosen,
            ids=[item.id for item in self._corpus.items],
            albums=self._albums,
            scores=chosen.keep(scores),
            per_item=chosen.keep(per_item),
            rows=None,
        )

    @cached_property
    def _texts(self) -> tuple[list[str], list[list[str]]] | StoryctlError:
        """Predictions and references, or Java's failure, kept so that it is waited for once."""
        from storyctl.scoring.reference import java_ptb

        corpus = self._corpus
        if corpus.verbatim or self._protocol.tokenisation != "ptb":
            return corpus.predictions, corpus.references
        passages = [p for item in corpus.items for p in (item.prediction, *item.references)]
        try:
            prepared = iter(java_ptb([tidy(p.story.text) for p in passages], timeout=self._timeout))
        except StoryctlError as error:
            return error
        groups = [list(islice(prepared, 1 + len(item.references))) for item in corpus.items]
        return [group[0] for group in groups], [group[1:] for group in groups]


@dataclass(kw_only=True)
class Scored:
    """One system's results. A measurement is None where its metric is undefined."""

    items: int
    measurements: dict[str, Measurement | None] = field(default_factory=dict)
    choices: dict[str, object] = field(default_factory=dict)

    def scores(self) -> dict[str, float | None]:
        scores: dict[str, float | None] = {}
        for metric, found in self.measurements.items():
            scores |= {n: number(v) for n, v in found.scores.items()} if found else {metric: None}
        return scores

    def checks(self, file: str) -> list[Finding]:
        """What the metrics could not score in full, as findings about `file`."""
        return [
            Finding(kind=tally.kind, file=file, count=tally.count, ids=[], message=tally.message)
            for found in filter(None, self.measurements.values())
            for tally in found.tallies
        ]

    def per_item(self) -> dict[str, dict[str, float | None]]:
        items: dict[str, dict[str, float | None]] = {}
        for found in filter(None, self.measurements.values()):
            for name, values in found.per_item.items():
                for item, value in zip(found.ids, values.tolist(), strict=True):
                    items.setdefault(item, {})[name] = number(value)
        return items


class Scorer:
    """Runs the chosen metrics on the systems of one pairing.

    `undefined` and `failures` give the reason for each metric that has no score.
    """

    def __init__(
        self,
        pairing: Pairing,
        metrics: MetricChoice,
        *,
        engine: str = defaults.ENGINE,
        timeout: float = defaults.TIMEOUT,
    ) -> None:
        self._pairing, self._timeout = pairing, timeout
        self.is_reference = one_of(engine, ENGINES, "engine") == "reference"
        self.metrics = metrics.chosen(pairing.references.protocol.metrics)
        self.undefined: dict[str, str] = {}
        self.failures: dict[str, str] = {}

    def run(self, stories: Mapping[str, Story], references: ReferenceSet | None = None) -> Scored:
        references = references or self._pairing.references
        by_story = not references.protocol.per_photo

        @cache
        def corpus_of(whole: bool, files: bool, descriptions: bool) -> tuple[Corpus, list[str]]:
            own, humans = self._with_photos(stories, references, files, descriptions)
            corpus, albums = humans.corpus(own, whole=whole)
            pairing = self._pairing
            return replace(corpus, clean=pairing.is_cleaned, _locate=pairing.locate), albums

        corpus, albums = corpus_of(by_story, False, False)
        engine = ReferenceEngine(corpus, albums, self._timeout) if self.is_reference else None
        scored = Scored(items=len(corpus.items))
        pending = [chosen for chosen in self.metrics if chosen.name not in self.failures]
        with progress("Scoring", len(pending)) as task:
            for chosen in pending:
                task.advance(0, status=chosen.name)
                whole = by_story or chosen.metric.whole_stories
                reads = chosen.metric.reads
                inputs = partial(corpus_of, whole, "photos" in reads, "descriptions" in reads)
                self._measure(chosen, inputs, engine, scored)
                task.advance()
        return scored

    def signature(self, baseline: Scored) -> str:
        references, stories = self._pairing.references, self._pairing.systems[0]
        parts: dict[str, object] = {
            "protocol": references.protocol.name,
            "tok": references.tokenisation,
            "meteor": references.protocol.meteor,
            "refs": references.digest(stories) if self._pairing.has_references else "none",
            "items": baseline.items,
        }
        if any(check["kind"] == "cleaned" for check in self._pairing.checks):
            parts["clean"] = CLEANING_VERSION
        if self._pairing.subset_of is not None:
            parts["subset"] = f"{len(stories)}/{self._pairing.subset_of}"
        if references.protocol.per_photo or any(c.metric.whole_stories for c in self.metrics):
            parts["sentences"] = self._sentence_source()
        if self.is_reference:
            parts["engine"] = "reference"
        parts |= self._inputs_signature(baseline)
        return format_signature(parts | baseline.choices | {"storyctl": __version__})

    def _inputs_signature(self, baseline: Scored) -> dict[str, object]:
        """A digest of each input, beyond the protocol's tokens, that some metric has read."""
        pairing, parts = self._pairing, dict[str, object]()
        metrics = [found.chosen.metric for found in baseline.measurements.values() if found]
        files, descriptions = (
            any(name in metric.reads for metric in metrics) for name in ("photos", "descriptions")
        )
        as_written = any(m.needs_references and "references" in m.reads for m in metrics)
        if as_written:
            parts["written"] = digest_of(pairing.references.as_written(pairing.systems[0]))
        if pairing.has_stated_photos and (as_written or files or descriptions):
            told = {story.photo_ids for stories in pairing.systems for story in stories.values()}
            parts["photos-from"] = digest_of(told)
        stories: list[Story] = []
        for system in pairing.systems if files or descriptions else ():
            own, references = self._with_photos(system, pairing.references, files, descriptions)
            stories += [*own.values(), *references.stories_of(own)]
        parts |= photos_signature(stories) if files else {}
        return parts | (descriptions_signature(stories) if descriptions else {})

    def _with_photos(
        self,
        stories: Mapping[str, Story],
        references: ReferenceSet,
        files: bool,
        descriptions: bool,
    ) -> tuple[Mapping[str, Story], ReferenceSet]:
        """Both sides, with the photos' files or descriptions that training would give them."""
        if not (files or descriptions):
            return stories, references
        known = [*stories.values(), *references.stories_of(stories)]
        complete = self._pairing.locate.completer(known, files=files, descriptions=descriptions)
        completed = {name: complete(story) for name, story in stories.items()}
        return completed, references.mapped(stories, complete)

    def _measure(
        self,
        chosen: ChosenMetric,
        inputs: Callable[[], tuple[Corpus, list[str]]],
        engine: ReferenceEngine | None,
        scored: Scored,
    ) -> None:
        try:
            corpus, albums = inputs()
            with chosen.errors():
                if engine and chosen.name in STANDARD_METRICS:
                    measurement = engine.measure(chosen)
                else:
                    measurement = measure(chosen, corpus, albums)
                choices = with_files_signed(chosen.metric.signature(corpus), chosen.metric.options)
                choices |= plugin_signature(*chosen.plugin)
        except UndefinedScoreError as error:
            scored.measurements[chosen.name] = None
            if chosen.name not in self.undefined:
                self.undefined[chosen.name] = unresolve(str(error))
                warn(str(error))
        except StoryctlError as error:
            if os.environ.get("STORYCTL_DEBUG"):
                raise
            self.failures[chosen.name] = unresolve(str(error))
            if len(self.failures) == len(self.metrics):
                raise
        else:
            scored.measurements[chosen.name] = measurement
            scored.choices |= {f"{chosen.name}.{key}": value for key, value in choices.items()}

    def _sentence_source(self) -> str:
        systems = self._pairing.systems
        listed = {len(s.sentences) > 1 for stories in systems for s in stories.values()}
        return "mixed" if len(listed) > 1 else "listed" if True in listed else "split"


@dataclass(frozen=True, kw_only=True)
class ScoreResult:
    """The result of scoring one system.

    Scores are times 100, as papers print them. `intervals` has each one's 95% bootstrap interval
    over the `albums`, or None where it has none.

    A metric in `undefined` has the score None, and one in `failures` has no score at all.
    Both give the reason. `checks` counts the texts that were erased, cut, unmatched or marked up.
    """

    protocol: str
    items: int
    albums: int
    signature: str
    scores: dict[str, float | None]
    intervals: dict[str, list[float] | None]
    per_item: dict[str, dict[str, float | None]]
    undefined: dict[str, str]
    failures: dict[str, str]
    checks: list[Finding] = field(default_factory=list)


def score(
    predictions: Source,
    *,
    metrics: Sequence[str] | None = None,
    options: MetricOptions | None = None,
    per_item: bool = True,
    intervals: bool = False,
    engine: str = defaults.ENGINE,
    timeout: float = defaults.TIMEOUT,
    **sources: Unpack[PairingOptions],
) -> ScoreResult:
    """Score one system, as `storyctl score` does.

    `options` holds each metric's settings, as in `{"cider": {"frequencies": path}}`.
    """
    choice = MetricChoice(metrics, options)
    pairing = pair(
        [open_predictions(predictions, split=sources.get("split"))],
        needs_references=choice.needs_references,
        **sources,
    )
    scorer = Scorer(pairing, choice, engine=engine, timeout=timeout)
    scored = scorer.run(pairing.systems[0])
    bounds = intervals_of(scored.measurements) if intervals else {}
    return ScoreResult(
        protocol=pairing.references.protocol.name,
        items=scored.items,
        albums=pairing.albums,
        signature=scorer.signature(scored),
        scores=scored.scores(),
        intervals={name: bounds.get(name) for name in scored.scores()},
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
    for sample, stories in pairing.samples.items():
        origins = {f"{name}/{sample}": name for name in stories}
        renamed = {new: stories[old] for new, old in origins.items()}
        items |= scorer.run(renamed, pairing.references.renamed(origins)).per_item()
    if pairing.samples:
        note("The totals are of each item's first sample. The others are scored item by item.")
        return {name: items[name] for name in sorted(items, key=natural_key)}
    return items
