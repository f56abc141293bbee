"""The `descriptions` encoder into a feature store, beside sentence-transformers.

    python benchmarks/descriptions.py DATASET [--texts 2000] [--repeats 3]

It needs `pip install sentence-transformers`. Neither side is charged for loading its weights.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from storyctl.data.dataset import open_dataset
from storyctl.features.encoding import encode_into
from storyctl.storage.encoder import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl_plugins.encoders.descriptions import DescriptionsEncoder, DescriptionsOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--texts", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    given, options = parser.parse_args(), DescriptionsOptions()
    # Each text comes once, since storyctl would remember a repeated one.
    described = {str(photo.description): photo for photo in open_dataset(given.data).photos()}
    texts, photos = zip(*[*described.items()][: given.texts], strict=True)
    peer, turns = SentenceTransformer(options.text_encoder), []
    for _ in range(given.repeats):
        encoder = DescriptionsEncoder(options)
        with TemporaryDirectory() as folder:
            store = FeatureStore.create(Path(folder), EncoderRecord.of("descriptions", encoder))
            start = time.perf_counter()
            theirs = peer.encode(list(texts))
            middle = time.perf_counter()
            encode_into(store, encoder, photos)
            turns.append((middle - start, time.perf_counter() - middle))
    ours = encoder.encode(list(map(encoder.load, photos)))["language"].values[:, 0]
    gap = np.abs(ours / np.linalg.norm(ours, axis=1, keepdims=True) - theirs).max()
    peer_rate, our_rate = len(texts) / np.min(turns, axis=0)
    print(
        f"{len(texts):,} texts, {torch.get_num_threads()} threads, best of {given.repeats}\n"
        f"  sentence-transformers {peer_rate:6.0f} texts/s\n"
        f"  storyctl              {our_rate:6.0f} texts/s\n"
        f"  {our_rate / peer_rate:.2f}x as fast; unit vectors differ by at most {gap:.1e}"
    )


if __name__ == "__main__":
    main()
