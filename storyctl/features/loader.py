"""Chooses the feature stores that a command reads, and makes batches out of them."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from storyctl import registry
from storyctl.config import Config, Source, as_typed, nested
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.standardiser import Standardiser
from storyctl.files.photos import faults_of
from storyctl.files.stamps import Stamp, stamp_of
from storyctl.models.batch import Batch, distinct_photos
from storyctl.records import Photo, Story
from storyctl.reporting import note, quietly, warn
from storyctl.storage.encoder import DESCRIPTIONS, EncoderRecord, Features
from storyctl.storage.features import FEATURES_FOLDER, FeatureStore, Location
from storyctl.storage.runs import Run
from storyctl.workspace import resolve, unresolve


class FeatureLoader:
    """An index of where each photo's features are, which reads them a batch at a time."""

    def __init__(self) -> None:
        self.standardiser = Standardiser({})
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
            return self.standardiser(Batch.of(stories, parts[0], device))
        order = np.concatenate(list(slots.values())).argsort()
        merged = {
            name: Features(
                np.concatenate([part[name].values for part in parts])[order],
                np.concatenate([np.asarray(part[name].mask) for part in parts])[order],
            )
            for name in streams
        }
        return self.standardiser(Batch.of(stories, merged, device))


def candidate_stores(named: Path | None, run: Run | None) -> list[FeatureStore]:
    """The named store, or else the workspace's, latest first. A run admits only its own kind."""
    if named is None:
        stores = [FeatureStore(path) for path in FeatureStore.paths_in(resolve(FEATURES_FOLDER))]
        return [store for store in stores if run is None or _suits(store, run)]
    by_name = resolve(FEATURES_FOLDER / unresolve(named))
    is_name = not named.exists() and FeatureStore.exists(by_name)
    store = FeatureStore(by_name if is_name else named)
    if run and not _suits(store, run):
        raise StoryctlError(
            f"{store.path} holds other features (fingerprint {store.encoder.fingerprint}) than "
            f"{run.path} was trained on ({run.manifest.encoder.fingerprint}).",
            hint=_extract_hint(run),
        )
    return [store]


def stores_as_set(
    stores: Sequence[FeatureStore], config: Config, *, is_named: bool, run: Run | None
) -> Sequence[FeatureStore]:
    """Those that the `encoder` settings describe.

    If there are none, a store that `is_named` by the user still counts, and so does any against
    the workspace's file alone, whose encoder `extract`'s flags may have overruled.
    """
    overrides = {k: v for k, v in config.dotted().items() if k.startswith("encoder.")}
    firm = {k: v for k, v in overrides.items() if config.source_of(k) is not Source.WORKSPACE}
    if not stores or not overrides:
        return stores
    if found := _made_with(stores, config.section("encoder")):
        return found
    asked = ", ".join(f"{key}={as_typed(value)}" for key, value in overrides.items())
    if firm and not is_named:
        stores = _made_with(stores, nested(firm)["encoder"]) if firm != overrides else []
    if not stores:
        flags = (part for k, v in overrides.items() for part in ("--set", f"{k}={as_typed(v)}"))
        fault = f"{run.path} was trained on other features" if run else "no store here has them"
        again = ", and train a new run" if run else ""
        raise StoryctlError(
            f"The settings ask for features made with {asked}, and {fault}.",
            hint=f"Run `storyctl extract {shlex.join(flags)}`{again}"
            ", or name a store with --features.",
        )
    warn(f"The settings have {asked}, but the features that are used were made otherwise.")
    return stores


def complete_store(
    stores: Sequence[FeatureStore], photos: Sequence[Photo], data: Path, run: Run | None
) -> tuple[FeatureStore, FeatureLoader]:
    """The first store that has every photo, but for those that it found to be bad."""
    shortfalls = []
    for store in stores:
        loader = FeatureLoader()
        missing = [p.id for p in loader.add(store, photos) if p.id not in store.manifest.bad_photos]
        if not missing:
            others = " Choose other features with --features." if len(stores) > 1 else ""
            note(f"Features: {store.path} ({store.encoder.description}).{others}")
            if store.encoder.is_edited:
                warn(
                    f"The file of the encoder {store.encoder.name} was edited after it made these "
                    "features. `storyctl extract` makes new ones."
                )
            return store, loader
        shortfalls.append((store.path, missing))
    hint = _extract_hint(run) if run else f"Run `storyctl extract --data {data}` first."
    if not shortfalls:
        kind = f" with the fingerprint {run.manifest.encoder.fingerprint}" if run else ""
        raise StoryctlError(f"There are no features{kind} in {FEATURES_FOLDER}/.", hint=hint)
    path, missing = min(shortfalls, key=lambda shortfall: len(shortfall[1]))
    raise StoryctlError(
        f"{path} lacks {counted(len(missing), 'photo')} of {data}, or they have changed since: "
        f"{name_some(missing, most=3)}.",
        hint=hint,
    )


def _made_with(stores: Sequence[FeatureStore], settings: dict[str, Any]) -> list[FeatureStore]:
    def agrees(store: FeatureStore) -> bool:
        recorded = store.encoder.options | {"name": store.encoder.name}
        return all(recorded.get(key) == settings[key] for key in settings.keys() - {"batch_size"})

    if found := list(filter(agrees, stores)):
        return found
    from storyctl.features.encoding import build_encoder
    from storyctl.files.hub import downloads_allowed

    # Settings that read differently may give the same features, as two names of one model do.
    name = str(settings.pop("name", registry.default_name("encoder", "extract")))
    try:
        with quietly(), downloads_allowed(False):
            wanted = EncoderRecord.of(name, build_encoder(name, settings))
    except StoryctlError:
        return []
    return [store for store in stores if store.encoder.has_recipe_of(wanted)]


def _suits(store: FeatureStore, run: Run) -> bool:
    return store.encoder.fingerprint == run.manifest.encoder.fingerprint


def _extract_hint(run: Run) -> str:
    return (
        f"Run `storyctl extract` with the encoder that {run.path}/run.json records "
        f"({run.manifest.encoder.description})."
    )


@contextmanager
def loader_for(
    photos: list[Photo], stores: Sequence[FeatureStore], run: Run
) -> Iterator[tuple[FeatureLoader, dict[Photo, str]]]:
    """Stored features where there are some, and the run's own encoder for the rest."""
    loader = FeatureLoader()
    loader.standardiser = Standardiser.of_run(run)
    bad: dict[Photo, str] = {}
    for store in stores:
        absent = loader.add(store, photos)
        if len(absent) < len(photos):
            note(f"Features: {store.path} ({store.encoder.description}).")
        # A photo that once had no description may have one now.
        known = {} if store.encoder.reads_descriptions else store.manifest.bad_photos
        bad |= {photo: known[photo.id] for photo in absent if photo.id in known}
        photos = [photo for photo in absent if photo not in bad]
    if not photos:
        yield loader, bad
        return
    record = run.manifest.encoder
    if record.imported:
        raise StoryctlError(
            f"{run.path} was trained on imported features of unknown recipe, so it cannot read "
            f"photos, and no store here has {name_some([photo.id for photo in photos], most=3)}.",
            hint=f"Import their features with `storyctl extract --encoder {record.name}`, or "
            "train a run on features from `storyctl extract --backbone NAME`.",
        )
    from storyctl.features.encoding import build_encoder, encode_into

    note(f"Encoding {counted(len(photos), 'photo')} with the run's encoder.")
    encoder = build_encoder(record.name, record.options_in(run.path))
    if not (rebuilt := EncoderRecord.of(record.name, encoder)).has_recipe_of(record):
        raise StoryctlError(
            f"The encoder of {run.path} now has the fingerprint {rebuilt.fingerprint}, "
            f"not {record.fingerprint}: its weights or preprocessing have changed.",
            hint="Restore the weights that its run.json names, or train again.",
        )
    if record.is_edited:
        warn(f"The file of the encoder {record.name} was edited after {run.path} was trained.")
    with TemporaryDirectory(prefix="storyctl-") as folder:
        store = FeatureStore.create(Path(folder), record)
        bad |= encode_into(store, encoder, photos)
        loader.add(store, [photo for photo in photos if photo not in bad])
        yield loader, bad
