"""One job of writing: finding its photo sequences, and resuming it from a journal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from storyctl.config import Config
from storyctl.data.dataset import DataOptions, Dataset, first_albums, open_dataset
from storyctl.data.own_photos import sequences_from
from storyctl.data.run_splits import as_split_for, open_unasked, stories_for
from storyctl.data.splits import canonical_split
from storyctl.errors import StoryctlError, counted
from storyctl.files.atomic import check_outputs
from storyctl.files.cache import cache_folder
from storyctl.files.journal import Journal, digest_of, keeping
from storyctl.files.stamps import stamp_of
from storyctl.generation.generator import Generator
from storyctl.generation.loading import open_generator
from storyctl.generation.storyteller import Storyteller
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.reporting import collecting_tallies, note, progress, warn
from storyctl.storage.edited_predictions import Edits, put_back, with_checksums
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import Run
from storyctl.workspace import resolve, workspace_folder


class Inputs(NamedTuple):
    """The photo sequences to write about. `origin` says where they are from.

    `bad_photos` is as in the `data` settings.
    """

    stories: list[Story]
    origin: dict[str, Any]
    protocol: str | None = None
    bad_photos: str = "stop"


def own_inputs(paths: Sequence[Path], *, pick: int | None, order: str | None) -> Inputs:
    """The sequences of the photos and folders that a user named."""
    stories = sequences_from(paths, pick=pick, order=order)
    files = {p.id: str(p.path.absolute()) for story in stories for p in story.photos if p.path}
    return Inputs(stories, {"split": None, "files": files})


def dataset_inputs(config: Config, split: str | None, run: Run | None) -> Inputs:
    """A split of the dataset that the settings name, or else of the one that `run` trained on."""
    options = config.options("data", DataOptions)
    path, reader = options.path, options.reader
    columns: dict[Any, str] = options.columns
    if path is None and run and (path := run.dataset_path()):
        reader, columns = reader or run.manifest.data.reader, columns or run.manifest.data.columns
    is_set = "shared_albums" in options.model_fields_set
    shared = options.shared_albums if is_set or not run else run.manifest.data.shared_albums
    is_earlier = run and run.manifest.data.has_ranked_splits and path == run.dataset_path()
    dataset = (open_unasked if is_earlier else open_dataset)(
        path or resolve("data"), reader_name=reader, columns=columns, shared_albums=shared
    )
    dataset.photos()
    if run:
        dataset = as_split_for(run, dataset)
    split = canonical_split(split) if split else _default_split(dataset, run)
    record: dict[str, Any] = {"split": split, "data": str(dataset.path.absolute())}
    record |= {"columns": {**columns, **dataset.columns}} if dataset.columns else {}
    stories = stories_for(run, dataset, split) if run else dataset.split(split)
    if left_out := dataset.splits[split] - len(stories):
        record["left_out_as_seen"] = left_out
    record |= {"limit": options.limit} if options.limit else {}
    stories = first_albums(stories, options.limit)
    return Inputs(stories, record, dataset.protocol, options.bad_photos)


def write_predictions(
    config: Config,
    inputs: Inputs,
    source: Run | str | None,
    *,
    stores: Path | bool,
    accept_refusals: bool = False,
    output: Path | None = None,
    attention: Path | None = None,
    edits: Edits | None = None,
    **telling: Any,
) -> Predictions:
    """Write about `inputs` with a run or a model, and save the predictions if there is an `output`.

    Until then a journal keeps what is written, beside `output` or else in the cache. `stores` goes
    to `open_generator`, and `telling` to `Storyteller.write`. `edits` replace what is written.
    """
    group = current_group()
    # Pictures of attention need each story's tokens, which the journal does not hold.
    journal = Journal(None if attention else _journal_path(output, source, inputs))
    if len(journal):
        note(f"Resuming: what {journal.path} holds is not written again.")
    group.wait()
    # Importing torch takes some seconds.
    with progress("Starting"):
        generator = open_generator(config, source, stores=stores)
    if not config.is_shared:
        _refuse_unused(config, generator, inputs)
    storyteller = Storyteller(generator, config, accept_refusals=accept_refusals)
    with keeping(journal), collecting_tallies():
        written = storyteller.write(
            inputs.stories, bad_photos=inputs.bad_photos, once=True, attention=attention, **telling
        )
    predictions = written.predictions(inputs.origin, protocol=inputs.protocol)
    if predictions.has_own_photos:
        predictions = with_checksums(predictions)
        put_back(edits or {}, predictions)
    if output and group.is_main:
        predictions.write(output)
        note(f"Saved {counted(len(predictions.stories), 'story')} to {output}.")
    if journal.path and written.faults:
        note("Repeat the command to try only the empty stories again.")
    elif journal.path and group.is_main:
        journal.path.unlink(missing_ok=True)
    return predictions


def _refuse_unused(config: Config, generator: Generator, inputs: Inputs) -> None:
    if not generator.reads_descriptions:
        config.refuse_unused(["describer"], "this model reads no descriptions")
    if not config.section("search").get("rerank", generator.usual_search.get("rerank")):
        config.refuse_unused(["reward"], "nothing is reranked", "add --rerank REWARD")
    if all(len(story.photos) > 1 for story in inputs.stories):
        config.refuse_unused(["search.sentences"], "a story has one sentence for each photo")


def _journal_path(output: Path | None, source: Run | str | None, inputs: Inputs) -> Path | None:
    # A run that trains on has other weights under the same name.
    weights = stamp_of(source.best_checkpoint()) if isinstance(source, Run) else None
    mark = f".{weights.digest[:8]}" if weights else ""
    if output and (output.is_file() or not output.exists()):
        return output.with_name(f"{output.name}{mark}.partial")
    folder = cache_folder() / "unfinished"
    try:
        check_outputs(inputs=(), folders=[folder])
    except StoryctlError as error:
        warn(f"{error.message} If this command is stopped, it will start again.")
        return None
    model = None if isinstance(source, Run) else source
    return folder / f"{digest_of([workspace_folder(), model, inputs.origin])}{mark}.partial"


def _default_split(dataset: Dataset, run: Run | None) -> str:
    preferred = ("test", run.manifest.data.validation_split if run else "val", *dataset.splits)
    split = next(name for name in preferred if name in dataset.splits)
    note(f"Split: {split}.")
    return split
