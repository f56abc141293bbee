"""Cut-off, empty and scrambled sentences must not be a way to earn reward."""

from random import Random

import numpy as np
import pytest

from storyctl.data.dataset import open_dataset
from storyctl.rewards import Examples
from storyctl_plugins.rewards.coherence import BERT
from support.judging import prepared

SPOILERS = {
    "cut off": lambda words: [*words[:3], "with", "a"],
    "empty": lambda words: [],
    "salad": lambda words: Random(0).sample(words, len(words)),
}


@pytest.mark.parametrize("parts", [["relevance", "coherence", "expressiveness"], ["cider"]])
def test_bad_sentences_earn_less_than_sound_ones(real_data, hub_model, own_cache, parts):
    hub_model(BERT)
    humans = open_dataset(real_data / "flickr8k" / "stories.jsonl").split("val")
    # One of each album's five texts plays the model, and is no reference.
    held_out = list({story.album: story for story in humans}.values())
    references = [story for story in humans if story not in held_out]
    judged = held_out[:12]
    examples = list(map(Examples(references).for_photos, judged))
    terms = [prepared(name, references) for name in parts]

    def earned(spoil):
        texts = [[" ".join(spoil(s.split())) for s in story.sentences] for story in judged]
        return np.sum([term.values(examples, texts).mean() for term in terms])

    sound = earned(list)
    assert {name for name, spoil in SPOILERS.items() if earned(spoil) >= sound} == set()
