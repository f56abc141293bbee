"""The tiny stories, photos and features on which the contract checks run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from storyctl.models.batch import Batch, distinct_photos
from storyctl.records import Photo, Story
from storyctl.storage.encoder import Features, StreamShape

CPU = torch.device("cpu")
SHAPE = StreamShape(regions=3, width=8)
FUSED = ("visual", "language")
TEXTS = (
    ("we walked to the lake .", "the water was cold", "we went home and we slept ."),
    ("the dog ran .", "it ran to the cold lake and it swam there ."),
    ("home", "we slept", "the dog walked home ."),
)


def toy_stories() -> list[Story]:
    return [
        Story(id=str(row), sentences=text, photos=tuple(Photo(name) for name in names))
        for row, (text, names) in enumerate(zip(TEXTS, ("abc", "da", "efg"), strict=True))
    ]


def random_batch(shapes: Mapping[str, StreamShape]) -> Batch:
    """Stories of unequal length that share a photo. One photo has few regions, and one none."""
    stories = toy_stories()
    count, random = len(distinct_photos(stories)), np.random.default_rng(0)
    features = {}
    for name, shape in shapes.items():
        mask = np.ones((count, shape.regions), bool)
        mask[1, 1:] = mask[4] = False
        values = random.normal(size=(count, shape.regions, shape.width)) * mask[..., None]
        features[name] = Features(values, mask)
    return Batch.of(stories, features, CPU)


def with_files(batch: Batch, folder: Path) -> Batch:
    return replace(batch, photos=tuple(drawn(photo, folder) for photo in batch.photos))


def drawn(photo: Photo, folder: Path) -> Photo:
    pixels = np.random.default_rng(list(photo.id.encode())).integers(256, size=(32, 48, 3))
    Image.fromarray(pixels.astype(np.uint8)).save(path := folder / f"{photo.id}.png")
    return Photo(photo.id, path, f"A picture of the letter {photo.id}.")


def require_close(found: Tensor, expected: Tensor, fault: str) -> None:
    if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-3, atol=1e-4):
        raise AssertionError(fault)
