"""The accuracy and speed of coherence models, beside stock BERT-base.

    python benchmarks/coherence.py STORIES.jsonl MODEL...

The stories must be ones that no model was fitted or selected on.
"""

import argparse
import time
from pathlib import Path
from random import Random

import numpy as np
import torch
from scipy.stats import binomtest

from storyctl.api import RewardContext
from storyctl.data.published import parse_story_lines
from storyctl.files.text import read_json_lines
from storyctl_plugins.rewards.coherence import BERT, Coherence, CoherenceOptions
from storyctl_plugins.rewards.next_sentence import FOLLOWS, balanced_pairs

# An RL step scores 16 stories, 5 samples and 5 sentences.
PAIRS_A_STEP = 400


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stories", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--pairs", type=int, default=2400)
    given = parser.parse_args()
    every = balanced_pairs(
        parse_story_lines(read_json_lines(given.stories), given.stories), ["album"]
    )
    starts = Random(0).sample(range(0, len(every), 2), min(given.pairs, len(every)) // 2)
    pairs = [pair for start in starts for pair in every[start : start + 2]]
    truth = np.array([pair.label == FOLLOWS for pair in pairs])
    rewards = {name: Coherence(CoherenceOptions(model=name)) for name in (BERT, *given.models)}
    for reward in rewards.values():
        reward.prepare(RewardContext(stories=()))
        reward.probabilities(pairs[:8])
    chances: dict[str, list[float]] = {name: [] for name in rewards}
    seconds = dict.fromkeys(rewards, 0.0)
    # The models take turns, so that a busy moment slows them alike.
    for start in range(0, len(pairs), PAIRS_A_STEP):
        for name, reward in rewards.items():
            started = time.perf_counter()
            chances[name] += reward.probabilities(pairs[start : start + PAIRS_A_STEP])
            seconds[name] += time.perf_counter() - started

    is_right = {name: (np.array(found) > 0.5) == truth for name, found in chances.items()}
    print(f"{len(pairs):,} balanced pairs, {torch.get_num_threads()} threads")
    for name, right in is_right.items():
        print(f"{name}: {right.mean():.1%} right, {len(pairs) / seconds[name]:.0f} pairs/s")
        if differing := int((right != is_right[BERT]).sum()):
            p = binomtest(int((right & ~is_right[BERT]).sum()), differing).pvalue
            print(f"  p = {p:.2g} against stock BERT, by McNemar's exact test")
            print(f"  {seconds[BERT] / seconds[name]:.1f}x its speed")


if __name__ == "__main__":
    main()
