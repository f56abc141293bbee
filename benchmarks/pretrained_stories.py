"""Five samples of a story by the `vlm` decoder, beside transformers' `generate` for each sentence.

    python benchmarks/pretrained_stories.py PHOTO... [--model HUB_NAME]

The decoder starts with an empty photo cache. Both sides use one loaded model.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from generate_each_sentence import generate_stories

from storyctl.api import Batch, DecoderContext, Photo, Story
from storyctl.models.device import best_device
from storyctl.search.beam import generate
from storyctl.search.settings import SearchOptions
from storyctl_plugins.decoders.pretrained.vlm import Vlm, VlmOptions

SAMPLES = 5
# `generate` cannot apply these across sentences.
_RULES = {"block_ngrams": 0, "distinct_sentences": False, "reuse_penalty": 0, "max_length": 30}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--model")
    given = parser.parse_args()
    with TemporaryDirectory() as cache:
        os.environ["STORYCTL_CACHE"] = cache
        options = Vlm.pinned_options(VlmOptions(model=given.model, rank=0))
        context = DecoderContext(tokenizer=Vlm.fit_tokenizer(options, ()), streams={})
        _compare(Vlm(options, context).to(best_device()).eval(), given.photos)


def _compare(decoder: Vlm, paths: list[Path]) -> None:
    photos = tuple(Photo(str(path), path) for path in paths)
    batch = Batch.of(
        [Story(id="", sentences=("",) * len(photos), photos=photos)], {}, best_device()
    )
    greedy = SearchOptions(**{**Vlm.defaults["search"], **_RULES})
    sampling = greedy.model_copy(update={"method": "sample"})
    print(f"{decoder.options.model}, {best_device().type}, {torch.get_num_threads()} threads")

    started = time.perf_counter(), time.process_time()
    generate(decoder, batch.take([0] * SAMPLES), sampling)
    halfway = time.perf_counter(), time.process_time()
    generate_stories(decoder, paths, sampling, count=SAMPLES)
    ended = time.perf_counter(), time.process_time()
    for clock, first, second, third in zip(("wall", "CPU"), started, halfway, ended, strict=True):
        ours, theirs = second - first, third - second
        print(f"{clock}: {ours:.1f} s, generate {theirs:.1f} s, {theirs / ours:.1f}x")

    [found] = generate(decoder, batch, greedy)
    story = tuple(map(decoder.tokenizer.decode, found.sentences))
    is_same = [story] == generate_stories(decoder, paths, greedy, count=1)
    print(f"Greedy text is {'identical' if is_same else 'DIFFERENT'}: {' '.join(story)}")


if __name__ == "__main__":
    main()
