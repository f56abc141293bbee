"""BERTScore on five systems, beside the `bert-score` package on the same weights.

    python benchmarks/bertscore.py REFERENCES.json [--albums N] [--model NAME --layer N]

REFERENCES.json maps each album to its stories, as AREL's test_reference.json does. Each system
tells every album the human story of another, so no text is shared and all have real lengths.
The two sides take turns. In each turn a side loads its model once, and that time is counted.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from bert_score import BERTScorer

from storyctl.api import compare, find_model
from storyctl.files.hub import quiet_transformers

SYSTEMS = 5


def clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("references", type=Path)
    parser.add_argument("--albums", type=int, default=10)
    parser.add_argument("--model", default="FacebookAI/roberta-large")
    parser.add_argument("--layer", type=int, default=17)
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    albums = list(json.loads(given.references.read_text("utf-8")).items())
    references = dict(albums[: given.albums])
    others = iter(albums[given.albums :])
    systems = {f"s{n}": {name: next(others)[1][0] for name in references} for n in range(SYSTEMS)}
    folder = find_model(given.model).fetched()

    def ours() -> list[float]:
        found = compare(
            systems,
            references=references,
            protocol="vist-album",
            metrics=["bertscore"],
            set={"metric": {"bertscore": {"model": given.model, "layer": given.layer}}},
            verbatim=True,
        )
        return [(system.scores["bertscore"] or 0) / 100 for system in found.systems]

    def theirs() -> list[float]:
        with quiet_transformers():
            peer = BERTScorer(model_type=str(folder), num_layers=given.layer)
        return [
            float(peer.score(list(stories.values()), list(references.values()))[2].mean())
            for stories in systems.values()
        ]

    # Neither side should pay for importing the model's code.
    with quiet_transformers():
        BERTScorer(model_type=str(folder), num_layers=given.layer)
    sides = {"storyctl": ours, "bert-score": theirs}
    seconds, scores = {name: np.zeros(2) for name in sides}, {}
    for _ in range(given.repeats):
        for name, side in sides.items():
            started = clocks()
            scores[name] = side()
            seconds[name] += (clocks() - started) / given.repeats

    print(f"{SYSTEMS} systems on {len(references)} albums, {given.model}, layer {given.layer}")
    for name, (cpu, elapsed) in seconds.items():
        print(f"{name}: {cpu:.1f} s of CPU, {elapsed:.1f} s by the clock")
    cpu, elapsed = seconds["bert-score"] / seconds["storyctl"]
    print(f"{cpu:.1f}x as fast in CPU time, and {elapsed:.1f}x by the clock")
    gap = np.abs(np.subtract(scores["storyctl"], scores["bert-score"])).max()
    print(f"The scores differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
