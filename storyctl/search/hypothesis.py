"""A story as far as it has been written."""

from typing import NamedTuple


class Hypothesis(NamedTuple):
    """One candidate of the search.

    `story` is its row in the batch. Sentences hold no end token.
    `total` is the mean of the finished sentences' `scores` plus the log-probability of `current`.
    """

    story: int
    sentences: tuple[tuple[int, ...], ...] = ()
    scores: tuple[float, ...] = ()
    current: tuple[int, ...] = ()
    total: float = 0.0

    def extended(self, token: int, total: float) -> "Hypothesis":
        return Hypothesis(self.story, self.sentences, self.scores, (*self.current, token), total)

    def ended(self, total: float, length_penalty: float) -> "Hypothesis":
        scores = (*self.scores, total / (len(self.current) + 1) ** length_penalty)
        sentences = (*self.sentences, self.current)
        return Hypothesis(self.story, sentences, scores, (), sum(scores) / len(scores))
