"""Runs the chosen metrics on one system after another. One metric's failure loses no other."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from storyctl import __version__, registry
from storyctl.errors import StoryctlError
from storyctl.records import Story
from storyctl.reporting import progress, warn
from storyctl.scoring import defaults
from storyctl.scoring.choices import one_of
from storyctl.scoring.corpus import Corpus
from storyctl.scoring.findings import Finding
from storyctl.scoring.measurement import ChosenMetric, Measurement, measure, number
from storyctl.scoring.metric import UndefinedScoreError
from storyctl.scoring.metric_selection import MetricChoice
from storyctl.scoring.pairing import Pairing
from storyctl.scoring.pycocoevalcap_engine import REFERENCE_METRICS, ReferenceEngine
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.scoring.signature import format_signature
from storyctl.text.markup import CLEANING_VERSION

ENGINES = ("native", "reference")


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
        def corpus_of(whole: bool) -> tuple[Corpus, list[str]]:
            corpus, albums = references.corpus(stories, whole=whole)
            return replace(corpus, _locate=self._pairing.locate), albums

        corpus, albums = corpus_of(by_story)
        engine = ReferenceEngine(corpus, albums, self._timeout) if self.is_reference else None
        scored = Scored(items=len(corpus.items))
        pending = [chosen for chosen in self.metrics if chosen.name not in self.failures]
        with progress("Scoring", len(pending)) as task:
            for chosen in pending:
                task.advance(0, status=chosen.name)
                whole = by_story or chosen.metric.whole_stories
                self._measure(chosen, *corpus_of(whole), engine, scored)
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
        if self._pairing.is_cleaned:
            parts["clean"] = CLEANING_VERSION
        if self._pairing.subset_of is not None:
            parts["subset"] = f"{len(stories)}/{self._pairing.subset_of}"
        if references.protocol.per_photo or any(c.metric.whole_stories for c in self.metrics):
            parts["sentences"] = self._sentence_source()
        if self.is_reference:
            parts["engine"] = "reference"
        return format_signature(parts | baseline.choices | {"storyctl": __version__})

    def _measure(
        self,
        chosen: ChosenMetric,
        corpus: Corpus,
        albums: list[str],
        engine: ReferenceEngine | None,
        scored: Scored,
    ) -> None:
        try:
            with chosen.errors():
                if engine and chosen.name in REFERENCE_METRICS:
                    measurement = engine.measure(chosen)
                else:
                    measurement = measure(chosen, corpus, albums)
                choices = dict(chosen.metric.signature(corpus))
            # A --plugin file has no version, so its content stands for one.
            if code := registry.source_digest(*chosen.plugin):
                choices["code"] = code
        except UndefinedScoreError as error:
            scored.measurements[chosen.name] = None
            if chosen.name not in self.undefined:
                self.undefined[chosen.name] = str(error)
                warn(str(error))
        except StoryctlError as error:
            if os.environ.get("STORYCTL_DEBUG"):
                raise
            self.failures[chosen.name] = str(error)
            if len(self.failures) == len(self.metrics):
                raise
        else:
            scored.measurements[chosen.name] = measurement
            scored.choices |= {f"{chosen.name}.{key}": value for key, value in choices.items()}

    def _sentence_source(self) -> str:
        systems = self._pairing.systems
        listed = {len(s.sentences) > 1 for stories in systems for s in stories.values()}
        return "mixed" if len(listed) > 1 else "listed" if True in listed else "split"
