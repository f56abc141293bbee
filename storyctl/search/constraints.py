"""Which tokens may come next. Every way of searching obeys the same rules."""

from collections.abc import Sequence
from functools import cache
from itertools import chain

import torch
from torch import Tensor

from storyctl.contracts.tokenizer import Tokenizer
from storyctl.search.hypothesis import Hypothesis
from storyctl.search.settings import SearchOptions
from storyctl.text.stop_words import STOP_WORDS

# Counted over a long album, the penalty would drive out `the` and `we`, and grammar with them.
_REMEMBERED_SENTENCES = 5


class Constraints:
    """The bans and penalties of one search, applied to each step's log-probabilities."""

    def __init__(self, tokenizer: Tokenizer, options: SearchOptions) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._never = torch.tensor(sorted(tokenizer.banned - {tokenizer.end}), dtype=torch.long)
        self._words = tokenizer.size - len(self._never) - 1
        self._penalty = cache(self._penalty_for)

    def apply(self, log_probs: Tensor, hypotheses: Sequence[Hypothesis]) -> None:
        """Set what is forbidden to -inf in `log_probs` [N, V]. Some token always remains."""
        end, least = self._tokenizer.end, self._options.min_length
        rows: list[int] = []
        tokens: list[int] = []
        ending = []
        for row, hypothesis in enumerate(hypotheses):
            banned = repeating_tokens(hypothesis, self._options.block_ngrams)
            if self._options.distinct_sentences:
                banned.update(
                    s[-1] for s in hypothesis.sentences if s and s[:-1] == hypothesis.current
                )
            if self._options.block_doubles:
                banned.update(hypothesis.current[-1:])
            if self._options.whole_sentences and len(hypothesis.current) + 1 < least:
                # A mark here could not end the sentence, so a second one would begin.
                banned |= self._tokenizer.closers
            if self.must_end(hypothesis.current) or len(banned) >= self._words:
                ending.append(row)
                continue
            if not self._may_end(hypothesis.current):
                banned.add(end)
            rows += [row] * len(banned)
            tokens += banned
        if self._options.reuse_penalty:
            for row, hypothesis in enumerate(hypotheses):
                used = set(chain.from_iterable(hypothesis.sentences)) - self._tokenizer.closers
                log_probs[row, list(used)] -= self._options.reuse_penalty
        if self._options.frequency_penalty:
            self._penalise_repeats(log_probs, hypotheses)
        log_probs[:, self._never] = -torch.inf
        log_probs[rows, tokens] = -torch.inf
        if ending:
            # A decoder may give the end token no chance at all, and it must end even so.
            kept = log_probs[ending, end].clamp(min=-1e4)
            log_probs[ending] = -torch.inf
            log_probs[ending, end] = kept

    def _penalise_repeats(self, log_probs: Tensor, hypotheses: Sequence[Hypothesis]) -> None:
        uses = [
            (row, token)
            for row, hypothesis in enumerate(hypotheses)
            for token in chain(*hypothesis.sentences[-_REMEMBERED_SENTENCES:], hypothesis.current)
        ]
        if uses:
            places = torch.tensor(uses, device=log_probs.device).unbind(dim=1)
            penalties = log_probs.new_tensor([-self._penalty(token) for _, token in uses])
            log_probs.index_put_(places, penalties, accumulate=True)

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
