"""The `extract` command, which encodes a dataset's photos into the workspace's feature store."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from storyctl.commands.flags import AsJson, Data, Limit, Setting, command
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.output.console import plain, show, show_json
from storyctl.processes import current_group
from storyctl.reporting import note, warn
from storyctl.workspace import resolve, unresolve

if TYPE_CHECKING:
    from storyctl.config import Config
    from storyctl.data.dataset import Dataset
    from storyctl.records import Photo
    from storyctl.storage.encoder import Encoder, EncoderRecord
    from storyctl.storage.features import FeatureStore


RECIPE_PARTS = ("systems", "tables", "sweep")
"""What a recipe has besides settings. Its shared settings name its encoder."""

_MOST_BAD_PHOTOS_SHOWN = 200


@dataclass(frozen=True, kw_only=True)
class BadPhoto:
    """A photo that cannot be used, with the reason and the ids of the stories that it is in."""

    id: str
    path: Path | None
    reason: str
    stories: list[str]


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """The result of `extract`: the store, and the photos that were encoded, found or bad."""

    store: Path
    encoded: int
    reused: int
    bad_photos: list[BadPhoto]


def _show(result: Extraction, *, as_json: AsJson = False) -> None:
    _warn_of_bad_photos(result)
    if as_json:
        show_json(asdict(result))
        return
    show(
        plain(
            f"{counted(result.encoded + result.reused, 'photo')} in {result.store}: "
            f"{result.encoded:,} encoded now, {result.reused:,} already there, "
            f"{len(result.bad_photos):,} bad."
        )
    )


@command(_show, reads=("data", "encoder", "describer"), skip=RECIPE_PARTS)
def extract(
    *,
    data: Data = None,
    backbone: Annotated[
        str | None,
        Setting(
            "encoder.backbone",
            "NAME",
            "A torchvision ResNet, or a timm or transformers model. Default: resnet152",
        ),
    ] = None,
    weights: Annotated[
        str | None,
        Setting("encoder.weights", "FILE_OR_HUB_NAME", "Other weights for the backbone."),
    ] = None,
    encoder: Annotated[
        str | None,
        Setting("encoder.name", "NAME", "An encoder plugin, such as arel. Default: backbone"),
    ] = None,
    limit: Limit = None,
    settings: "Config",
) -> Extraction:
    """Turn a dataset's photos into stored features. Repeat the command to resume it."""
    return _extract(settings)


def _extract(settings: "Config") -> Extraction:
    """Encode the photos that the store lacks. Bad photos are tried again every time."""
    from storyctl import registry
    from storyctl.data.dataset import DataOptions, first_albums, open_dataset
    from storyctl.features.encoding import build_encoder
    from storyctl.files.atomic import check_outputs
    from storyctl.generation.describer import Describer
    from storyctl.storage.features import FEATURES_FOLDER, record_for_store, store_path

    check_outputs(inputs=(), folders=[resolve(FEATURES_FOLDER)])
    data = settings.options("data", DataOptions)
    dataset = open_dataset(
        data.path or resolve("data"),
        reader_name=data.reader,
        columns=data.columns,
        shared_albums=data.shared_albums,
    )
    dataset = replace(dataset, stories=first_albums(dataset.stories, data.limit))
    photos = dataset.photos()
    options = settings.section("encoder")
    name = str(options.pop("name", registry.default_name("encoder", "extract")))
    with current_group().main_first():
        encoder = build_encoder(name, options)
    undescribed: dict[Photo, str] = {}
    if encoder.reads_descriptions:
        stories, undescribed = Describer(settings.section("describer")).describe(dataset.stories)
        dataset = replace(dataset, stories=stories)
        # Two stories may describe one photo differently.
        photos = list(dict.fromkeys(photo for story in stories for photo in story.photos))
    else:
        settings.refuse_unused(["describer"], f"the encoder {name} reads no descriptions")
    record = record_for_store(name, encoder)
    path = store_path(record)
    note(f"Features: {path} ({record.description}).")

    with _writable_store(path, record, encoder) as store:
        missing = [photo for photo in photos if not store.is_current(photo)]
        reused = len(photos) - len(missing)
        if reused and missing:
            note(f"Resuming: {reused:,} of {counted(len(photos), 'photo')} are already stored.")
        if reused and not (record.imported or record.reads_descriptions):
            _warn_of_unverified(photos, set(missing))
        reasons = _encode_shares(store, encoder, missing, reused) | undescribed
        bad_photos = _with_their_stories(reasons, dataset)
        if len(bad_photos) == len(photos):
            raise _nothing_usable(bad_photos, dataset, imported=record.imported)
        for photo in photos:
            store.manifest.bad_photos.pop(photo.id, None)
        store.manifest.bad_photos |= {
            photo.id: unresolve(reason) for photo, reason in reasons.items()
        }
        store.manifest.data = unresolve(dataset.path)
        store.save_manifest()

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


def _encode_shares(
    store: "FeatureStore", encoder: "Encoder", photos: "list[Photo]", reused: int
) -> "dict[Photo, str]":
    from storyctl.features.encoding import encode_into

    group = current_group()
    # This also holds back every process's shards until all have seen what is missing.
    group.require_same((len(photos), encoder.batch_size), "the photos to encode")
    own = [photo for batch in group.share_batches(photos, encoder.batch_size) for photo in batch]
    found = group.gather(encode_into(store, encoder, own, already_done=reused // group.size))
    return {photo: bad[photo] for photo in photos for bad in found if photo in bad}


@contextmanager
def _writable_store(
    path: Path, record: "EncoderRecord", encoder: "Encoder"
) -> "Iterator[FeatureStore]":
    from storyctl.files.atomic import lock_folder
    from storyctl.storage.features import FeatureStore

    group = current_group()
    group.require_same(record.fingerprint, "the encoder")
    with lock_folder(path):
        with group.main_first():
            store = FeatureStore(path) if FeatureStore.exists(path) else None
            if store is None or not all((path / f).exists() for f in store.encoder.files.values()):
                record.copy_files(encoder, path)
                store = FeatureStore.create(path, record)
        try:
            yield store
        finally:
            # `train` takes the latest store, which must not be the husk of a failed attempt.
            if group.is_main and store.is_empty:
                shutil.rmtree(path, ignore_errors=True)


def _warn_of_unverified(photos: "list[Photo]", missing: "set[Photo]") -> None:
    absent = [
        p.id for p in photos if p not in missing and not (p.path and os.access(p.path, os.R_OK))
    ]
    if absent:
        warn(
            f"There is no file for {counted(len(absent), 'photo')} ({name_some(absent)}), "
            "so the features stored earlier under the same ids are used unchecked."
        )


def _nothing_usable(bad: list[BadPhoto], dataset: "Dataset", *, imported: bool) -> StoryctlError:
    where_photos_go = (
        "Put the photos at their paths, which are relative to the file, "
        "or in any folder below the dataset's own."
    )
    return StoryctlError(
        f"No photo of {dataset.path} can be used. "
        f"The first of {len(bad):,} is {bad[0].path or bad[0].id}: {bad[0].reason}.",
        hint="Check that the features belong to this dataset." if imported else where_photos_go,
    )


def _with_their_stories(reasons: "dict[Photo, str]", dataset: "Dataset") -> list[BadPhoto]:
    touched = dataset.stories_with(reasons)
    return [
        BadPhoto(id=photo.id, path=photo.path, reason=unresolve(reason), stories=touched[photo])
        for photo, reason in reasons.items()
    ]


def _warn_of_bad_photos(result: Extraction) -> None:
    for bad in result.bad_photos[:_MOST_BAD_PHOTOS_SHOWN]:
        warn(f"Bad photo {bad.path or bad.id}: {bad.reason}. Stories: {', '.join(bad.stories)}.")
    if (unshown := len(result.bad_photos) - _MOST_BAD_PHOTOS_SHOWN) > 0:
        warn(f"{counted(unshown, 'more bad photo')}. Add --json to list them all.")
    if result.bad_photos:
        warn(
            "Policy: `train` leaves out the stories with a bad photo. `sample` keeps every story, "
            "shows the model the nearest good photo instead, and records that. "
            "Replace the files and repeat this command to add them."
        )
