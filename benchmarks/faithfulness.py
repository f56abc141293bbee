"""How well `faithfulness`, from references, finds the captions that people marked in HAT.

    python benchmarks/faithfulness.py hat-trainval.json

HAT (Petryk et al. 2024) has 400 machine captions. The file is its authors' own, in which
`grounding` says of each word whether people marked it. It is a test set: choose nothing on it.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap

from storyctl.api import Photo, RewardContext, Story, words_of
from storyctl.files.text import read_json
from storyctl.rewards import Examples
from storyctl_plugins.rewards.faithfulness.reward import Faithfulness, FaithfulnessOptions


def average_precision(values: NDArray[np.float64], is_marked: NDArray[np.float64]) -> float:
    """The mean precision at each marked caption, lowest values first. Ties are taken together."""
    is_taken = values <= values[is_marked == 1, None]
    return float(np.mean((is_taken @ is_marked) / is_taken.sum(axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("hat", type=Path)
    records = read_json(parser.parse_args().hat)
    photos = [(Photo(str(number)),) for number in range(len(records))]
    captions = [(record["caption"],) for record in records]
    is_marked = np.array([record["contains_hallucination"] for record in records], dtype=float)
    humans = Examples(
        Story(id="", sentences=(text,), photos=photo)
        for record, photo in zip(records, photos, strict=True)
        for text in record["references"]
    )
    examples = [humans.for_photos(Story(id="", sentences=("",), photos=p)) for p in photos]
    print(f"{len(records)} captions; chance is {is_marked.mean():.3f}")

    for entailment in (False, True):
        reward = Faithfulness(FaithfulnessOptions(support="references", entailment=entailment))
        reward.prepare(RewardContext(stories=()))
        start = time.process_time()
        values = np.array(reward.values(examples, captions))
        seconds = time.process_time() - start
        low, high = bootstrap(
            (values, is_marked),
            average_precision,
            paired=True,
            n_resamples=1000,
            method="percentile",
            rng=0,
        ).confidence_interval
        print(
            f"entailment={entailment}: average precision {average_precision(values, is_marked):.3f}"
            f" (95% interval {low:.2f} to {high:.2f}), in {seconds:.0f} s of CPU"
        )

    found = reward.unsupported_words(examples, captions)
    hits = [
        not set(words).isdisjoint(
            words_of(" ".join(w for w, marked in record["grounding"] if marked))
        )
        for record, words in zip(records, found, strict=True)
        if record["contains_hallucination"]
    ]
    alarms = [bool(words) for words, marked in zip(found, is_marked, strict=True) if not marked]
    print(f"A word that people marked is found in {np.mean(hits):.0%} of the marked captions.")
    print(f"Some word is called unsupported in {np.mean(alarms):.0%} of the other captions.")


if __name__ == "__main__":
    main()
