"""Settling everything about a training run before any of it is written."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from storyctl import __version__, registry
from storyctl.config import TRAINING_SECTIONS, Config
from storyctl.data.dataset import DataOptions, Dataset, open_dataset
from storyctl.data.hold_out import plan_splits, with_hold_out
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.loader import FeatureLoader, candidate_stores, complete_store, stores_as_set
from storyctl.generation.describer import Describer, describer_settings
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn
from storyctl.storage.encoder import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl.storage.runs import DataRecord, Invocation, Run, RunManifest, StageRecord
from storyctl.training.method import TrainingSetup, choose_setup
from storyctl.training.resume import (
    default_path,
    digest,
    inputs_of,
    refuse_other_run,
    system_id,
)
from storyctl.training.settings import TrainOptions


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
    own_input, stores = setup.decoder.own_input(), stores_for(config, setup, earlier)

    data_options = config.options("data", DataOptions)
    dataset = open_dataset(
        data_options.path or _default_data(stores),
        reader_name=data_options.reader,
        columns=data_options.columns,
    )
    dataset.photos()
    data = plan_splits(
        dataset,
        data_options,
        split=options.split,
        validation_split=options.validation_split,
        require_validation="validation_split" in options.model_fields_set,
        hold_out=options.hold_out,
        max_sentences=options.max_sentences,
    )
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
        "data": digest([_texts(training, encoder), _texts(measurable, encoder)]),
        "features": encoder.fingerprint,
        "train": {"precision": options.precision, "from": parent and parent.weights_digest()},
        **setup.settings(options.steps),
    }
    limits, search = setup.limits(options.steps), setup.search.model_dump(mode="json")
    # Descriptions are in the digest of the data, and their photos need not even be here.
    inputs = inputs_of(setup, [] if encoder.reads_descriptions else training + measurable, loader)
    path = options.run or default_path(setup.name, settings, options.seed, inputs)
    return TrainPlan(
        path=path,
        manifest=RunManifest(
            storyctl=__version__,
            system=system_id(setup.name, settings, [limits, search], parent, inputs, beside=path),
            seed=options.seed,
            decoder=setup.decoder.name,
            decoder_options=setup.decoder.options.model_dump(mode="json"),
            fusion=setup.decoder.fusion.settings if setup.decoder.fusion else {},
            encoder=encoder,
            data=_seen_from(path, data),
            settings=settings,
            search=search,
            limits=limits,
            describer={k: v for k, v in describer.items() if k != "trust_remote_code"},
            stages=[StageRecord(name=name) for name in setup.stages],
            inputs=inputs,
            invocation=_invocation(config, setup, dataset, store),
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
    refuse_other_run(run, plan.manifest, plan.setup.settings(plan.options.steps, only_changed=True))
    if run.manifest.inputs is None and plan.store and not plan.store.encoder.reads_descriptions:
        photos = dict.fromkeys(photo for story in plan.training for photo in story.photos)
        if replaced := [photo.id for photo in photos if plan.store.versions_of(photo) > 1]:
            warn(
                f"Several files were extracted as {name_some(replaced)}, and {run.path} is from a "
                "release that did not record which it used. If in doubt, name a new --run."
            )


def stores_for(config: Config, setup: TrainingSetup, earlier: Run | None) -> Sequence[FeatureStore]:
    """The stores that these settings may train on, the likeliest first."""
    if setup.decoder.own_input():
        return []
    named = config.options("train", TrainOptions).features
    stores = candidate_stores(named, earlier)
    stores = [store for store in stores if setup.decoder.can_read(store.encoder)] or stores
    return stores_as_set(stores, config, is_named=named is not None, run=earlier)


def _seen_from(run: Path, data: DataRecord) -> DataRecord:
    paths = [Path(os.path.normpath(Path(path).absolute())) for path in (data.path, run)]
    if not all(path.is_relative_to(Path.cwd()) for path in paths):
        return data
    return data.model_copy(update={"from_run": Path(os.path.relpath(*paths)).as_posix()})


def _invocation(
    config: Config, setup: TrainingSetup, dataset: Dataset, store: FeatureStore | None
) -> Invocation:
    """The user's settings, with the choices that were inferred and might another day differ."""
    inferred = {
        "data.path": dataset.path,
        "train.features": store and store.path,
        **{f"decoder.{k}": getattr(setup.decoder.options, k, None) for k in ("model", "revision")},
    }
    given = config.with_flags(inferred).dotted()
    return Invocation(
        plugins=list(map(str, registry.plugin_files())),
        settings={k: v for k, v in given.items() if k.partition(".")[0] in TRAINING_SECTIONS},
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
