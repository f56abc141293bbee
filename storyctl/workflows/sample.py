"""`sample`: write stories with a run or a pretrained model, about a split or about bare photos."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from storyctl.config import Assignments, Config, settings_from
from storyctl.data.corrections import Corrections, with_corrections
from storyctl.data.dataset import DataOptions, Dataset, open_dataset
from storyctl.data.photo_arguments import sequences_from
from storyctl.errors import StoryctlError, counted
from storyctl.formats.fields import canonical_split
from storyctl.generation.choice import choose_generator
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.reporting import note, progress
from storyctl.scoring import defaults
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import RUNS_FOLDER, Run
from storyctl.workflows.storyteller import Storyteller, model_flags, run_generator
from storyctl.workflows.train.splits import with_hold_out
from storyctl.workspace import PathLike, as_paths, in_workspace, optional_path


class _Inputs(NamedTuple):
    """The photo sequences to write about. `origin` says where they are from."""

    stories: list[Story]
    origin: dict[str, Any]
    protocol: str | None = None


def sample(
    photos: PathLike | Sequence[PathLike] | None = None,
    *,
    run: PathLike | None = None,
    model: str | None = None,
    generator: str | None = None,
    prompt: str | None = None,
    tone: str | None = None,
    describe: Corrections | None = None,
    descriptions: PathLike | None = None,
    trust_remote_code: bool = False,
    data: PathLike | None = None,
    split: str | None = None,
    features: PathLike | None = None,
    output: PathLike | None = None,
    html: PathLike | None = None,
    html_stories: int = defaults.HTML_STORIES,
    samples: int | None = None,
    rerank: str | Sequence[str] | None = None,
    greedy: bool = False,
    beam: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    length_penalty: float | None = None,
    block_ngrams: int | None = None,
    sentences: int | str | None = None,
    attention: PathLike | None = None,
    config: PathLike | None = None,
    set: Assignments | None = None,
    workspace: PathLike | None = None,
) -> Predictions:
    """Write stories as `storyctl sample` does; the keywords are its flags."""
    if photos and (data or split or features):
        raise StoryctlError(
            "Photos cannot be named together with --data, --split or --features.",
            hint="Write about either your own photos or a dataset's split.",
        )
    if run and (model or generator):
        raise StoryctlError(
            f"Both --run and --{'model' if model else 'generator'} name a writer.",
            hint="Leave out one of them.",
        )
    search = {
        "samples": samples,
        "rerank": rerank or None,
        "method": "greedy" if greedy else None,
        "beam": beam,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
        "min_length": min_length,
        "max_length": max_length,
        "length_penalty": length_penalty,
        "block_ngrams": block_ngrams,
        "sentences": sentences,
    }
    flags = {"data.path": data} | {f"search.{key}": value for key, value in search.items()}
    flags |= model_flags(generator, prompt, tone, trust_remote_code)
    with in_workspace(workspace):
        predictions = write_predictions(
            settings_from(config, set, flags),
            photos=as_paths(photos),
            run_path=optional_path(run),
            model=model,
            split=split,
            features=optional_path(features),
            attention=optional_path(attention),
            descriptions=optional_path(descriptions),
            describe=describe,
        )
        if output and current_group().is_main:
            predictions.write(Path(output))
            note(f"Saved {counted(len(predictions.stories), 'story')} to {output}.")
        if html and current_group().is_main:
            from storyctl.workflows.html_report import illustrate_predictions

            illustrate_predictions(Path(html), predictions, most=html_stories)
    return predictions


def write_predictions(
    config: Config,
    *,
    photos: Sequence[Path] = (),
    run_path: Path | None = None,
    model: str | None = None,
    split: str | None = None,
    features: Path | None = None,
    attention: Path | None = None,
    descriptions: Path | None = None,
    describe: Corrections | None = None,
) -> Predictions:
    """`attention` is a folder for pictures of the regions that each sentence attended to."""
    is_named = model or (run_path is None and "name" in config.section("generator"))
    run = None if is_named else _choose_run(run_path, may_lack=bool(photos))
    if attention:
        from storyctl.generation import attention_plots

        attention_plots.require_attention(run)
    data = config.options("data", DataOptions)
    stories, origin, protocol = _own_photos(photos) if photos else _from_dataset(data, split, run)
    # Importing torch takes some seconds.
    with progress("Starting"):
        if run:
            generator = run_generator(run, config, stores=features or not photos)
        else:
            generator = choose_generator(config, model)
    storyteller = Storyteller(generator, config)
    with storyteller.writing(
        with_corrections(stories, descriptions, describe),
        {},
        is_strict=bool(photos) or data.bad_photos == "stop",
        corrected=bool(descriptions or describe),
        once=True,
    ) as (writer, inputs):
        generated = writer.generate(inputs)
        if attention and current_group().is_main:
            attention_plots.draw_attention(generator, generated, attention)
    origin |= storyteller.describer_record
    return writer.predictions(inputs, generated, origin, protocol=protocol)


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
    return Run.open(path)


def _own_photos(paths: Sequence[Path]) -> _Inputs:
    stories = sequences_from(paths)
    files = {p.id: str(p.path.absolute()) for story in stories for p in story.photos if p.path}
    return _Inputs(stories, {"split": None, "files": files})


def _from_dataset(options: DataOptions, split: str | None, run: Run | None) -> _Inputs:
    path, reader = options.path, options.reader
    if path is None and run and Path(run.manifest.data.path).exists():
        path, reader = Path(run.manifest.data.path), reader or run.manifest.data.reader
    dataset = open_dataset(path or Path("data"), reader_name=reader)
    dataset.photos()
    if run:
        dataset = with_hold_out(dataset, run.manifest.data)
    split = canonical_split(split) if split else _default_split(dataset, run)
    record = {"split": split, "data": str(dataset.path.absolute())}
    return _Inputs(dataset.split(split), record, dataset.protocol)


def _default_split(dataset: Dataset, run: Run | None) -> str:
    preferred = ("test", run.manifest.data.validation_split if run else "val", *dataset.splits)
    split = next(name for name in preferred if name in dataset.splits)
    note(f"Split: {split}.")
    return split
