"""The token search, which writes a batch of stories. Greedy and sampled search are beams of one.

The beam runs across the whole story (Hu et al. 2020): each sentence starts from every
hypothesis that ended the one before, and a hypothesis that ends narrows the beam by one.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from math import inf
from random import Random
from typing import Any

import torch
from torch import Tensor

from storyctl.errors import StoryctlError
from storyctl.models.batch import Batch
from storyctl.models.decoder import Decoder
from storyctl.models.device import upload
from storyctl.search.constraints import Constraints, Hypothesis
from storyctl.search.settings import SearchOptions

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
