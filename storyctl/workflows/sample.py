"""`sample`: write stories with a trained run, about a dataset's split or about bare photos."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from storyctl.config import Config
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.fields import canonical_split
from storyctl.nn.device import best_device
from storyctl.nn.feed import Feed
from storyctl.records import Photo
from storyctl.reporting import note, warn
from storyctl.search.settings import search_options
from storyctl.storage.encoder_record import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import RUNS_FOLDER, Run
from storyctl.workflows.attention import draw_attention, require_attention
from storyctl.workflows.dataset import DataOptions, Dataset, open_dataset
from storyctl.workflows.decoders import load_decoder
from storyctl.workflows.encoding import build_encoder, encode_into
from storyctl.workflows.narration import Narrator
from storyctl.workflows.splits import with_hold_out
from storyctl.workflows.store_choice import candidate_stores
from storyctl.workflows.subjects import sequences_from


def sample(
    config: Config,
    *,
    photos: Sequence[Path] = (),
    run_path: Path | None = None,
    split: str | None = None,
    features: Path | None = None,
    attention: Path | None = None,
) -> Predictions:
    """`attention` is a folder for pictures of the regions that each sentence attended to."""
    run = _choose_run(run_path)
    if attention:
        require_attention(run)
    options = search_options(config.section("search"), run.manifest.search)
    data = config.options("data", DataOptions)
    protocol, stores = None, []
    if photos:
        subjects = sequences_from(photos)
    else:
        dataset = _open_dataset(data, run)
        split = canonical_split(split) if split else _default_split(dataset, run)
        subjects, protocol = dataset.split(split), dataset.protocol
        stores = candidate_stores(features, run)
    wanted = list(dict.fromkeys(photo for story in subjects for photo in story.photos))
    decoder = load_decoder(run).to(best_device())
    with _feed_of(wanted, stores, run) as (feed, bad):
        _report_bad_photos(
            bad, refuse=bool(photos) or len(bad) == len(wanted) or data.bad_photos == "stop"
        )
        note(f"Search: {options.description}.")
        narrator = Narrator(run=run, decoder=decoder, feed=feed, options=options)
        narration = narrator.write(subjects)
        if attention:
            draw_attention(narrator, narration, attention)
        return narrator.predictions(subjects, narration, split=split, protocol=protocol)


def _choose_run(path: Path | None) -> Run:
    if path is None:
        if not (runs := Run.paths_in(RUNS_FOLDER)):
            raise StoryctlError(
                f"There is no run in {RUNS_FOLDER}/.",
                hint="Run `storyctl train` first, or name a run with --run.",
            )
        path = runs[0]
        note(f"Run: {path}, the latest.")
    run = Run.open(path)
    if not run.manifest.finished:
        warn(f"{run.path} has not finished training; these are its best weights so far.")
    return run


def _open_dataset(options: DataOptions, run: Run) -> Dataset:
    record = run.manifest.data
    path, reader = options.path, options.reader
    if path is None:
        is_trained_on = Path(record.path).exists()
        path = Path(record.path) if is_trained_on else Path("data")
        reader = reader or (record.reader if is_trained_on else None)
    dataset = open_dataset(path, reader_name=reader)
    dataset.photos()
    return with_hold_out(dataset, record)


def _default_split(dataset: Dataset, run: Run) -> str:
    preferred = ("test", run.manifest.data.validation_split, *dataset.splits)
    split = next(name for name in preferred if name in dataset.splits)
    note(f"Split: {split}.")
    return split


@contextmanager
def _feed_of(
    photos: list[Photo], stores: Sequence[FeatureStore], run: Run
) -> Iterator[tuple[Feed, dict[Photo, str]]]:
    """Stored features where there are some, and the run's own encoder for the rest."""
    feed = Feed()
    bad: dict[Photo, str] = {}
    for store in stores:
        absent = feed.add(store, photos)
        if len(absent) < len(photos):
            note(f"Features: {store.path} ({store.encoder.description}).")
        known = store.manifest.bad_photos
        bad |= {photo: known[photo.id] for photo in absent if photo.id in known}
        photos = [photo for photo in absent if photo not in bad]
    if not photos:
        yield feed, bad
        return
    record = run.manifest.encoder
    if record.imported:
        raise StoryctlError(
            f"{run.path} was trained on imported features of unknown recipe, so it cannot read "
            f"photos, and no store here has {name_some([photo.id for photo in photos], most=3)}.",
            hint=f"Import their features with `storyctl extract --encoder {record.name}`, or "
            "train a run on features from `storyctl extract --backbone NAME`.",
        )
    note(f"Encoding {counted(len(photos), 'photo')} with the run's encoder.")
    encoder = build_encoder(record.name, record.options_in(run.path))
    if (rebuilt := EncoderRecord.of(record.name, encoder)).fingerprint != record.fingerprint:
        raise StoryctlError(
            f"The encoder of {run.path} now has the fingerprint {rebuilt.fingerprint}, "
            f"not {record.fingerprint}: its weights or preprocessing have changed.",
            hint="Restore the weights that its run.json names, or train again.",
        )
    with TemporaryDirectory(prefix="storyctl-") as folder:
        store = FeatureStore.create(Path(folder), record)
        bad |= encode_into(store, encoder, photos)
        feed.add(store, [photo for photo in photos if photo not in bad])
        yield feed, bad


def _report_bad_photos(bad: dict[Photo, str], *, refuse: bool) -> None:
    listed = [f"{photo.path or photo.id} ({reason})" for photo, reason in bad.items()]
    if listed and refuse:
        raise StoryctlError(
            f"{counted(len(bad), 'photo')} cannot be used: {name_some(listed)}.",
            hint="Replace them, or leave them out.",
        )
    for entry in listed:
        warn(f"Bad photo: {entry}.")
