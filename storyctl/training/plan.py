"""Settling everything about a training run before any of it is written."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from storyctl import __version__, registry
from storyctl.config import TRAINING_SECTIONS, Config
from storyctl.data.columns import UnclearTableError
from storyctl.data.dataset import DataOptions, Dataset, first_albums, open_dataset
from storyctl.data.run_splits import (
    Seen,
    SplitChoice,
    Splits,
    earlier_splits,
    open_unasked,
    plan_splits,
)
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.loader import FeatureLoader, candidate_stores, complete_store, stores_as_set
from storyctl.generation.generator import describer_settings
from storyctl.records import Photo, Story
from storyctl.reporting import note, quietly, warn
from storyctl.storage.encoder import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl.storage.runs import RUNS_FOLDER, Inputs, Invocation, Run, RunManifest, StageRecord
from storyctl.training.method import Method, choose_method, fitted_to
from storyctl.training.settings import TrainOptions
from storyctl.workspace import resolve, unresolve


@dataclass(frozen=True, kw_only=True)
class TrainPlan(Method):
    """A method with its data: all that a run needs, settled and checked.

    `validation` is the whole split. `training` and `validation_with_photos` lack the stories that
    have a bad photo. `manifest` lacks what depends on the run's folder, such as its system id.
    """

    manifest: RunManifest
    store: FeatureStore | None
    loader: FeatureLoader
    dataset: Dataset
    seen_by_parent: Seen
    training: list[Story]
    validation: list[Story]
    validation_with_photos: list[Story]


def plan_training(config: Config, finds_run: Callable[[TrainPlan], bool]) -> TrainPlan:
    """Settle the plan. It has an earlier release's splits only if it then `finds_run`."""
    options = config.options("train", TrainOptions)
    parent = Run.open(options.warm_start) if options.warm_start else None
    begun = Run.open(options.run) if options.run and Run.exists(options.run) else None
    method = choose_method(config, parent)
    stores, reading = (
        stores_for(config, method, parent or begun),
        config.options("data", DataOptions),
    )
    runs = filter(None, [begun]) if options.run else Run.all_in(RUNS_FOLDER)[0]
    has_earlier_runs = any(run.manifest.data.has_ranked_splits for run in runs)
    dataset, question = _dataset(reading.path or _default_data(stores), reading, has_earlier_runs)
    dataset = replace(dataset, stories=first_albums(dataset.stories, reading.limit))
    dataset.photos()
    choice = SplitChoice(
        options.split,
        options.validation_split,
        is_named="validation_split" in options.model_fields_set,
        hold_out=options.hold_out,
        max_sentences=options.max_sentences,
    )
    settle = partial(_settled, config, method, stores, parent or begun)
    if has_earlier_runs:
        today = None
        with quietly(), suppress(StoryctlError):
            today = None if question else _ids(plan_splits(dataset, reading, choice, parent))
        for splits in earlier_splits(dataset, reading, choice):
            is_found = False
            with quietly(), suppress(StoryctlError):
                is_found = _ids(splits) != today and finds_run(settle(splits))
            if is_found:
                note(
                    "This run is from an earlier release, and keeps the splits that it began with."
                )
                return settle(splits)
    if question:
        raise question
    return settle(plan_splits(dataset, reading, choice, parent))


def _dataset(
    path: Path, reading: DataOptions, has_earlier_runs: bool
) -> tuple[Dataset, UnclearTableError | None]:
    """The dataset, with any question about it that only an earlier release's run may pass over."""
    how: dict[str, Any] = {"reader_name": reading.reader, "shared_albums": reading.shared_albums}
    try:
        return open_dataset(path, columns=reading.columns, **how), None
    except UnclearTableError as question:
        with quietly(), suppress(StoryctlError):
            if has_earlier_runs:
                return open_unasked(path, columns=reading.columns, **how), question
        raise


def _ids(splits: Splits) -> list[list[str]]:
    return [[story.id for story in stories] for stories in (splits.training, splits.validation)]


def _settled(
    config: Config,
    method: Method,
    stores: Sequence[FeatureStore],
    earlier: Run | None,
    splits: Splits,
) -> TrainPlan:
    """The plan for these stories. `earlier` is a run whose features and describer it prefers."""
    options, parent, own_input = method.options, method.parent, method.decoder.own_input()
    dataset, data, data_options = splits.dataset, splits.record, config.options("data", DataOptions)
    training, validation = splits.training, splits.validation
    if untold := [story.id for story in training + validation if not story.sentences]:
        raise StoryctlError(
            f"{dataset.path} has no sentences for {name_some(untold)}.",
            hint='Give them "sentences", or put them in the test split.',
        )
    if not data.held_out:
        config.refuse_unused(["train.hold_out"], "the dataset has a validation split")

    describer = describer_settings(earlier.manifest.describer if earlier else {}, config)
    undescribed: dict[Photo, str] = {}
    if (own_input or (stores[0].encoder if stores else EncoderRecord.none())).reads_descriptions:
        from storyctl.generation.describer import Describer

        described, undescribed = Describer(describer).describe(training + validation)
        training, validation = described[: len(training)], described[len(training) :]
    else:
        config.refuse_unused(["describer"], "this model reads no descriptions")
    photos = _photos_of(training + validation)
    if own_input:
        store, encoder = None, own_input
        loader = _own_loader(photos, own_input, undescribed)
    else:
        store, loader = complete_store(stores, photos, dataset.path, earlier)
        encoder = store.encoder
        method.decoder.require(method.decoder.streams_from(encoder), encoder, store.path)
    training = _without_bad_photos(training, "training", loader, dataset, data_options)
    with_photos = _without_bad_photos(validation, "validation", loader, dataset, data_options)
    training, with_photos = _shortened(training, with_photos, options.max_sentences)

    method = fitted_to(method, config, len(training))
    manifest = RunManifest(
        storyctl=__version__,
        system="",
        seed=options.seed,
        decoder=method.decoder.name,
        decoder_options=method.decoder.options.model_dump(mode="json"),
        fusion=method.decoder.fusion.settings if method.decoder.fusion else {},
        encoder=encoder,
        data=data,
        settings={
            "data": digest([_texts(training, encoder), _texts(with_photos, encoder)]),
            "features": encoder.fingerprint,
            "train": {"precision": options.precision, "from": parent and parent.weights_digest()}
            | ({"standardise": True} if store and method.standardises else {}),
            **method.settings(),
        },
        search=method.search.model_dump(mode="json"),
        limits=method.limits,
        describer={k: v for k, v in describer.items() if k != "trust_remote_code"},
        stages=[StageRecord(name=name) for name in method.stages],
        inputs=_inputs(method, training + with_photos, loader, encoder),
        invocation=_invocation(config, method, dataset, store),
    )
    return TrainPlan(
        **vars(method),
        manifest=manifest,
        store=store,
        loader=loader,
        dataset=dataset,
        seen_by_parent=splits.seen,
        training=training,
        validation=validation,
        validation_with_photos=with_photos,
    )


def stores_for(config: Config, method: Method, earlier: Run | None) -> Sequence[FeatureStore]:
    """The stores that these settings may train on, the likeliest first."""
    if method.decoder.own_input():
        return []
    named = method.options.features
    stores = candidate_stores(named, earlier)
    stores = [store for store in stores if method.decoder.can_read(store.encoder)] or stores
    return stores_as_set(stores, config, is_named=named is not None, run=earlier)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _default_data(stores: Sequence[FeatureStore]) -> Path:
    extracted = stores[0].manifest.data if stores else None
    if resolve("data").exists() or not extracted:
        return resolve("data")
    note(f"There is no ./data, so the dataset is the one last extracted: {extracted}.")
    return resolve(extracted)


def _photos_of(stories: Sequence[Story]) -> list[Photo]:
    return list(dict.fromkeys(photo for story in stories for photo in story.photos))


def _own_loader(
    photos: list[Photo], reads: EncoderRecord, undescribed: dict[Photo, str]
) -> FeatureLoader:
    """The loader of a decoder that reads photos or descriptions itself."""
    loader = FeatureLoader()
    loader.add_described(photos if reads.reads_descriptions else ())
    bad = undescribed if reads.reads_descriptions else loader.add_files(photos)
    for photo, reason in bad.items():
        warn(f"Bad photo {photo.path or photo.id}: {reason}.")
    return loader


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


def _inputs(
    method: Method, stories: list[Story], loader: FeatureLoader, encoder: EncoderRecord
) -> Inputs:
    # Descriptions are in the digest of the texts, and their photos need not even be here.
    photos = [] if encoder.reads_descriptions else _photos_of(stories)
    stamps = [stamp and (stamp.size, stamp.digest) for stamp in map(loader.stamp, photos)]
    codes = {
        f"{kind} {name}": registry.source_digest(kind, name) for kind, name in _plugins(method)
    }
    return Inputs(
        photos=digest(stamps) if any(stamps) else None,
        notes=digest([(n, s.about, s.tone) for n, s in enumerate(stories) if s.about or s.tone]),
        plugins={plugin: code for plugin, code in codes.items() if code},
    )


def _plugins(method: Method) -> Iterator[tuple[str, str]]:
    """The kind and name of each plugin that shapes the weights."""
    yield "decoder", method.decoder.name
    if method.decoder.fusion:
        yield "fusion", method.decoder.fusion.name
    for stage in method.stages.values():
        yield from (("objective", stage.name), ("metric", stage.options.select))
        # A combined reward is named here, and only its parts are in the mix.
        yield from (("reward", name) for name in stage.reward_names)
    yield from (("reward", reward.name) for reward in method.rewards)


def _invocation(
    config: Config, method: Method, dataset: Dataset, store: FeatureStore | None
) -> Invocation:
    """The user's settings, with the choices that were inferred and might another day differ."""
    inferred = {
        "data.path": unresolve(dataset.path),
        "train.features": store and unresolve(store.path),
        **{f"decoder.{k}": getattr(method.decoder.options, k, None) for k in ("model", "revision")},
    }
    settings = config.with_flags(inferred).dotted()
    return Invocation(
        plugins=list(map(str, registry.plugin_files())),
        settings={k: v for k, v in settings.items() if k.partition(".")[0] in TRAINING_SECTIONS},
    )
