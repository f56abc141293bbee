"""Running an encoder over photos into a store. `extract` and `sample` share this path."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from storyctl import registry
from storyctl.errors import BadPhotoError, StoryctlError
from storyctl.files.stamps import Stamp, stamp_of, stamp_of_text
from storyctl.options import parse_options
from storyctl.processes import usable_cores
from storyctl.records import Photo
from storyctl.reporting import progress
from storyctl.storage.encoder import Encoder, Features
from storyctl.storage.features import FeatureStore

_SHARD_BYTES = 16 * 2**20
_SHARD_SECONDS = 20
_MOST_THREADS = 16

_Loaded = tuple[Any, Stamp | None]


def build_encoder(name: str, options: Mapping[str, Any]) -> Encoder:
    cls = registry.load("encoder", name)
    with registry.plugin_errors("encoder", name):
        encoder: Encoder = cls(parse_options(cls.Options, options, section="encoder"))
    return encoder


def encode_into(
    store: FeatureStore, encoder: Encoder, photos: Sequence[Photo], *, already_done: int = 0
) -> dict[Photo, str]:
    """Add the photos to the store, and return those that are bad with the reason for each.

    Shards end where batches end, so a resumed extraction forms the same batches, and so gives
    the same bits, as an unbroken one.
    """
    bad: dict[Photo, str] = {}
    pending = _PendingShard(store)
    batch: list[tuple[Photo, _Loaded]] = []

    def encode_batch() -> None:
        streams = encoder.encode([pixels for _, (pixels, _) in batch])
        pending.add([(photo.id, stamp) for photo, (_, stamp) in batch], streams)
        batch.clear()

    with (
        registry.plugin_errors("encoder", store.encoder.name),
        progress("Encoding photos", already_done + len(photos), done=already_done) as task,
        closing(_load_ahead(encoder, photos)) as loading,
    ):
        try:
            for photo, loaded in loading:
                try:
                    batch.append((photo, loaded.result()))
                except BadPhotoError as error:
                    bad[photo] = error.message
                if len(batch) == encoder.batch_size:
                    encode_batch()
                task.advance()
            if batch:
                encode_batch()
        finally:
            pending.publish()
    return bad


def _load_ahead(
    encoder: Encoder, photos: Sequence[Photo]
) -> Generator[tuple[Photo, Future[_Loaded]], None, None]:
    """Yield each photo with its future, in order, keeping a bounded number in flight."""

    def load(photo: Photo) -> _Loaded:
        if encoder.reads_descriptions:
            return encoder.load(photo), stamp_of_text(photo.description)
        return encoder.load(photo), None if encoder.imported else stamp_of(photo.path)

    threads = min(_MOST_THREADS, usable_cores())
    in_flight: deque[tuple[Photo, Future[_Loaded]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for photo in photos:
            in_flight.append((photo, pool.submit(load, photo)))
            if len(in_flight) > 2 * max(threads, encoder.batch_size):
                yield in_flight.popleft()
        yield from in_flight
    finally:
        pool.shutdown(cancel_futures=True)


class _PendingShard:
    """Encoded batches that wait until they are large or old enough to publish."""

    def __init__(self, store: FeatureStore) -> None:
        self._store = store
        self._batches: list[tuple[list[tuple[str, Stamp | None]], dict[str, Features]]] = []
        self._bytes = 0
        self._since = time.monotonic()

    def add(self, photos: list[tuple[str, Stamp | None]], streams: Mapping[str, Features]) -> None:
        stored = dict(self._for_storage([photo_id for photo_id, _ in photos], streams))
        self._batches.append((photos, stored))
        self._bytes += sum(features.values.nbytes for features in stored.values())
        if self._bytes >= _SHARD_BYTES or time.monotonic() - self._since >= _SHARD_SECONDS:
            self.publish()

    def publish(self) -> None:
        batches, self._batches = self._batches, []
        self._bytes, self._since = 0, time.monotonic()
        if not batches:
            return
        ids, stamps = zip(*(photo for photos, _ in batches for photo in photos), strict=True)
        streams = {
            name: Features(
                np.concatenate([stored[name].values for _, stored in batches]),
                np.concatenate([np.asarray(stored[name].mask) for _, stored in batches]),
            )
            for name in self._store.encoder.streams
        }
        self._store.append(ids, stamps, streams)

    def _for_storage(
        self, ids: list[str], streams: Mapping[str, Features]
    ) -> Iterator[tuple[str, Features]]:
        record = self._store.encoder
        for name, shape in record.streams.items():
            expected = (len(ids), shape.regions, shape.width)
            found = streams[name].values.shape if name in streams else "nothing"
            if found != expected:
                raise StoryctlError(
                    f"The encoder {record.name} gave {found} for the stream {name}, "
                    f"where it had promised {expected}.",
                    hint="Report this to the encoder's author.",
                )
            given = streams[name].mask
            mask = np.broadcast_to(True if given is None else given.astype(bool), expected[:2])
            with np.errstate(over="ignore"):
                values = np.where(mask[..., None], streams[name].values, 0).astype(np.float16)
            if not (finite := np.isfinite(values).all(axis=(1, 2))).all():
                raise StoryctlError(
                    f"The {name} features of {ids[finite.argmin()]} are not finite in float16.",
                    hint="Check that the weights are trained ones and belong to this backbone. "
                    "On a GPU, also try --set encoder.autocast=false.",
                )
            yield name, Features(values, mask)
