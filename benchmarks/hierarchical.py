"""The hierarchical decoder's training step, at the sizes of Ilinykh and Dobnik 2020.

    python benchmarks/hierarchical.py para_captions_val.json

The dataset gives real paragraphs; the features are random.
"""

import argparse
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import torch
from plain_hierarchical import plain_loss
from product_times import DEVICE, best_times, print_against_products

from storyctl.api import Batch, DecoderContext, Features, ObjectiveContext, StreamShape
from storyctl.data.dataset import open_dataset
from storyctl.models.loading import FusionChoice
from storyctl.models.vocabulary import Vocabulary
from storyctl.text.vist import vist_tokens
from storyctl.training.loop import OptimizerStep, make_accelerator
from storyctl_plugins.decoders.hierarchical import Hierarchical, HierarchicalOptions
from storyctl_plugins.objectives.mle import MaximumLikelihood, MleOptions

PARAGRAPHS, SENTENCES, REGIONS, WORDS, HIDDEN = 64, 6, 50, 7600, 512
SHAPES = {"visual": StreamShape(REGIONS, 4096), "language": StreamShape(REGIONS, 512)}

# Multiply-adds of the products that no implementation can avoid.
_FOR_A_PHOTO = REGIONS * (4096 + 512) * HIDDEN
_FOR_A_SENTENCE = (2 + 3 * 4 + 4) * HIDDEN**2 + 2 * REGIONS * 2 * HIDDEN
_FOR_A_TOKEN = 2 * 4 * HIDDEN**2 + HIDDEN * WORDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    every = open_dataset(arguments.dataset).stories
    counts = Counter(word for story in every for word in vist_tokens(story.text))
    words = [word for word, _ in counts.most_common()] + [f"unused {n}" for n in range(WORDS)]
    vocabulary = Vocabulary(words[: WORDS - Vocabulary([]).size], max_words=50)
    chosen = Random(0).sample(every, PARAGRAPHS)
    stories = [replace(story, sentences=story.sentences[:SENTENCES]) for story in chosen]
    random = np.random.default_rng(0)
    features = {
        name: Features(random.exponential(0.4, (PARAGRAPHS, shape.regions, shape.width)))
        for name, shape in SHAPES.items()
    }
    batch = Batch.of(stories, features, DEVICE)
    torch.manual_seed(0)
    fusion = FusionChoice({"name": "late-attention"})
    context = DecoderContext(
        tokenizer=vocabulary, streams=SHAPES, fusion=lambda width: fusion.build(SHAPES, width)
    )
    decoder = Hierarchical(HierarchicalOptions(stop_weight=0), context)
    options = MleOptions(**Hierarchical.defaults["mle"])
    objective = MaximumLikelihood(options, ObjectiveContext(decoder=decoder, stories=stories))
    stepper = OptimizerStep(make_accelerator("fp32"), objective, options)
    sentences = [[[*vocabulary.encode(s), vocabulary.end] for s in t.sentences] for t in stories]

    def plain() -> torch.Tensor:
        streams = [stream.values for stream in batch.streams.values()]
        weights, mask = dict(decoder.named_parameters()), batch.streams["visual"].mask
        return plain_loss(weights, streams, mask, sentences, vocabulary.start)

    def plain_step() -> None:
        plain().backward()
        stepper.optimizer.step()
        stepper.optimizer.zero_grad()

    print(f"{DEVICE.type}, {torch.get_num_threads()} threads, float32")
    with torch.no_grad():
        print(f"loss {objective(batch, stories).loss.item():.6f}, plain {plain().item():.6f}")
    tokens = sum(len(sentence) for story in sentences for sentence in story)
    # Features need no gradient, so their products are done twice and the others three times.
    work = 2 * PARAGRAPHS * _FOR_A_PHOTO
    work += 3 * (sum(map(len, sentences)) * _FOR_A_SENTENCE + tokens * _FOR_A_TOKEN)
    jobs = {"ours": lambda: stepper.step([(batch, stories)], options.rate), "plain": plain_step}
    seconds, rate = best_times(jobs, arguments.repeats, work)
    print(f"Step of {tokens:,} tokens: {seconds['ours']:.3f} s, plain {seconds['plain']:.3f} s")
    print(f"  {seconds['plain'] / seconds['ours']:.2f}x the plain speed")
    print_against_products(seconds["ours"], work, rate)


if __name__ == "__main__":
    main()
