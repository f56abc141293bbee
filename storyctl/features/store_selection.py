"""Choosing the feature store that a command reads."""

from collections.abc import Sequence
from pathlib import Path

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.loader import FeatureLoader
from storyctl.records import Photo
from storyctl.reporting import note
from storyctl.storage.features import FEATURES_FOLDER, FeatureStore
from storyctl.storage.runs import Run


def candidate_stores(named: Path | None, run: Run | None) -> list[FeatureStore]:
    """The named store, or else the workspace's, latest first. A run admits only its own kind."""
    if named is None:
        stores = [FeatureStore(path) for path in FeatureStore.paths_in(FEATURES_FOLDER)]
        return [store for store in stores if run is None or _suits(store, run)]
    is_name = not named.exists() and FeatureStore.exists(FEATURES_FOLDER / named)
    store = FeatureStore(FEATURES_FOLDER / named if is_name else named)
    if run and not _suits(store, run):
        raise StoryctlError(
            f"{store.path} holds other features (fingerprint {store.encoder.fingerprint}) than "
            f"{run.path} was trained on ({run.manifest.encoder.fingerprint}).",
            hint=_extract_hint(run),
        )
    return [store]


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


def _suits(store: FeatureStore, run: Run) -> bool:
    return store.encoder.fingerprint == run.manifest.encoder.fingerprint


def _extract_hint(run: Run) -> str:
    return (
        f"Run `storyctl extract` with the encoder that {run.path}/run.json records "
        f"({run.manifest.encoder.description})."
    )
