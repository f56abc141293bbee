"""How much of a reward's verdict among samples holds for another person's story.

Give it the predictions of `storyctl sample --samples N`. Among the samples of one sentence, RL
learns from the reward under one human story. This asks what the best sample under that story gains
under each other story about the same photos. A reward whose gain does not carry over is noise.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np

from storyctl.api import Predictions, RewardContext, Story
from storyctl.rewards import Examples, choose_rewards

SETTINGS = {"relevance": {"tagger": "textblob"}, "cider": {"level": "sentence"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--reward", action="append", required=True)
    arguments = parser.parse_args()
    predictions = Predictions.read(arguments.predictions)
    humans = [story.story() for story in predictions.references]
    samples: dict[tuple[str, ...], list[Story]] = defaultdict(list)
    for story in predictions.stories:
        samples[tuple(story.photos)].append(story.story())
    for term in choose_rewards(arguments.reward, SETTINGS):
        term.prepare(RewardContext(stories=humans))
        means, seen, carried = [], [], []
        for photos, written in samples.items():
            texts, values = [story.sentences for story in written], []
            for human in (story for story in humans if story.photo_ids == photos):
                example = Examples([replace(human, album=None)]).of(replace(human, album=None))
                values.append(term.values([example] * len(texts), texts).reshape(len(texts), -1))
            for own, other in permutations(values, 2):
                best, places = own.argmax(axis=0), np.arange(own.shape[1])
                means.append(own.mean())
                seen.append(own[best, places].mean() - own.mean())
                carried.append(other[best, places].mean() - other.mean())
        mean, gain, kept = (100 * float(np.mean(found)) for found in (means, seen, carried))
        print(
            f"{term.name}: mean {mean:.2f}; the best sample gains {gain:.2f} under its own story, "
            f"and {kept:.2f} under another ({kept / gain:.0%} carries over)"
        )


if __name__ == "__main__":
    main()
