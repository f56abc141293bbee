"""`sample`: write stories with a run or a pretrained model, about a split or about bare photos."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from storyctl.config import Assignments, Config, settings_from
from storyctl.data.corrections import Corrections, with_corrections
from storyctl.data.dataset import DataOptions, Dataset, open_dataset
from storyctl.data.fields import canonical_split
from storyctl.data.hold_out import with_hold_out
from storyctl.data.own_photos import sequences_from
from storyctl.errors import StoryctlError, counted
from storyctl.files.cache import cache_folder
from storyctl.files.journal import Journal, digest_of, keeping
from storyctl.files.outputs import check_outputs
from storyctl.files.stamps import stamp_of
from storyctl.files.text import listing_reads
from storyctl.generation.loading import find_run, open_generator
from storyctl.generation.storyteller import Storyteller, model_flags
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.reporting import note, progress, warn
from storyctl.scoring import defaults
from storyctl.scoring.metric import collecting_tallies
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import Run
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
    endpoint: str | None = None,
    mode: str | None = None,
    examples: int | None = None,
    prompt: str | None = None,
    about: str | None = None,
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
    if photos and ((data and not examples) or split or features):
        raise StoryctlError(
            "Photos cannot be named together with --data, --split or --features.",
            hint="Write about either your own photos or a dataset's split.",
        )
    writers = {"model": model, "generator": generator, "endpoint": endpoint}
    others = [
        name for name, given in (writers | {"mode": mode, "examples": examples}).items() if given
    ]
    if run and others:
        raise StoryctlError(
            f"Both --run and --{others[0]} choose a writer.", hint="Leave out one of them."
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
    flags |= model_flags(generator, endpoint, mode, examples, prompt, tone, trust_remote_code)
    with in_workspace(workspace):
        with listing_reads() as files:
            job = _Job(
                settings_from(config, set, flags),
                photos=as_paths(photos),
                run_path=optional_path(run),
                model=model,
                split=split,
                features=optional_path(features),
                attention=optional_path(attention),
            )
        # Edited predictions may be written again in place, with the corrections kept in them.
        stories = with_corrections(job.inputs.stories, optional_path(descriptions), describe)
        paths = (photo.path for story in stories for photo in story.photos)
        check_outputs(inputs=chain(files, paths), files=[output], pages=[html], folders=[attention])
        check_outputs(inputs=[descriptions], pages=[html])
        with job.resuming(optional_path(output)):
            predictions = job.write(stories, about=about, corrected=bool(descriptions or describe))
            if output and current_group().is_main:
                predictions.write(Path(output))
                note(f"Saved {counted(len(predictions.stories), 'story')} to {output}.")
            if html and current_group().is_main:
                from storyctl.comparison.html_report import illustrate_predictions

                illustrate_predictions(Path(html), predictions, most=html_stories)
    return predictions


def write_predictions(
    config: Config, *, run_path: Path | None = None, model: str | None = None, **choices: Any
) -> Predictions:
    """What `sample` returns for these settings, for a workflow that saves it itself."""
    job = _Job(config, run_path=run_path, model=model, **choices)
    with job.resuming(None):
        return job.write(job.inputs.stories, corrected=False)


class _Job:
    """The writer and the inputs of one command, chosen but not yet loaded.

    `attention` is a folder for pictures of the regions that each sentence attended to.
    """

    def __init__(
        self,
        config: Config,
        *,
        photos: Sequence[Path] = (),
        run_path: Path | None = None,
        model: str | None = None,
        split: str | None = None,
        features: Path | None = None,
        attention: Path | None = None,
    ) -> None:
        self._run = run = find_run(config, run_path, model, may_lack=bool(photos))
        if attention:
            from storyctl.generation.attention import require_attention

            require_attention(run)
        data = config.options("data", DataOptions)
        self.inputs = _own_photos(photos) if photos else _from_dataset(data, split, run)
        self._config, self._model, self._attention = config, model, attention
        self._stores = features or not photos
        self._is_strict, self._has_faults = bool(photos) or data.bad_photos == "stop", False

    @contextmanager
    def resuming(self, output: Path | None) -> Iterator[None]:
        """Keep a journal until the block ends well, beside `output` or else in the cache."""
        # Pictures of attention need each story's tokens, which the journal does not hold.
        journal = Journal(None if self._attention else self._journal_path(output))
        if len(journal):
            note(f"Resuming: what {journal.path} holds is not written again.")
        current_group().wait()
        with keeping(journal):
            yield
        if journal.path and self._has_faults:
            note("Repeat the command to try only the failed stories again.")
        elif journal.path and current_group().is_main:
            journal.path.unlink(missing_ok=True)

    def write(
        self, stories: Sequence[Story], *, about: str | None = None, corrected: bool = False
    ) -> Predictions:
        # Importing torch takes some seconds.
        with progress("Starting"):
            generator = open_generator(self._config, self._run or self._model, stores=self._stores)
        with collecting_tallies():
            written = Storyteller(generator, self._config).write(
                stories,
                about=about,
                corrected=corrected,
                is_strict=self._is_strict,
                once=True,
                attention=self._attention,
            )
        self._has_faults = not written.is_whole
        return written.predictions(self.inputs.origin, protocol=self.inputs.protocol)

    def _journal_path(self, output: Path | None) -> Path | None:
        # A run that trains on has other weights under the same name.
        weights = stamp_of(self._run.best_checkpoint()) if self._run else None
        mark = f".{weights.digest[:8]}" if weights else ""
        if output and (output.is_file() or not output.exists()):
            return output.with_name(f"{output.name}{mark}.partial")
        folder = cache_folder() / "unfinished"
        try:
            check_outputs(inputs=(), folders=[folder])
        except StoryctlError as error:
            warn(f"{error.message} If this command is stopped, it will start again.")
            return None
        return folder / f"{digest_of([Path.cwd(), self._model, self.inputs.origin])}{mark}.partial"


def _own_photos(paths: Sequence[Path]) -> _Inputs:
    stories = sequences_from(paths)
    files = {p.id: str(p.path.absolute()) for story in stories for p in story.photos if p.path}
    return _Inputs(stories, {"split": None, "files": files})


def _from_dataset(options: DataOptions, split: str | None, run: Run | None) -> _Inputs:
    path, reader = options.path, options.reader
    columns: dict[Any, str] = options.columns
    if path is None and run and (path := run.dataset_path()):
        reader, columns = reader or run.manifest.data.reader, columns or run.manifest.data.columns
    dataset = open_dataset(path or Path("data"), reader_name=reader, columns=columns)
    dataset.photos()
    if run:
        dataset = with_hold_out(dataset, run.manifest.data)
    split = canonical_split(split) if split else _default_split(dataset, run)
    record: dict[str, Any] = {"split": split, "data": str(dataset.path.absolute())}
    record |= {"columns": columns} if columns else {}
    return _Inputs(dataset.split(split), record, dataset.protocol)


def _default_split(dataset: Dataset, run: Run | None) -> str:
    preferred = ("test", run.manifest.data.validation_split if run else "val", *dataset.splits)
    split = next(name for name in preferred if name in dataset.splits)
    note(f"Split: {split}.")
    return split
