"""The loader that makes batches out of feature stores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from storyctl.files.photos import faults_of
from storyctl.files.stamps import Stamp, stamp_of
from storyctl.models.batch import Batch, distinct_photos
from storyctl.records import Photo, Story
from storyctl.storage.encoder import DESCRIPTIONS, Features
from storyctl.storage.features import FeatureStore, Location


class FeatureLoader:
    """An index of where each photo's features are, which reads them a batch at a time."""

    def __init__(self) -> None:
        self._places: dict[Photo, tuple[FeatureStore, Location]] = {}
        self._unencoded: set[Photo] = set()

    def __contains__(self, photo: Photo) -> bool:
        return photo in self._places or photo in self._unencoded

    def add_files(self, photos: Sequence[Photo]) -> dict[Photo, str]:
        """For a decoder that reads photos itself. Returns the bad ones, each with its reason."""
        bad = faults_of(photos)
        self._unencoded |= set(photos) - bad.keys()
        return bad

    def add_described(self, photos: Iterable[Photo]) -> None:
        """For a decoder that reads descriptions itself."""
        self._unencoded |= {photo for photo in photos if photo.description}

    def add(self, store: FeatureStore, photos: Iterable[Photo]) -> list[Photo]:
        """Take from `store` the photos that it has, and return the others."""
        absent = []
        for photo in photos:
            if (location := store.locate(photo)) is None:
                absent.append(photo)
            else:
                self._places[photo] = store, location
        return absent

    def stamp(self, photo: Photo) -> Stamp | None:
        """The stamp of the file that the photo's features, or else its pixels, come from."""
        if place := self._places.get(photo):
            return place[0].stamp_at(place[1])
        return stamp_of(photo.path)

    def batch(
        self, stories: Sequence[Story], streams: Sequence[str], device: torch.device
    ) -> Batch:
        if not (streams := [name for name in streams if name != DESCRIPTIONS]):
            return Batch.of(stories, {}, device)
        places = [self._places[photo] for photo in distinct_photos(stories)]
        slots: dict[FeatureStore, list[int]] = defaultdict(list)
        for slot, (store, _) in enumerate(places):
            slots[store].append(slot)
        parts = [
            store.read([places[slot][1] for slot in chosen], streams)
            for store, chosen in slots.items()
        ]
        if len(parts) == 1:
            return Batch.of(stories, parts[0], device)
        order = np.concatenate(list(slots.values())).argsort()
        merged = {
            name: Features(
                np.concatenate([part[name].values for part in parts])[order],
                np.concatenate([np.asarray(part[name].mask) for part in parts])[order],
            )
            for name in streams
        }
        return Batch.of(stories, merged, device)
