"""Settling everything about a training run before any of it is written."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from storyctl import __version__
from storyctl.config import Config
from storyctl.data.dataset import DataOptions, Dataset, open_dataset
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.loader import FeatureLoader
from storyctl.features.store_selection import candidate_stores, complete_store
from storyctl.generation.describer import Describer, describer_settings
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn
from storyctl.storage.encoder_record import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl.storage.runs import RUNS_FOLDER, Run, RunManifest, StageRecord
from storyctl.training.settings import TrainOptions
from storyctl.workflows.train.setup import TrainingSetup, choose_setup
from storyctl.workflows.train.splits import plan_splits, with_hold_out


@dataclass(frozen=True, kw_only=True)
class TrainPlan:
    """All that a run needs, settled and checked.

    `validation` is the whole split. `training` and `measurable` lack the stories with bad photos.
    """

    path: Path
    manifest: RunManifest
    options: TrainOptions
    setup: TrainingSetup
    parent: Run | None
    store: FeatureStore | None
    loader: FeatureLoader
    protocol: str | None
    training: list[Story]
    validation: list[Story]
    measurable: list[Story]


def plan_training(config: Config) -> TrainPlan:
    options = config.options("train", TrainOptions)
    parent = Run.open(options.warm_start) if options.warm_start else None
    begun = Run.open(options.run) if options.run and Run.exists(options.run) else None
    setup, earlier = choose_setup(config, options, parent), parent or begun
    own_input = setup.decoder.own_input()
    stores = [] if own_input else candidate_stores(options.features, earlier)
    stores = [store for store in stores if setup.decoder.can_read(store.encoder)] or stores

    data_options = config.options("data", DataOptions)
    dataset = open_dataset(
        data_options.path or _default_data(stores), reader_name=data_options.reader
    )
    dataset.photos()
    data = plan_splits(dataset, options, data_options.reader)
    dataset = with_hold_out(dataset, data)
    training, validation = dataset.split(data.train_split), dataset.split(data.validation_split)
    if untold := [story.id for story in training + validation if not story.sentences]:
        raise StoryctlError(
            f"{dataset.path} has no sentences for {name_some(untold)}.",
            hint='Give them "sentences", or put them in the test split.',
        )
    describer = describer_settings(earlier.manifest.describer if earlier else {}, config)
    undescribed: dict[Photo, str] = {}
    if (own_input or (stores[0].encoder if stores else EncoderRecord.none())).reads_descriptions:
        described, undescribed = Describer(describer).describe(training + validation)
        training, validation = described[: len(training)], described[len(training) :]
    photos = list(dict.fromkeys(p for story in training + validation for p in story.photos))
    store, loader, encoder = None, FeatureLoader(), own_input or EncoderRecord.none()
    if own_input:
        loader.add_described(photos if own_input.reads_descriptions else ())
        bad = undescribed if own_input.reads_descriptions else loader.add_files(photos)
        for photo, reason in bad.items():
            warn(f"Bad photo {photo.path or photo.id}: {reason}.")
    else:
        store, loader = complete_store(stores, photos, dataset.path, earlier)
        encoder = store.encoder
        setup.decoder.require(setup.decoder.streams_from(encoder), encoder, store.path)
    training = _without_bad_photos(training, "training", loader, dataset, data_options)
    measurable = _without_bad_photos(validation, "validation", loader, dataset, data_options)
    training, measurable = _shortened(training, measurable, options.max_sentences)

    setup = setup.fitted_to(len(training), options.steps, is_warm=parent is not None)
    settings = {
        "data": _digest([_texts(training, encoder), _texts(measurable, encoder)]),
        "features": encoder.fingerprint,
        "train": {"precision": options.precision, "from": _weights_digest(parent)},
        **setup.settings(options.steps),
    }
    limits, search = setup.limits(options.steps), setup.search.model_dump(mode="json")
    default_path = RUNS_FOLDER / f"{setup.name}-{_digest([settings, options.seed])[:8]}"
    return TrainPlan(
        path=options.run or default_path,
        manifest=RunManifest(
            storyctl=__version__,
            system=f"{setup.name}-{_system_digest(settings, [limits, search], parent)}",
            seed=options.seed,
            decoder=setup.decoder.name,
            decoder_options=setup.decoder.options.model_dump(mode="json"),
            fusion=setup.decoder.fusion.settings if setup.decoder.fusion else {},
            encoder=encoder,
            data=data,
            settings=settings,
            search=search,
            limits=limits,
            describer={k: v for k, v in describer.items() if k != "trust_remote_code"},
            stages=[StageRecord(name=name) for name in setup.stages],
        ),
        options=options,
        setup=setup,
        parent=parent,
        store=store,
        loader=loader,
        protocol=dataset.protocol,
        training=training,
        validation=validation,
        measurable=measurable,
    )


def refuse_other_settings(run: Run, plan: TrainPlan) -> None:
    """A run is resumed only by the settings that began it."""
    old, new = (
        dict(_flattened(manifest.settings)) | {"train.seed": manifest.seed}
        for manifest in (run.manifest, plan.manifest)
    )
    keys = [key for key in old if key in new]
    if old["stages"] == new["stages"]:
        # An option that was added since is not stored while it has its default.
        chosen = _flattened(plan.setup.settings(plan.options.steps, only_changed=True))
        keys = list(dict.fromkeys([*old, *dict(chosen)]))
    changes = [
        "the stories"
        if key == "data"
        else f"{key} ({old.get(key, 'unset')}, now {new.get(key, 'unset')})"
        for key in keys
        if old.get(key) != new.get(key)
    ]
    if changes:
        raise StoryctlError(
            f"{run.path} was begun with other settings: {name_some(changes)}.",
            hint=f"Repeat them to resume it, or name a new --run (with --from {run.path} to "
            "start from its weights).",
        )


def _default_data(stores: Sequence[FeatureStore]) -> Path:
    extracted = stores[0].manifest.data if stores else None
    if Path("data").exists() or not extracted:
        return Path("data")
    note(f"There is no ./data, so the dataset is the one last extracted: {extracted}.")
    return Path(extracted)


def _without_bad_photos(
    stories: list[Story],
    purpose: str,
    loader: FeatureLoader,
    dataset: Dataset,
    options: DataOptions,
) -> list[Story]:
    bad = dict.fromkeys(s.id for s in stories if not all(photo in loader for photo in s.photos))
    described = f"{len(bad):,} of {counted(len(stories), f'{purpose} story')}"
    if bad and (len(bad) == len(stories) or options.bad_photos == "stop"):
        raise StoryctlError(
            f"{described} in {dataset.path} have a bad photo: {name_some(bad)}.",
            hint="`storyctl extract` lists the photos. Replace them, and extract again.",
        )
    if bad:
        warn(f"The loss leaves out {described}, for a bad photo: {name_some(bad)}.")
    return [story for story in stories if story.id not in bad]


def _shortened(
    training: list[Story], validation: list[Story], most: int
) -> tuple[list[Story], list[Story]]:
    def is_long(story: Story) -> bool:
        return len(story.photos) == 1 and len(story.sentences) > most

    def cut(stories: list[Story]) -> list[Story]:
        return [replace(s, sentences=s.sentences[:most]) if is_long(s) else s for s in stories]

    if count := sum(map(is_long, training)):
        note(f"Kept the first {most} sentences of {counted(count, 'longer training paragraph')}.")
    return cut(training), cut(validation)


def _texts(stories: list[Story], encoder: EncoderRecord) -> list[Any]:
    if encoder.reads_descriptions:
        return [(s.photo_ids, s.sentences, [p.description for p in s.photos]) for s in stories]
    return [(story.photo_ids, story.sentences) for story in stories]


def _weights_digest(run: Run | None) -> str | None:
    if run is None:
        return None
    with run.best_checkpoint().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _system_digest(settings: dict[str, Any], others: list[Any], parent: Run | None) -> str:
    # Warm starts from several seeds of one system are themselves one system.
    train = settings["train"] | {"from": parent.manifest.system if parent else None}
    return _digest([settings | {"train": train}, others])[:6]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
