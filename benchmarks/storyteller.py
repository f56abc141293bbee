"""The manager-worker's MLE step, RL step and beam search, at the sizes of Hu et al. 2020.

    PYTHONPATH=examples/plugin python benchmarks/storyteller.py [STORIES.jsonl]

The file gives real sentences, five a story. Without it the words are random, as the features
always are.
"""

import argparse
import os
from collections import Counter
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

# As the command line sets it, and for both sides alike. torch reads it once.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import torch
from generated_data import random_stories
from plain_twin import in_plain_layout, plain_twin
from product_times import DEVICE, best_times, print_against_products
from torch import Tensor

from storyctl.api import (
    Batch,
    DecoderContext,
    Features,
    ObjectiveContext,
    Photo,
    RewardContext,
    Story,
    StreamShape,
)
from storyctl.data.published import parse_story_lines
from storyctl.files.text import read_json_lines
from storyctl.models.vocabulary import Vocabulary
from storyctl.rewards import Examples, choose_rewards
from storyctl.search.beam import generate
from storyctl.search.settings import SearchOptions
from storyctl.text.vist import vist_tokens
from storyctl.training.loop import OptimizerStep, make_accelerator
from storyctl_plugins.decoders.manager_worker import ManagerWorker, ManagerWorkerOptions
from storyctl_plugins.objectives.mle import MaximumLikelihood, MleOptions
from storyctl_plugins.objectives.reinforce import Reinforce, ReinforceOptions

STORIES, SENTENCES, FEATURES, WORDS, EMBEDDING, HIDDEN = 64, 5, 2048, 12_977, 300, 512

# Multiply-adds of one row of each product that no implementation can avoid.
_FOR_A_STORY = FEATURES * 5 * HIDDEN
_FOR_A_PHOTO = FEATURES * 9 * HIDDEN
_FOR_A_GOAL = 2 * HIDDEN * 4 * HIDDEN + HIDDEN * 5 * HIDDEN
_FOR_A_TOKEN = (EMBEDDING + HIDDEN) * 4 * HIDDEN + HIDDEN * WORDS
_FOR_THE_FEATURES = STORIES * (_FOR_A_STORY + SENTENCES * _FOR_A_PHOTO)


class CountingDecoder(ManagerWorker):
    """Counts the rows that a search asks for."""

    goals = tokens = 0

    def next_sentence(self, state: Any) -> Any:
        self.goals += len(state.rows.story)
        return super().next_sentence(state)

    def step(self, state: Any, tokens: Tensor) -> tuple[Tensor, Any]:
        self.tokens += len(tokens)
        return super().step(state, tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    stories, vocabulary = _read(arguments.stories)
    values = np.random.default_rng(0).exponential(0.4, (STORIES * SENTENCES, 1, FEATURES))
    batch = Batch.of(stories, {"visual": Features(values)}, DEVICE)
    torch.manual_seed(0)
    context = DecoderContext(tokenizer=vocabulary, streams={"visual": StreamShape(1, FEATURES)})
    decoder = CountingDecoder(ManagerWorkerOptions(), context).to(DEVICE)
    print(f"{DEVICE.type}, {torch.get_num_threads()} threads, float32")
    _training(decoder, batch, stories, arguments.repeats)
    _search(decoder, batch, stories, arguments.repeats)
    _rl(decoder, batch, stories, arguments.repeats)


def _training(decoder: ManagerWorker, batch: Batch, stories: list[Story], repeats: int) -> None:
    tokenizer, options = decoder.tokenizer, MleOptions()
    sentences = [[[*tokenizer.encode(s), tokenizer.end] for s in t.sentences] for t in stories]
    plain = plain_twin(decoder).eval()
    objective = MaximumLikelihood(options, ObjectiveContext(decoder=decoder, stories=stories))

    def plain_loss() -> Tensor:
        return -plain.log_probs(batch, sentences).sum() / (STORIES * SENTENCES)

    ours = objective.eval()(batch, stories).loss
    theirs = plain_loss()
    (ours + theirs).backward()
    gradients = in_plain_layout({n: _gradient(w) for n, w in decoder.named_parameters()})
    gap = max(
        float((mine - _gradient(plain.get_parameter(name))).abs().max() / mine.abs().max())
        for name, mine in gradients.items()
    )
    print(f"loss {ours.item():.5f}, plain {theirs.item():.5f}; gradients within {gap:.0e}")

    stepper = OptimizerStep(make_accelerator("fp32"), objective, options)
    optimizer = torch.optim.Adam(plain.train().parameters(), options.rate, amsgrad=True, fused=True)

    def plain_step() -> None:
        optimizer.zero_grad()
        plain_loss().backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), options.clip)
        optimizer.step()

    tokens = sum(len(sentence) for story in sentences for sentence in story)
    # Features need no gradient, so their products are done twice and the others three times.
    work = 2 * _FOR_THE_FEATURES + 3 * (STORIES * SENTENCES * _FOR_A_GOAL + tokens * _FOR_A_TOKEN)
    jobs = {"ours": lambda: stepper.step([(batch, stories)], options.rate), "plain": plain_step}
    seconds, rate = best_times(jobs, repeats, work)
    print(f"MLE step of {tokens:,} tokens: {seconds['ours']:.3f} s, plain {seconds['plain']:.3f} s")
    print(f"  {seconds['plain'] / seconds['ours']:.2f}x the plain speed")
    print_against_products(seconds["ours"], work, rate)


def _search(decoder: CountingDecoder, batch: Batch, stories: list[Story], repeats: int) -> None:
    options = SearchOptions(beam=5, max_length=_mean_length(decoder, stories), block_ngrams=2)
    generate(decoder.eval(), batch, options)
    work = _FOR_THE_FEATURES + decoder.goals * _FOR_A_GOAL + decoder.tokens * _FOR_A_TOKEN
    seconds, rate = best_times({"ours": lambda: generate(decoder, batch, options)}, repeats, work)
    print(f"Beam 5 with bigram blocking, {STORIES} stories: {seconds['ours']:.3f} s")
    print_against_products(seconds["ours"], work, rate)


def _rl(decoder: CountingDecoder, batch: Batch, every: list[Story], repeats: int) -> None:
    options = ReinforceOptions(max_length=_mean_length(decoder, every))
    stories = every[: options.USUAL_BATCH]
    features = batch.streams["visual"].values[: len(stories) * SENTENCES].cpu().numpy()
    batch = Batch.of(stories, {"visual": Features(features)}, DEVICE)
    terms = choose_rewards(["relevance", "expressiveness"], {"relevance": {"tagger": "textblob"}})
    for term in terms:
        term.prepare(RewardContext(stories=every))
    objective = Reinforce(options, ObjectiveContext(decoder=decoder, stories=every, rewards=terms))
    stepper = OptimizerStep(make_accelerator("fp32"), objective, options)
    decoder.goals = decoder.tokens = 0
    stepper.step([(batch, stories)], options.rate)
    human = sum(len(decoder.tokenizer.encode(s)) + 1 for story in stories for s in story.sentences)
    # A sampled token is drawn and then learnt from. The features are multiplied once for all.
    work = (
        2 * _FOR_THE_FEATURES * len(stories) // STORIES
        + (4 * decoder.goals + 3 * len(stories) * SENTENCES) * _FOR_A_GOAL
        + (4 * decoder.tokens + 3 * human) * _FOR_A_TOKEN
    )
    # Random words would match nothing, so the rewards are timed on real sentences, all unseen,
    # against five references a photo.
    texts = [story.sentences for story in islice(cycle(every), len(stories) * options.group_size)]
    rivals = [replace(s, photos=stories[n % len(stories)].photos) for n, s in enumerate(every * 2)]
    examples = list(map(Examples(rivals[: len(texts)]).of, rivals[: len(texts)]))
    fresh = iter(range(repeats))

    def rewards() -> None:
        mark = next(fresh)
        marked = [[f"{row} {mark} {text}" for text in story] for row, story in enumerate(texts)]
        for term in terms:
            term.values(examples, marked)

    jobs = {"ours": lambda: stepper.step([(batch, stories)], options.rate), "rewards": rewards}
    seconds, rate = best_times(jobs, repeats, work)
    print(f"RL step of {len(stories)} stories, H = {options.group_size}: {seconds['ours']:.3f} s")
    print_against_products(seconds["ours"], work, rate)
    share = seconds["rewards"] / seconds["ours"]
    print(f"  relevance and expressiveness take {share:.1%} of that")


def _mean_length(decoder: ManagerWorker, stories: list[Story]) -> int:
    """An untrained decoder never ends a sentence, so each is stopped at the real mean length."""
    words = sum(len(decoder.tokenizer.encode(s)) for story in stories for s in story.sentences)
    return round(words / len(stories) / SENTENCES)


def _read(path: Path | None) -> tuple[list[Story], Vocabulary]:
    found = parse_story_lines(read_json_lines(path), path) if path else random_stories(STORIES)
    stories = [story for story in found if len(story.sentences) == SENTENCES]
    counts = Counter(word for story in stories for word in vist_tokens(story.text))
    words = [word for word, _ in counts.most_common()] + [f"unused {n}" for n in range(WORDS)]
    chosen = [
        replace(story, photos=tuple(Photo(f"{story.id}/{n}") for n in range(SENTENCES)))
        for story in Random(0).sample(stories, STORIES)
    ]
    return chosen, Vocabulary(words[: WORDS - Vocabulary([]).size], max_words=29)


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


if __name__ == "__main__":
    main()
