"""Choosing among sampled stories by a mix of rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from storyctl.errors import StoryctlError
from storyctl.generation.generator import Generation, Generator, Request
from storyctl.generation.requests import answers_from
from storyctl.models.learned_reward import LearnedReward
from storyctl.records import Floats, Story
from storyctl.reporting import warn
from storyctl.rewards import Examples, RewardContext, choose_rewards, shortened, standardised_sum
from storyctl.search.settings import SearchOptions


class Reranker:
    """The judge among a story's candidates, which standardises each reward before weighing it."""

    def __init__(
        self, options: SearchOptions, settings: Mapping[str, Any], inputs: Sequence[Story]
    ) -> None:
        self._terms = choose_rewards(options.rerank, settings)
        self._search = options
        self._by_sentence = options.rerank_by == "sentence"
        humans = [story for story in inputs if story.sentences]
        self._peeking = [term.name for term in self._terms if term.reward.needs_references]
        # A reward that can do with or without references gets none, unless that is recorded.
        self._examples = Examples(humans if self._peeking else ())
        is_learned = any(isinstance(term.reward, LearnedReward) for term in self._terms)
        if is_learned or (self._peeking and not humans):
            raise StoryctlError(
                f"Cannot rerank by {', '.join(self._peeking)} without human stories or training.",
                hint="Use faithfulness from descriptions, grounding, coherence or expressiveness.",
            )
        if self._peeking:
            warn(f"Reranking by {', '.join(self._peeking)} reads the references: it is an oracle.")
        for term in self._terms:
            term.check(RewardContext(stories=humans))
            term.prepare(RewardContext(stories=humans))

    def record(self) -> dict[str, Any]:
        rewards = {
            term.name: {"weight": term.weight}
            | {k: str(v) for k, v in term.reward.signature().items()}
            for term in self._terms
        }
        return {"rewards": rewards, "used_references": bool(self._peeking)}

    def record_of(
        self, prompts: Mapping[Request, Story], answers: Mapping[Request, Generation]
    ) -> dict[str, Any]:
        """The `record`, with each story's mean of each reward, times 100."""
        texts = list(map(_rewardable, answers, answers.values()))
        values = self._values([prompts[request] for request in answers], texts, last_only=False)
        scores = {
            request.id: {name: 100 * float(found[row]) for name, found in values.items()}
            for row, request in enumerate(answers)
        }
        return self.record() | {"scores": scores}

    def best_of(
        self, generator: Generator, prompts: Mapping[Request, Story], batch: Sequence[Request]
    ) -> Sequence[Generation]:
        """The best of several samples for each request. `prompts` are the stories behind them."""
        search, draws = self._search, self._search.draws
        samples = [replace(r, id=name) for r in batch for name in search.sample_names(r.id)]

        def winners(places: Sequence[int], texts: Sequence[tuple[str, ...]]) -> list[int]:
            return self._winners([prompts[batch[place // draws]] for place in places], texts)

        if self._by_sentence:
            return answers_from(generator, samples, search, winners)[::draws]
        found = answers_from(generator, samples, search)
        chosen = winners(range(len(found)), list(map(_rewardable, samples, found)))
        return [
            _best_of_group(found[chosen[start]], found[start : start + draws])
            for start in range(0, len(found), draws)
        ]

    def _winners(self, prompts: Sequence[Story], texts: Sequence[Sequence[str]]) -> list[int]:
        """For each candidate, the place of the best of those that answer the same prompt."""
        groups = np.unique([prompt.id for prompt in prompts], return_inverse=True)[1]
        values = self._values(prompts, texts, last_only=self._by_sentence)
        merits = standardised_sum(self._terms, values, groups)
        best: dict[int, int] = {}
        for place in np.argsort(-merits, kind="stable").tolist():
            best.setdefault(groups[place], place)
        return [best[group] for group in groups]

    def _values(
        self, prompts: Sequence[Story], texts: Sequence[Sequence[str]], *, last_only: bool
    ) -> dict[str, Floats]:
        counts = np.array([len(text) for text in texts])
        examples = list(map(shortened, map(self._examples.for_photos, prompts), map(len, texts)))
        values = {term.name: term.values(examples, texts) for term in self._terms}
        if last_only:
            return {name: found[counts.cumsum() - 1] for name, found in values.items()}
        starts = counts.cumsum() - counts
        return {name: np.add.reduceat(found, starts) / counts for name, found in values.items()}


def _rewardable(request: Request, answer: Generation) -> tuple[str, ...]:
    """Rewards need a sentence for each photo, whatever the generator gave."""
    if answer.aligned and not answer.fault:
        return answer.sentences
    texts, last = [*answer.sentences, *[""] * request.sentences], request.sentences - 1
    return (*texts[:last], " ".join(texts[last:]).strip())


def _best_of_group(best: Generation, group: Sequence[Generation]) -> Generation:
    """The winner carries the cost of all the samples. One that the model refused never wins.

    If the server failed on one, the choice was not among them all, and so that fault stands.
    """
    candidates = [
        *(a for a in group if a.is_transient),
        *(a for a in (best, *group) if not a.fault),
    ]
    sound = next(iter(candidates), best)
    read, written = map(sum, zip(*(answer.usage for answer in group), strict=True))
    return replace(sound, usage=(read, written))
