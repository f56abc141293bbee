"""What each reward favours among the samples of one sentence, which is what RL learns from.

Give it the predictions of `storyctl sample --samples N`. A reward picks the best sample under one
person's story. The table shows how that sample differs from the mean one: in words, and in CIDEr
under another person's story about the same photos. A reward's spread is its pull in a plain sum.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np

from storyctl.api import Floats, Predictions, RewardContext, Story, WeightedReward
from storyctl.rewards import Examples, choose_rewards


def values_under(reward: WeightedReward, human: Story, samples: list[Story]) -> Floats:
    """[samples, sentences], as if this were the only human story."""
    alone = replace(human, album=None)
    examples, texts = [Examples([alone]).of(alone)] * len(samples), [s.sentences for s in samples]
    return reward.values(examples, texts).reshape(len(samples), -1)


def gain_of_best(chooser: Floats, measure: Floats) -> float:
    """Samples that tie for best count equally."""
    is_best = chooser == chooser.max(axis=0)
    return float(((measure * is_best).sum(axis=0) / is_best.sum(axis=0)).mean() - measure.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--coherence", required=True, help="A fitted coherence model's folder.")
    arguments = parser.parse_args()
    settings = {
        "relevance": {"tagger": "textblob"},
        "coherence": {"model": arguments.coherence},
        "cider": {"level": "sentence"},
    }
    predictions = Predictions.read(arguments.predictions)
    humans = [story.story() for story in predictions.references]
    samples: dict[tuple[str, ...], list[Story]] = defaultdict(list)
    for story in predictions.stories:
        samples[tuple(story.photos)].append(story.story())
    rewards = choose_rewards(["reco", "bleu", "cider"], settings)
    for reward in rewards:
        reward.prepare(RewardContext(stories=humans))

    rows = defaultdict(list)
    for photos, written in samples.items():
        words = np.array([[len(text.split()) for text in story.sentences] for story in written])
        judged = [
            {reward.name: values_under(reward, human, written) for reward in rewards}
            for human in humans
            if human.photo_ids == photos
        ]
        for own, other in permutations(judged, 2):
            own = own | {"reco": own["relevance"] + own["coherence"] + own["expressiveness"]}
            for name, values in own.items():
                gains = (gain_of_best(values, of) for of in (words, 100 * other["cider"]))
                rows[name].append([values.mean(), values.std(axis=0).mean(), *gains])
    print(f"{'Reward':15}{'Mean':>8}{'Spread':>8}{'Words':>8}{'CIDEr':>8}")
    for name, found in rows.items():
        mean, spread, longer, cider = np.mean(found, axis=0)
        print(f"{name:15}{mean:8.3f}{spread:8.3f}{longer:+8.1f}{cider:+8.1f}")


if __name__ == "__main__":
    main()
