"""A model as the judge of stories: ratings of each, or preferences between two in both orders."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict, Field

from storyctl.api import (
    Corpus,
    Floats,
    Metric,
    Options,
    Photo,
    Question,
    Respondent,
    Story,
    StoryctlError,
    UndefinedScoreError,
    name_some,
    tally,
)
from storyctl.errors import counted
from storyctl.generation.generator import AnswerFormat
from storyctl.scoring.matching import OtherSystem
from storyctl.text.markup import without_markup
from storyctl.workspace import resolve
from storyctl_plugins.metrics import rubric, verdicts
from storyctl_plugins.metrics.story_measure import references_alike

_HUMANS = "references"
_OWN = {"photos", "against", "answer_tokens"}
_FOR_STORIES = ("prompt", "next_prompt", "tone", "mode", "examples")


class JudgeOptions(Options):
    """The judge's options. Any that is not listed, such as `dtype`, goes to its generator."""

    model_config = ConfigDict(extra="allow")

    generator: str | None = None
    """A generator plugin that answers questions. The default depends on `endpoint`."""
    model: str | None = None
    """A local or served chat model. The default is that of the `transformers` generator."""
    endpoint: str | None = None
    """The address of the server that has the model."""
    photos: bool = False
    """Shows each story's photos, and also asks about faithfulness to them."""
    against: str | None = Field(None, min_length=1)
    """Asks for preferences over the stories in this file, or over the `references`."""
    answer_tokens: int = Field(32, ge=1, le=32768)
    """The longest answer. A local model that reasons first needs far more."""
    accept_refusals: bool = False
    """Leaves out the stories on which the model itself gives no verdict."""


class Judge(Metric):
    """A metric of what a chat model thinks of the stories. Its scores are model-rated.

    `judge` is the mean rating from 1 to 5 for coherence, detail and natural writing. With
    `against`, it is the percentage of preferences that the stories won, with a tie as a half. Pairs
    are asked in both orders, since models favour a position, and `judge-flips` is the percentage
    whose verdict changed with the order.

    An empty story gets 1 or loses its pair, and equal stories tie. A missing verdict is an error,
    unless refusals are accepted: `judge-unparsed` then counts them. Answers are greedy, and are
    cached by model, options, question and photos. The rubric is fixed, in
    `plugins/metrics/rubric.py`, and the signature holds its version.

    A story is shown as one quoted line with its brackets made round, so it cannot imitate a chat
    template. Its words can still sway a model, and VIST's placeholders can give a human story away.
    """

    Options = JudgeOptions
    options: JudgeOptions
    scale = 1.0
    higher_is_better: ClassVar = {"judge": True}
    whole_stories = True

    def __init__(self, options: JudgeOptions | None = None) -> None:
        super().__init__(options)
        self._settings = self.options.model_dump(exclude=_OWN, exclude_none=True)
        if idle := [key for key in _FOR_STORIES if key in self._settings]:
            raise StoryctlError(
                f"The judge takes no {idle[0]}: its rubric is fixed, so that scores compare.",
                hint=f"Leave out metric.judge.{idle[0]}.",
            )
        against = self.options.against
        self.reads = ("references", "photos") if self.options.photos else ("references",)
        self.needs_references = against == _HUMANS
        self._other = OtherSystem(resolve(against)) if against and against != _HUMANS else None
        self._respondent = Respondent(self._settings, section="metric.judge")

    def statistics(self, corpus: Corpus) -> Floats:
        """Each item's verdict, whether it has one, its unparsed answers, and whether it flipped."""
        found = self._preferences(corpus) if self.options.against else self._ratings(corpus)
        # One order alone would carry the model's liking for the first or the second place.
        unparsed = np.isnan(found).sum(axis=1)
        found[unparsed > 0] = 0
        flipped = found[:, 0] != found[:, -1]
        return np.column_stack([found.mean(axis=1), unparsed == 0, unparsed, flipped])

    def aggregate(self, totals: Floats, count: Floats) -> dict[str, Floats]:
        total, judged, unparsed, flipped = np.moveaxis(totals, -1, 0)
        scores = {"judge": total / judged, "judge-unparsed": unparsed}
        return scores | {"judge-flips": 100 * flipped / judged} if self.options.against else scores

    def signature(self, corpus: Corpus) -> dict[str, object]:
        options, record = self.options, self._respondent.record
        # A record leaves out what changes no text, such as a time-out.
        deciding = record.get("options", {})
        model, revision = deciding.get("model") or record["generator"], deciding.get("revision")
        parts: dict[str, object] = {
            "model-rated-by": f"{model}@{revision[:8]}" if revision else model,
            "generator": record["generator"],
            "rubric": rubric.VERSION,
            "photos": "yes" if options.photos else "no",
            "answer_tokens": options.answer_tokens,
        }
        if options.accept_refusals:
            parts["accept_refusals"] = "yes"
        if "temperature" in record.get("refused_fields", ()):
            parts["greedy"] = "no"
        if self._other:
            texts = json.dumps(sorted(rubric.plain(rival.text) for rival in self._rivals(corpus)))
            parts["against"] = hashlib.sha256(texts.encode()).hexdigest()[:8]
        elif options.against:
            parts["against"] = options.against
        changed = (deciding.keys() & (options.model_extra or {})) - {"revision"}
        return parts | {key: deciding[key] for key in sorted(changed)}

    def _ratings(self, corpus: Corpus) -> Floats:
        """Each story's rating [item, 1]. An empty one gets the lowest, without a question."""
        stories = _texts([item.prediction.story for item in corpus.items])
        asked = {
            row: [rubric.rating_question(story, has_photos=self.options.photos)]
            for row, story in enumerate(stories)
            if story
        }
        lowest = np.ones((len(stories), 1))
        return self._answered(lowest, asked, corpus, rubric.RATING, verdicts.rating_in)

    def _preferences(self, corpus: Corpus) -> Floats:
        """The percentage that each story won [item, order]. Equal or empty ones need no model."""
        ours = _texts([item.prediction.story for item in corpus.items])
        rivals = self._rivals(corpus)
        if self._other:
            marked = sum(without_markup(r.sentences) != tuple(r.sentences) for r in rivals)
            happened = f"of {self.options.against} went to the judge with markup"
            tally("markup", marked, "story", happened)
        pairs = list(zip(ours, _texts(rivals), strict=True))
        asked = {
            row: [
                rubric.pair_question(*pair[::way], has_photos=self.options.photos)
                for way in (1, -1)
            ]
            for row, pair in enumerate(pairs)
            if all(pair) and pair[0] != pair[1]
        }
        leads = np.array([bool(one) - bool(other) for one, other in pairs])
        unasked = (1 + np.outer(leads, [1, -1])) / 2
        firsts = self._answered(unasked, asked, corpus, rubric.PREFERENCE, verdicts.preference_in)
        return 100 * np.column_stack([firsts[:, 0], 1 - firsts[:, 1]])

    def _rivals(self, corpus: Corpus) -> list[Story]:
        """The story that each item's is set against."""
        if self._other:
            rivals = self._other.beside(corpus)
        else:
            rivals = [references_alike(item)[0].story for item in corpus.items]
        unlike = [
            item.id
            for item, rival in zip(corpus.items, rivals, strict=True)
            if rival.photo_ids != item.prediction.story.photo_ids
        ]
        if unlike and self.options.photos:
            raise StoryctlError(
                f"The judge cannot show one set of photos for {counted(len(unlike), 'pair')}, "
                f"whose stories are not known to tell the same ones: {name_some(unlike)}.",
                hint='Give both sides a "story_id" or "photos", or leave out metric.judge.photos.',
            )
        return rivals

    def _photos(self, corpus: Corpus) -> list[tuple[Photo, ...]]:
        if not self.options.photos:
            return [()] * len(corpus.items)
        corpus.require_photos()
        return [tuple(map(corpus.located, item.prediction.story.photos)) for item in corpus.items]

    def _answered(
        self,
        found: Floats,
        asked: dict[int, list[str]],
        corpus: Corpus,
        properties: Mapping[str, Any],
        parse: Callable[[str], float | None],
    ) -> Floats:
        """`found`, with the verdicts on the questions `asked` for its rows. NaN is unparsed."""
        photos = self._photos(corpus)
        questions = [Question(text, photos[row]) for row, texts in asked.items() for text in texts]
        answers = self._respondent.answers(
            questions,
            max_tokens=self.options.answer_tokens,
            answer_format=AnswerFormat(properties, lambda text: parse(text) is not None),
        )
        parsed = np.array([parse(answer or "") for answer in answers], dtype=np.float64)
        if answers and np.isnan(parsed).all():
            raise UndefinedScoreError(
                f"None of the judge's {counted(len(answers), 'answer')} gave a verdict.",
                hint="Name a stronger model.",
            )
        happened = "of the judge's gave no verdict, so those items are left out of its score"
        tally("unparsed", int(np.isnan(parsed).sum()), "answer", happened)
        found[list(asked)] = parsed.reshape(len(asked), found.shape[1])
        return found


def _texts(stories: Sequence[Story]) -> list[str]:
    texts, most = [rubric.plain(story.text) for story in stories], rubric.MOST_CHARACTERS
    happened = f"ran past the {most:,} characters that the judge reads, and got cut"
    tally("cut", sum(len(text) > most for text in texts), "story", happened)
    return texts
