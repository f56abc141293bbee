"""`extract`: encode a dataset's photos into the workspace's feature store."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from storyctl.config import Config
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.atomic import sole_writer
from storyctl.records import Photo
from storyctl.reporting import note
from storyctl.storage.encoder_record import EncoderRecord
from storyctl.storage.features import FEATURES_FOLDER, FeatureStore
from storyctl.workflows.dataset import DataOptions, Dataset, open_dataset
from storyctl.workflows.encoding import build_encoder, encode_into

DEFAULT_ENCODER = "backbone"


@dataclass(frozen=True, kw_only=True)
class BadPhoto:
    id: str
    path: Path | None
    reason: str
    stories: list[str]


@dataclass(frozen=True, kw_only=True)
class Extraction:
    store: Path
    encoded: int
    reused: int
    bad_photos: list[BadPhoto]


def extract(config: Config) -> Extraction:
    """Encode the photos that the store lacks. Bad photos are tried again every time."""
    data = config.options("data", DataOptions)
    dataset = open_dataset(data.path or Path("data"), reader_name=data.reader)
    photos = dataset.photos()
    options = config.section("encoder")
    name = str(options.pop("name", DEFAULT_ENCODER))
    encoder = build_encoder(name, options)
    record = EncoderRecord.of(name, encoder)
    path = FEATURES_FOLDER / f"{name}-{record.fingerprint}"
    note(f"Features: {path} ({record.description}).")

    with sole_writer(path):
        record.copy_files(encoder, path)
        exists = FeatureStore.exists(path)
        store = FeatureStore(path) if exists else FeatureStore.create(path, record)
        missing = [photo for photo in photos if store.locate(photo) is None]
        reused = len(photos) - len(missing)
        if reused and missing:
            note(f"Resuming: {reused:,} of {counted(len(photos), 'photo')} are already stored.")
        reasons = encode_into(store, encoder, missing, already_done=reused)
        for photo in photos:
            store.manifest.bad_photos.pop(photo.id, None)
        store.manifest.bad_photos |= {photo.id: reason for photo, reason in reasons.items()}
        store.manifest.data = str(dataset.path)
        store.save_manifest()

    bad_photos = _with_their_stories(reasons, dataset)
    if len(bad_photos) == len(photos):
        first = bad_photos[0]
        raise StoryctlError(
            f"None of the {counted(len(photos), 'photo')} of {dataset.path} can be used. "
            f"The first is {first.path or first.id}: {first.reason}.",
            hint="VIST's photos go in folders below the dataset's own; "
            "paths in JSON Lines are relative to the file.",
        )
    if bad_photos and data.bad_photos == "stop":
        listed = name_some([f"{bad.path or bad.id} ({bad.reason})" for bad in bad_photos])
        raise StoryctlError(
            f"{counted(len(bad_photos), 'photo')} cannot be used: {listed}.",
            hint=f"All are listed in {path / 'manifest.json'}. Replace them, or go on without "
            "them: --set data.bad_photos=skip.",
        )
    return Extraction(
        store=path, encoded=len(missing) - len(reasons), reused=reused, bad_photos=bad_photos
    )


def _with_their_stories(reasons: dict[Photo, str], dataset: Dataset) -> list[BadPhoto]:
    touched: dict[Photo, list[str]] = defaultdict(list)
    for story in dataset.stories if reasons else ():
        for photo in reasons.keys() & story.photos:
            touched[photo].append(story.id)
    return [
        BadPhoto(id=photo.id, path=photo.path, reason=reason, stories=touched[photo])
        for photo, reason in reasons.items()
    ]
