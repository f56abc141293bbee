"""Choosing the feature store that a command reads."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from storyctl import registry
from storyctl.config import Config, Source, as_typed, nested
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.encoding import build_encoder
from storyctl.features.loader import FeatureLoader
from storyctl.files.hub.downloads import downloads_allowed
from storyctl.records import Photo
from storyctl.reporting import note, quietly, warn
from storyctl.storage.encoder_record import EncoderRecord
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


def stores_as_set(
    stores: Sequence[FeatureStore], config: Config, *, is_named: bool, run: Run | None
) -> Sequence[FeatureStore]:
    """Those that the `encoder` settings describe.

    If there are none, a store that `is_named` by the user still counts, and so does any against
    the workspace's file alone, whose encoder `extract`'s flags may have overruled.
    """
    given = {k: v for k, v in config.dotted().items() if k.startswith("encoder.")}
    firm = {k: v for k, v in given.items() if config.source_of(k) is not Source.WORKSPACE}
    if not stores or not given:
        return stores
    if found := _made_with(stores, config.section("encoder")):
        return found
    asked = ", ".join(f"{key}={as_typed(value)}" for key, value in given.items())
    if firm and not is_named:
        stores = _made_with(stores, nested(firm)["encoder"]) if firm != given else []
    if not stores:
        flags = (part for k, v in given.items() for part in ("--set", f"{k}={as_typed(v)}"))
        fault = f"{run.path} was trained on other features" if run else "no store here has them"
        raise StoryctlError(
            f"The settings ask for features made with {asked}, and {fault}.",
            hint=f"Run `storyctl extract {shlex.join(flags)}`{', and train a new run' * bool(run)}"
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
