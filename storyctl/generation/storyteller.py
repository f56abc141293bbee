"""`load`: a run or a pretrained model, kept ready to write about any number of albums."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from storyctl.config import Assignments, Config, settings_from
from storyctl.data.corrections import Corrections, with_corrections
from storyctl.data.dataset import DataOptions
from storyctl.data.own_photos import sequences_from
from storyctl.errors import StoryctlError
from storyctl.files.photos import faults_of
from storyctl.generation.describer import Describer, settings_over
from storyctl.generation.few_shot import choose_examples
from storyctl.generation.generator import Generator
from storyctl.generation.loading import choose_generator, search_for
from storyctl.generation.requests import load_generator, unusable_photos
from storyctl.generation.story_generator import StoryGenerator
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn
from storyctl.search.settings import SearchOptions
from storyctl.storage.runs import RUNS_FOLDER, Run
from storyctl.workspace import PathLike, as_paths, in_workspace


class Storyteller:
    """A generator with its describer, as `load` returns it. Each is loaded on first use."""

    def __init__(self, generator: Generator, config: Config) -> None:
        self._generator, self._config, self._workspace = generator, config, Path.cwd()
        self._describer = Describer(settings_over(generator.describer, config))
        self._is_loaded = False

    def generate(
        self,
        photos: PathLike | Sequence[PathLike],
        *,
        describe: Corrections | None = None,
        **search: Any,
    ) -> Story:
        """Write a story about some photos or a folder, or a paragraph about one photo.

        `describe` maps photos to descriptions of your own. The other keywords are `search`
        settings, such as `beam`, `temperature` or `sentences`.
        """
        with in_workspace(self._workspace):
            inputs = with_corrections(sequences_from(as_paths(photos)), None, describe)
            if len(inputs) != 1 or (search.get("samples", 1) != 1 and not search.get("rerank")):
                raise StoryctlError(
                    "generate writes exactly one story.",
                    hint="Give it photos or one folder. `sample` writes several stories.",
                )
            with self.writing(inputs, search, is_strict=True, corrected=bool(describe)) as ready:
                writer, described = ready
                return writer.generate(described).stories[0]

    @property
    def describer_record(self) -> dict[str, Any]:
        return {"describer": self._describer.record} if self._describer.record else {}

    @property
    def failed_to_describe(self) -> bool:
        return self._describer.has_failed

    @contextmanager
    def writing(
        self,
        inputs: Sequence[Story],
        search: Mapping[str, Any],
        *,
        is_strict: bool,
        corrected: bool,
        once: bool = False,
    ) -> Iterator[tuple[StoryGenerator, Sequence[Story]]]:
        """Yield what writes about `inputs`, and those with their descriptions.

        `is_strict` refuses any bad photo. With `once`, the describer's memory is freed early.
        """
        generator, reranker = self._generator, None
        bad: dict[Photo, str] = {}
        # Whatever may be refused comes before the photos are read, or a model is downloaded.
        given = self._config.overlaid({"search": search}).section("search")
        options = search_for(generator, given)
        if corrected and not generator.reads_descriptions:
            raise StoryctlError(
                "This model does not read descriptions.",
                hint="Leave them out, or use the default storyteller: --model default.",
            )
        if options.rerank:
            from storyctl.generation.reranking import Reranker

            reranker = Reranker(options, self._config.section("reward"), inputs)
        if {"min_length", "max_length"} <= {*generator.honours}:
            _check_lengths(options, given)
        if generator.examples_wanted:
            generator.examples = self._examples(inputs)
        if generator.reads_descriptions:
            inputs, bad = self._describer.describe(inputs, refuse=is_strict)
            if once:
                self._describer.unload()
        photos = list(dict.fromkeys(photo for story in inputs for photo in story.photos))
        with generator.reading([photo for photo in photos if photo not in bad]) as unread:
            bad |= unread
            if bad and (is_strict or len(bad) == len(photos)):
                raise unusable_photos(bad)
            for photo, reason in bad.items():
                warn(f"Bad photo: {photo.path or photo.id} ({reason}).")
            if not self._is_loaded:
                load_generator(generator, "Loading the model")
                self._is_loaded = True
            if "method" in generator.honours:
                note(f"Search: {options.description}.")
            yield StoryGenerator(generator, options, bad, reranker), inputs

    def _examples(self, inputs: Sequence[Story]) -> list[Story]:
        data = self._config.options("data", DataOptions)
        chosen = choose_examples(self._generator.examples_wanted, data, inputs)
        if self._generator.reads_descriptions:
            return self._describer.describe(chosen, refuse=True).stories
        if bad := faults_of([photo for story in chosen for photo in story.photos]):
            raise unusable_photos(bad)
        return chosen


def _check_lengths(options: SearchOptions, given: Mapping[str, Any]) -> None:
    if options.min_length > options.max_length and "min_length" in given:
        warn(
            f"search.min_length ({options.min_length}) is above search.max_length "
            f"({options.max_length}), so every sentence is cut at {options.max_length} tokens."
        )


def load(
    name: PathLike = "default",
    *,
    generator: str | None = None,
    endpoint: str | None = None,
    mode: str | None = None,
    examples: int | None = None,
    prompt: str | None = None,
    tone: str | None = None,
    trust_remote_code: bool = False,
    config: PathLike | None = None,
    set: Assignments | None = None,
    workspace: PathLike | None = None,
) -> Storyteller:
    """Open a run, a pretrained model by its name or folder, or the default storyteller.

    The keywords are the flags of `storyctl sample`.
    """
    with in_workspace(workspace):
        flags = model_flags(generator, endpoint, mode, examples, prompt, tone, trust_remote_code)
        settings = settings_from(config, set, flags)
        path = Path(name)
        is_run = Run.exists(path) or path.parts[:1] == RUNS_FOLDER.parts
        if not endpoint and (is_run or (name != "default" and Run.exists(RUNS_FOLDER / path))):
            return Storyteller(run_generator(Run.open(path), settings, stores=False), settings)
        return Storyteller(choose_generator(settings, str(name)), settings)


def model_flags(
    generator: str | None,
    endpoint: str | None,
    mode: str | None,
    examples: int | None,
    prompt: str | None,
    tone: str | None,
    trust_remote_code: bool,
) -> dict[str, Any]:
    return {
        "generator.name": generator,
        "generator.endpoint": endpoint,
        "generator.mode": mode and mode.lower(),
        "generator.examples": examples,
        "decoder.prompt": prompt,
        "decoder.tone": tone,
        "decoder.trust_remote_code": trust_remote_code or None,
    }


def run_generator(run: Run, config: Config, *, stores: Path | bool) -> Generator:
    """`stores` names the feature store to read, or says whether to look in the workspace's."""
    from storyctl.generation.decoder import RunGenerator

    if not run.manifest.finished:
        warn(f"{run.path} has not finished training; these are its best weights so far.")
    return RunGenerator(run, config.section("decoder"), stores)
