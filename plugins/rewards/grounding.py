"""Grounding: the cosine of a sentence and its photo under a CLIP-like model."""

from collections.abc import Iterator, Sequence

from storyctl.api import Example, Reward, RewardContext, RewardOptions, tally, tidy
from storyctl.rewards import photos_by_sentence
from storyctl_plugins.rewards.dual_encoder import SIGLIP, DualEncoder, Vectors, unseen


class GroundingOptions(RewardOptions):
    """The grounding reward's options."""

    model: str = SIGLIP
    """A CLIP-like hub model or folder."""


class Grounding(Reward):
    """A reward of how well each sentence matches its photo under a CLIP-like model.

    A sentence whose own photo is unknown or bad takes the best of its story's photos.
    """

    Options = GroundingOptions
    options: GroundingOptions
    needs_references = False
    needs_photos = True
    reads_prose = True
    _is_loaded = False
    reads = ("photos",)

    def check(self, context: RewardContext) -> None:
        if not self._is_loaded:
            self._model, self._is_loaded = DualEncoder(self.options.model), True

    def prepare(self, context: RewardContext) -> None:
        self.check(context)
        # A value's last bits depend on its batch, so remembering would spoil an exact resume.
        self._remembered: dict[str, Vectors] | None = None if context.folder else {}

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        targets = list(self._targets(examples, stories))
        sentences = [tidy(sentence) for story in stories for sentence in story]
        self._model.tally_cut(sentences, "grounding")
        known = {} if self._remembered is None else self._remembered
        if new := [text for text in dict.fromkeys(sentences) if text and text not in known]:
            known.update(zip(new, self._model.texts(new), strict=True))
        return [
            max(float(known[text] @ photo) for photo in photos) if text else 0.0
            for text, photos in zip(sentences, targets, strict=True)
        ]

    def signature(self) -> dict[str, object]:
        return {"model": self._model.identity}

    def _targets(
        self, examples: Sequence[Example], stories: Sequence[Sequence[str]]
    ) -> Iterator[list[Vectors]]:
        vectors = self._model.photos(photo for example in examples for photo in example.shown)
        unmatched = 0
        for example, story in zip(examples, stories, strict=True):
            if not (every := [vectors[photo] for photo in example.shown if photo in vectors]):
                raise unseen(example.shown)
            for photo in photos_by_sentence(example.shown, len(story)):
                unmatched += photo not in vectors
                yield [vectors[photo]] if photo and photo in vectors else every
        happened = "had no usable photo of their own, so grounding took the story's best"
        tally("unmatched", unmatched, "sentence", happened)
