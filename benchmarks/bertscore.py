"""BERTScore on five systems, beside the `bert-score` package on the same weights.

    python benchmarks/bertscore.py REFERENCES.json [--albums N] [--model NAME]

REFERENCES.json maps each album to its stories, as AREL's test_reference.json does. Each system
tells every album the human story of another, so no text is shared and all have real lengths.
Both sides load their model once, and that time is counted.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from bert_score import BERTScorer

from storyctl.api import compare, find_model, quiet_transformers

SYSTEMS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("references", type=Path)
    parser.add_argument("--albums", type=int, default=10)
    parser.add_argument("--model", default="FacebookAI/roberta-large")
    parser.add_argument("--layer", type=int, default=17)
    given = parser.parse_args()
    albums = list(json.loads(given.references.read_text("utf-8")).items())
    references = dict(albums[: given.albums])
    others = iter(albums[given.albums :])
    systems = {f"s{n}": {name: next(others)[1][0] for name in references} for n in range(SYSTEMS)}
    folder = find_model(given.model).fetched()

    started = time.process_time()
    ours = compare(
        systems,
        references=references,
        protocol="vist-album",
        metrics=["bertscore"],
        options={"bertscore": {"model": given.model, "layer": given.layer}},
        verbatim=True,
    )
    our_seconds = time.process_time() - started

    started = time.process_time()
    with quiet_transformers():
        peer = BERTScorer(model_type=str(folder), num_layers=given.layer)
    theirs = [
        float(peer.score(list(stories.values()), list(references.values()))[2].mean())
        for stories in systems.values()
    ]
    their_seconds = time.process_time() - started

    gap = np.abs(np.array([s.scores["bertscore"] for s in ours.systems]) / 100 - theirs).max()
    print(f"{SYSTEMS} systems on {len(references)} albums, {given.model}, layer {given.layer}")
    print(f"storyctl {our_seconds:.1f} s of CPU, with its intervals and tests")
    print(f"bert-score {their_seconds:.1f} s of CPU")
    print(f"{their_seconds / our_seconds:.1f}x as fast; the scores differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
