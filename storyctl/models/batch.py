"""Stories' photos as tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from storyctl.models.device import upload
from storyctl.records import Photo, Story
from storyctl.storage.encoder import Features

Sentences = Sequence[Sequence[Sequence[int]]]
"""Token ids by story and sentence. No sentence is empty: a whole one closes with the end token."""


@dataclass(frozen=True)
class Stream:
    """Features of P photos: `values` [P, R, D], and `mask` [P, R], true for real regions."""

    values: Tensor
    mask: Tensor

    def mean(self) -> Tensor:
        """The mean real region [P, D]; zero for a photo without regions."""
        total = self.values.masked_fill(~self.mask[..., None], 0).sum(dim=1)
        return total / self.mask.sum(dim=1, keepdim=True).clamp(min=1)


@dataclass(frozen=True, kw_only=True)
class Batch:
    """A decoder's input for B stories: no text, and each distinct photo once.

    Sentence s of story b is about row `photo_rows[b, s]` of `photos` and of every stream. All
    sentences of a paragraph are about one photo. `mask` [B, S] is true for real sentences.
    `abouts` and `tones` hold each story's note and tone, or None.
    """

    photos: tuple[Photo, ...]
    streams: Mapping[str, Stream]
    photo_rows: Tensor
    mask: Tensor
    abouts: tuple[str | None, ...]
    tones: tuple[str | None, ...]

    def __len__(self) -> int:
        return len(self.photo_rows)

    @classmethod
    def of(
        cls, stories: Sequence[Story], features: Mapping[str, Features], device: torch.device
    ) -> Self:
        """Batch these stories. `features` holds the rows of `distinct_photos(stories)`."""
        photos = distinct_photos(stories)
        row_of = {photo: row for row, photo in enumerate(photos)}
        counts = [len(story.sentences) for story in stories]
        positions = range(max(counts))
        rows = [
            [row_of[story.photos[min(position, len(story.photos) - 1)]] for position in positions]
            for story in stories
        ]
        streams = {}
        for name, stream in features.items():
            values = upload(stream.values, device).float()
            mask = torch.ones(values.shape[:2]) if stream.mask is None else stream.mask
            streams[name] = Stream(values, upload(mask, device, torch.bool))
        return cls(
            photos=photos,
            streams=streams,
            photo_rows=upload(rows, device),
            mask=upload(torch.tensor(positions) < torch.tensor(counts)[:, None], device),
            abouts=tuple(story.about for story in stories),
            tones=tuple(story.tone for story in stories),
        )

    def take(self, rows: Sequence[int]) -> Self:
        """These stories, in this order. Repeating one copies no features."""
        index = upload(list(rows), self.mask.device, torch.long)
        return replace(
            self,
            photo_rows=self.photo_rows[index],
            mask=self.mask[index],
            abouts=tuple(self.abouts[row] for row in rows),
            tones=tuple(self.tones[row] for row in rows),
        )


def story_means(batch: Batch, features: Tensor) -> Tensor:
    """The mean [B, D] of the photos' `features` [P, D] over each story's real sentences."""
    shares = batch.mask / batch.mask.sum(dim=1, keepdim=True)
    return (features[batch.photo_rows] * shares[..., None]).sum(dim=1)


def distinct_photos(stories: Sequence[Story]) -> tuple[Photo, ...]:
    return tuple(dict.fromkeys(photo for story in stories for photo in story.photos))
