"""`sample`: write stories with a run or a pretrained model, about a split or about bare photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from storyctl import registry
from storyctl.config import Config
from storyctl.data.dataset import DataOptions, Dataset, open_dataset
from storyctl.data.photo_arguments import sequences_from
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.features.on_demand import loader_for
from storyctl.features.store_selection import candidate_stores
from storyctl.formats.fields import canonical_split
from storyctl.generation.attention_plots import draw_attention, require_attention
from storyctl.generation.decoder_loading import DecoderChoice, load_decoder
from storyctl.generation.reranking import Reranker
from storyctl.generation.story_generator import ModelInfo, Narrator
from storyctl.nn.decoder import Decoder
from storyctl.nn.device import best_device
from storyctl.processes import current_group
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn
from storyctl.search.settings import search_options
from storyctl.storage.encoder_record import EncoderRecord
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import RUNS_FOLDER, Run
from storyctl.workflows.train.splits import with_hold_out

_PRETRAINED_DECODER = "vlm"
_PRETRAINED_PARAGRAPH = 4


class _Subjects(NamedTuple):
    """`record` says where they are from."""

    stories: list[Story]
    record: dict[str, Any]
    protocol: str | None = None


def sample(
    config: Config,
    *,
    photos: Sequence[Path] = (),
    run_path: Path | None = None,
    model: str | None = None,
    split: str | None = None,
    features: Path | None = None,
    attention: Path | None = None,
) -> Predictions:
    """`attention` is a folder for pictures of the regions that each sentence attended to."""
    run = None if model else _choose_run(run_path, may_lack=bool(photos))
    if attention:
        require_attention(run)
    data = config.options("data", DataOptions)
    subjects = _own_photos(photos) if photos else _from_dataset(data, split, run)
    usual = run.manifest.search if run else _pretrained_kind().defaults["search"]
    options = search_options(config.section("search"), usual)
    stores = candidate_stores(features, run) if run and not photos else []
    wanted = list(dict.fromkeys(photo for story in subjects.stories for photo in story.photos))
    # Whatever may be refused comes before the photos are encoded, or a model is downloaded.
    trained = load_decoder(run, config.section("decoder")) if run else None
    rewards = config.section("reward")
    reranker = Reranker(options, rewards, subjects.stories) if options.rerank else None
    with loader_for(wanted, stores, run) as (loader, bad):
        _report_bad_photos(
            bad, refuse=bool(photos) or len(bad) == len(wanted) or data.bad_photos == "stop"
        )
        decoder = trained or _pretrained(model, config.section("decoder"))
        note(f"Search: {options.description}.")
        author = _author(run, decoder)
        narrator = Narrator(decoder.to(best_device()), loader, options, author, reranker)
        narration = narrator.write(subjects.stories)
        if attention and current_group().is_main:
            draw_attention(narrator, narration, attention)
    return narrator.predictions(
        subjects.stories, narration, subjects.record, protocol=subjects.protocol
    )


def _choose_run(path: Path | None, *, may_lack: bool) -> Run | None:
    if path is None:
        if not (runs := Run.paths_in(RUNS_FOLDER)):
            if may_lack:
                return None
            raise StoryctlError(
                f"There is no run in {RUNS_FOLDER}/.",
                hint="Run `storyctl train` first, name some photos, or add --model default.",
            )
        path = runs[0]
        note(f"Run: {path}, the latest. --model default uses a pretrained model instead.")
    run = Run.open(path)
    if not run.manifest.finished:
        warn(f"{run.path} has not finished training; these are its best weights so far.")
    return run


def _pretrained_kind() -> type[Decoder[Any]]:
    kind: type[Decoder[Any]] = registry.load("decoder", _PRETRAINED_DECODER)
    return kind


def _pretrained(model: str | None, settings: Mapping[str, Any]) -> Decoder[Any]:
    # The workspace's settings may be those of a decoder that is trained there.
    known = set(_pretrained_kind().Options.model_fields)
    if unused := settings.keys() - known - {"name"}:
        note(f"A pretrained model has no use for decoder.{', decoder.'.join(sorted(unused))}.")
    if settings.get("name", _PRETRAINED_DECODER) != _PRETRAINED_DECODER:
        known -= {"model", "revision"}
    options = {key: value for key, value in settings.items() if key in known} | {"rank": 0}
    if model not in (None, "default"):
        options["model"] = model
    choice = DecoderChoice(_PRETRAINED_DECODER, options)
    return choice.build(choice.kind.fit_tokenizer(choice.options, ()), EncoderRecord.none(), Path())


def _author(run: Run | None, decoder: Decoder[Any]) -> ModelInfo:
    author = ModelInfo.of(run) if run else ModelInfo({}, _PRETRAINED_PARAGRAPH)
    if not decoder.sampling_options:
        return author
    return author._replace(
        source={**author.source, "decoder": decoder.options.model_dump(mode="json")}
    )


def _own_photos(paths: Sequence[Path]) -> _Subjects:
    stories = sequences_from(paths)
    files = {p.id: str(p.path.absolute()) for story in stories for p in story.photos if p.path}
    return _Subjects(stories, {"split": None, "files": files})


def _from_dataset(options: DataOptions, split: str | None, run: Run | None) -> _Subjects:
    path, reader = options.path, options.reader
    if path is None and run and Path(run.manifest.data.path).exists():
        path, reader = Path(run.manifest.data.path), reader or run.manifest.data.reader
    dataset = open_dataset(path or Path("data"), reader_name=reader)
    dataset.photos()
    if run:
        dataset = with_hold_out(dataset, run.manifest.data)
    split = canonical_split(split) if split else _default_split(dataset, run)
    record = {"split": split, "data": str(dataset.path.absolute())}
    return _Subjects(dataset.split(split), record, dataset.protocol)


def _default_split(dataset: Dataset, run: Run | None) -> str:
    preferred = ("test", run.manifest.data.validation_split if run else "val", *dataset.splits)
    split = next(name for name in preferred if name in dataset.splits)
    note(f"Split: {split}.")
    return split


def _report_bad_photos(bad: dict[Photo, str], *, refuse: bool) -> None:
    listed = [f"{photo.path or photo.id} ({reason})" for photo, reason in bad.items()]
    if listed and refuse:
        raise StoryctlError(
            f"{counted(len(bad), 'photo')} cannot be used: {name_some(listed)}.",
            hint="Replace them, or leave them out.",
        )
    for entry in listed:
        warn(f"Bad photo: {entry}.")
