"""Features for the photos that a run is to write about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.encoding import build_encoder, encode_into
from storyctl.features.loader import FeatureLoader
from storyctl.records import Photo
from storyctl.reporting import note, warn
from storyctl.storage.encoder_record import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl.storage.runs import Run


@contextmanager
def loader_for(
    photos: list[Photo], stores: Sequence[FeatureStore], run: Run
) -> Iterator[tuple[FeatureLoader, dict[Photo, str]]]:
    """Stored features where there are some, and the run's own encoder for the rest."""
    loader = FeatureLoader()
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
