"""The token search, which writes a batch of stories. Greedy and sampled search are beams of one.

The beam runs across the whole story (Hu et al. 2020): each sentence starts from every
hypothesis that ended the one before, and a hypothesis that ends narrows the beam by one. The rules
for which tokens may come next are the same in every kind of search.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import cache
from itertools import chain
from math import inf
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from storyctl.errors import StoryctlError
from storyctl.models.batch import Batch
from storyctl.models.decoder import Decoder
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


# A candidate is (-total, parent row, token), so that sorting puts the best first.
_Candidate = tuple[float, int, int]

_BLOCK = 64
_LIKELY_NUCLEUS = 256


@torch.no_grad()
def generate(
    decoder: Decoder[Any],
    batch: Batch,
    options: SearchOptions,
    names: Sequence[str] | None = None,
    *,
    may_stop: Container[int] = (),
    review: Callable[[list[Hypothesis]], list[int]] | None = None,
) -> list[Hypothesis]:
    """The best story for each row of `batch`. The stop head may end the rows `may_stop` early.

    A story's random draws depend on the seed and on its name alone, never on its batch mates.
    After each sentence, `review` names for each hypothesis the one, about the same photos, that
    takes its place.
    """
    names = names or [str(row) for row in range(len(batch))]
    writer = _SentenceWriter(decoder, options, names, batch.mask.device)
    counts = batch.mask.sum(dim=1).tolist()
    hypotheses = [Hypothesis(story) for story in range(len(batch))]
    best: dict[int, Hypothesis] = {}
    state, rows = decoder.start(batch), list(range(len(batch)))
    while rows:
        state = decoder.next_sentence(writer.select(state, rows))
        hypotheses, state = writer.write([hypotheses[row] for row in rows], state)
        if review:
            donors = review(hypotheses)
            pairs = zip(hypotheses, donors, strict=True)
            hypotheses = [hypotheses[donor]._replace(story=own.story) for own, donor in pairs]
            state = writer.select(state, donors)
        stops = decoder.stops(state).tolist() if may_stop else []
        rows = []
        for row, found in enumerate(hypotheses):
            story = found.story
            if len(found.sentences) < counts[story] and not (story in may_stop and stops[row]):
                rows.append(row)
            elif story not in best or found.total > best[story].total:
                best[story] = found
    return [best[story] for story in range(len(batch))]


class _SentenceWriter:
    def __init__(
        self,
        decoder: Decoder[Any],
        options: SearchOptions,
        names: Sequence[str],
        device: torch.device,
    ) -> None:
        self._decoder, self._options, self._device = decoder, options, device
        self._constraints = Constraints(decoder.tokenizer, options)
        seeds = (f"{options.seed}/{name}".encode(errors="replace") for name in names)
        self._randoms = [Random(hashlib.sha256(seed).digest()) for seed in seeds]

    def write(self, live: list[Hypothesis], state: Any) -> tuple[list[Hypothesis], Any]:
        """Take the hypotheses through one sentence. Return those that end it, with their state."""
        tokenizer, options = self._decoder.tokenizer, self._options
        room = {hypothesis.story: options.width for hypothesis in live}
        ended: list[Hypothesis] = []
        ended_states = []
        tokens = [tokenizer.start] * len(live)
        while True:
            logits, state = self._decoder.step(state, self._tensor(tokens))
            parents, live, tokens = live, [], []
            live_rows, ended_rows = [], []
            for story, candidates in self._candidates(logits, parents).items():
                for cost, row, token in sorted(candidates)[: room[story]]:
                    if token == tokenizer.end:
                        room[story] -= 1
                        ended.append(parents[row].ended(-cost, options.length_penalty))
                        ended_rows.append(row)
                    else:
                        live.append(parents[row].extended(token, -cost))
                        live_rows.append(row)
                        tokens.append(token)
            if ended_rows:
                ended_states.append(self.select(state, ended_rows))
            if not live:
                return ended, self._decoder.join(ended_states)
            if live_rows != list(range(len(parents))):
                state = self.select(state, live_rows)

    def select(self, state: Any, rows: list[int]) -> Any:
        return self._decoder.select(state, self._tensor(rows))

    def _candidates(self, logits: Tensor, live: list[Hypothesis]) -> dict[int, list[_Candidate]]:
        log_probs = logits.float().log_softmax(dim=1)
        self._constraints.apply(log_probs, live)
        if self._options.method == "sample":
            uniforms = [self._randoms[hypothesis.story].random() for hypothesis in live]
            tokens = drawn_tokens(log_probs, uniforms, self._options)
        else:
            tokens = best_tokens(log_probs, self._options.width)
        # This one transfer is the only wait for a GPU in a step. float32 holds any token exactly.
        found = torch.stack([tokens.float(), log_probs.gather(1, tokens)], dim=1).tolist()
        by_story: dict[int, list[_Candidate]] = defaultdict(list)
        for row, (hypothesis, (proposed, values)) in enumerate(zip(live, found, strict=True)):
            by_story[hypothesis.story] += [
                (-hypothesis.total - value, row, int(token))
                for token, value in zip(proposed, values, strict=True)
                if value > -inf
            ]
        if not all(by_story.values()):
            raise StoryctlError(
                "The decoder gave no allowed token a probability.",
                hint="Its weights may have diverged: train again with a lower mle.rate.",
            )
        return by_story

    def _tensor(self, numbers: list[int]) -> Tensor:
        return upload(numbers, self._device)


def best_tokens(log_probs: Tensor, count: int) -> Tensor:
    """The `count` likeliest tokens of each row [N, V], best first."""
    size = log_probs.shape[1]
    if size < 4 * _BLOCK * count or not log_probs.is_cpu:
        return log_probs.topk(min(count, size), dim=1).indices
    # On a CPU, topk is several times slower than max, and the best tokens lie in the best blocks.
    whole = size - size % _BLOCK
    maxima = log_probs[:, :whole].unflatten(1, (-1, _BLOCK)).amax(dim=2)
    blocks = maxima.topk(count, dim=1).indices
    inside = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    tokens = torch.cat([inside, torch.arange(whole, size).expand(len(inside), -1)], dim=1)
    return tokens.gather(1, log_probs.gather(1, tokens).topk(count, dim=1).indices)


def drawn_tokens(log_probs: Tensor, uniforms: Sequence[float], options: SearchOptions) -> Tensor:
    """One token a row [N, 1]: temperature, then top-k, then the nucleus, then the row's draw."""
    if options.temperature != 1:
        shifted = log_probs - log_probs.amax(dim=1, keepdim=True)
        log_probs = shifted.div_(max(options.temperature, 1e-30))
    weights = log_probs.softmax(dim=1)
    tokens = None
    if options.top_k:
        tokens = best_tokens(weights, options.top_k)
        weights = weights.gather(1, tokens)
    if options.top_p < 1:
        weights, ranked = _nucleus(weights, options.top_p)
        tokens = ranked if tokens is None else tokens.gather(1, ranked)
    # MPS has no float64.
    bounds = weights.cumsum(dim=1, dtype=torch.float32 if weights.is_mps else torch.float64)
    points = upload(uniforms, bounds.device, bounds.dtype)[:, None]
    chosen = torch.searchsorted(bounds, points * bounds[:, -1:], right=True)
    chosen.clamp_(max=bounds.shape[1] - 1)
    return chosen if tokens is None else tokens.gather(1, chosen)


def _nucleus(weights: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The weights in falling order, zero beyond the first that reach `share`, and their places."""
    needed = share * weights.sum(dim=1, keepdim=True)
    ordered, places = weights.topk(min(_LIKELY_NUCLEUS, weights.shape[1]), dim=1)
    # A GPU sorts the whole row in less time than it takes to ask whether it must.
    if not weights.is_cpu or (ordered.sum(dim=1, keepdim=True) < needed).any():
        ordered, places = weights.sort(dim=1, descending=True)
    return ordered * (ordered.cumsum(dim=1) - ordered < needed), places
