"""A story as far as it has been written, and which tokens may come next in every kind of search."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from storyctl.models.device import upload
from storyctl.models.vocabulary import Tokenizer
from storyctl.search.settings import SearchOptions
from storyctl.text.sentences import STOP_WORDS

# Counted over a long album, the penalty would drive out `the` and `we`, and grammar with them.
_REMEMBERED_SENTENCES = 5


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


class Constraints:
    """The bans and penalties of one search, applied to each step's log-probabilities."""

    def __init__(self, tokenizer: Tokenizer, options: SearchOptions) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._never = torch.tensor(sorted(tokenizer.banned - {tokenizer.end}), dtype=torch.long)
        self._words = tokenizer.size - len(self._never) - 1
        self._penalty = cache(self._penalty_for)

    def apply(self, log_probs: Tensor, hypotheses: Sequence[Hypothesis]) -> None:
        """Set what is forbidden to -inf in `log_probs` [N, V]. Some token always remains."""
        size, device = log_probs.shape[1], log_probs.device
        places: list[int] = []
        changes: list[float] = []
        ending = []
        for row, hypothesis in enumerate(hypotheses):
            tokens, penalties = self._penalties(hypothesis)
            banned = self._banned(hypothesis)
            if banned is None:
                ending.append(row)
            elif banned:
                tokens += banned
                penalties += [-torch.inf] * len(banned)
            places += [row * size + token for token in tokens]
            changes += penalties
        if places:
            # All rows' changes travel together, since each transfer costs a GPU more than the sum.
            amounts = upload(changes, device, log_probs.dtype)
            log_probs.view(-1).index_add_(0, upload(places, device), amounts)
        if self._never.device != device:
            self._never = upload(self._never, device)
        log_probs.index_fill_(1, self._never, -torch.inf)
        if ending:
            rows, ends = upload(ending, device), log_probs[:, self._tokenizer.end]
            # A decoder may give the end token no chance at all, and it must end even so.
            kept = ends.index_select(0, rows).clamp_(min=-1e4)
            log_probs.index_fill_(0, rows, -torch.inf)
            ends.index_copy_(0, rows, kept)

    def _banned(self, hypothesis: Hypothesis) -> set[int] | None:
        """The tokens that may not come next, or None if only the end may."""
        options, current = self._options, hypothesis.current
        if self.must_end(current):
            return None
        banned = repeating_tokens(hypothesis, options.block_ngrams)
        if options.distinct_sentences:
            banned.update(s[-1] for s in hypothesis.sentences if s and s[:-1] == current)
        if options.block_doubles:
            banned.update(current[-1:])
        if options.whole_sentences and len(current) + 1 < options.min_length:
            # A mark here could not end the sentence, so a second one would begin.
            banned |= self._tokenizer.closers
        if len(banned) >= self._words:
            return None
        return banned if self._may_end(current) else banned | {self._tokenizer.end}

    def _penalties(self, hypothesis: Hypothesis) -> tuple[list[int], list[float]]:
        """Tokens, which may recur, and what to add to the log-probability of each."""
        tokens: list[int] = []
        if self._options.reuse_penalty:
            tokens += set(chain.from_iterable(hypothesis.sentences)) - self._tokenizer.closers
        changes = [-self._options.reuse_penalty] * len(tokens)
        if self._options.frequency_penalty:
            uses = [*chain(*hypothesis.sentences[-_REMEMBERED_SENTENCES:], hypothesis.current)]
            tokens += uses
            changes += [-self._penalty(token) for token in uses]
        return tokens, changes

    def _penalty_for(self, token: int) -> float:
        if token in self._tokenizer.closers:
            return 0.0
        word = self._tokenizer.decode([token]).strip().lower()
        is_minor = word in STOP_WORDS or not word.isalnum()
        share = self._options.function_word_share if is_minor else 1
        return share * self._options.frequency_penalty

    def _may_end(self, sentence: tuple[int, ...]) -> bool:
        if self._options.whole_sentences and not (sentence and self._tokenizer.closes(sentence)):
            return False
        return len(sentence) >= self._options.min_length

    def must_end(self, sentence: tuple[int, ...]) -> bool:
        if len(sentence) >= self._options.max_length:
            return True
        is_long = len(sentence) > max(self._options.soft_length, self._options.min_length - 1)
        return is_long and self._tokenizer.closes(sentence)


def repeating_tokens(hypothesis: Hypothesis, order: int) -> set[int]:
    """The tokens that would repeat an n-gram of the story, across sentence ends too.

    A sentence's start counts as a token, so blocking bigrams makes every sentence open anew.
    """
    if not order:
        return set()
    current, context = hypothesis.current, order - 1
    story = (*chain.from_iterable(hypothesis.sentences), *current)
    if not context:
        return set(story)
    prefix = story[-context:]
    banned = {
        story[index]
        for index in range(context, len(story))
        if story[index - 1] == prefix[-1] and story[index - context : index] == prefix
    }
    if len(current) == context - 1:
        openings = (sentence[:context] for sentence in hypothesis.sentences)
        banned.update(start[-1] for start in openings if start and start[:-1] == current)
    return banned
