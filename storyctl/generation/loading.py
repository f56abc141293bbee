"""Choosing what writes, and its search: a run, a pretrained model, a server or the default."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from storyctl import registry
from storyctl.config import Config, load_config
from storyctl.errors import StoryctlError
from storyctl.generation.generator import CORE_SEARCH_KEYS, Generator, StepwiseGenerator
from storyctl.options import parse_options
from storyctl.reporting import note, quietly, warn
from storyctl.search.settings import SearchOptions, search_options
from storyctl.storage.runs import RUNS_FOLDER, Run
from storyctl.workspace import resolve

DEFAULT_MODEL = "default"
"""What `--model` takes for the default storyteller."""

_NAMING_A_GENERATOR = frozenset({"name", "endpoint", "mode", "examples"})
"""The `generator` settings that ask for a generator, and so not for the latest run."""
_NAMING_A_MODEL = frozenset({"model", "revision"})


def find_run(config: Config, path: Path | None, model: str | None, *, may_lack: bool) -> Run | None:
    """The run that `sample` writes with: the one that is named, or else the latest.

    It is None where a model or a generator is named, and with `may_lack` where there is no run.
    """
    # An exported adapter is opened as the run that it also is, and a merged export as a model.
    if model and Run.exists(folder := resolve(model)):
        is_whole = (folder / "config.json").exists()
        if not is_whole or (folder / "adapter_config.json").exists():
            return Run.open(folder)
    if path:
        return Run.open(path)
    if model or _NAMING_A_GENERATOR & config.section("generator").keys():
        return None
    if runs := Run.paths_in(resolve(RUNS_FOLDER)):
        note(f"Run: {runs[0]}, the latest. --model default uses a pretrained model instead.")
        return Run.open(runs[0])
    if may_lack:
        return None
    raise StoryctlError(
        f"There is no run in {RUNS_FOLDER}/.",
        hint="Run `storyctl train` first, name some photos, or add --model default.",
    )


def open_generator(
    config: Config, source: Run | str | None, *, stores: Path | bool = False
) -> Generator:
    """The generator of a run, of a model's name, or else the one that the settings ask for.

    `stores` names the feature store that a run reads, or says whether to look in the workspace's.
    """
    if not isinstance(source, Run):
        return _plugin_for(config, source)
    from storyctl.generation.decoder import RunGenerator

    if not source.manifest.finished:
        warn(f"{source.path} has not finished training; these are its best weights so far.")
    return RunGenerator(source, config.section("decoder"), stores)


def _plugin_for(config: Config, model: str | None) -> Generator:
    """It also takes those `decoder` settings that it has options for, such as the prompt."""
    own, shared = config.section("generator"), config.section("decoder")
    for_a_model = registry.default_name("generator", "model")
    # The workspace's settings may be those of another decoder that is trained there.
    if shared.pop("name", for_a_model) != for_a_model:
        shared = {key: value for key, value in shared.items() if key not in _NAMING_A_MODEL}
    job = "model" if _NAMING_A_MODEL & {*own, *shared} else "sample"
    # A plugin can claim a name for --model. A server's names are its own.
    claimed = {job for entry in registry.available("generator") for job in entry.default_for}
    if f"model:{model}" in claimed and not {"name", "endpoint"} & own.keys():
        job = f"model:{model}"
        shared = {key: value for key, value in shared.items() if key not in _NAMING_A_MODEL}
    elif model not in (None, DEFAULT_MODEL):
        own["model"], job = model, "model"
    name = generator_name(own.pop("name", None), shared | own, job)
    kind = generator_class(name)
    known = kind.Options.model_fields.keys()
    if kind.reads_notes and "tone" not in known:
        # It gets the tone with each request.
        own.pop("tone", None)
        shared.pop("tone", None)
    for flag in ("model", "endpoint", "mode", "examples", "prompt", "tone"):
        if flag not in known and (flag in own or (flag in shared and flag != "model")):
            raise StoryctlError(
                f"The generator {name} takes no {flag}.", hint=f"Leave out --{flag}."
            )
    if unused := shared.keys() - known:
        keys = [f"decoder.{key}" for key in unused]
        config.refuse_unused(keys, f"the generator {name} has no such option")
        note(f"A pretrained model has no use for decoder.{', decoder.'.join(sorted(unused))}.")
    return build_generator(name, {k: v for k, v in shared.items() if k in known} | own)


def generator_name(chosen: str | None, options: Mapping[str, Any], job: str) -> str:
    """The chosen generator or the default for `job`, or whichever it names to stand in for it."""
    name = chosen or registry.default_name(
        "generator", "endpoint" if "endpoint" in options else job
    )
    asked = set()
    while name not in asked:
        asked.add(name)
        with registry.plugin_errors("generator", name):
            name = generator_class(name).stand_in(options) or name
    return name


def generator_class(name: str) -> type[Generator]:
    return registry.load_subclass("generator", name, Generator)


def build_generator(name: str, options: Mapping[str, Any], section: str = "generator") -> Generator:
    kind = generator_class(name)
    with registry.plugin_errors("generator", name):
        generator = kind(parse_options(kind.Options, options, section=section))
    generator.name = name
    return generator


def search_for(generator: Generator, given: Mapping[str, Any]) -> SearchOptions:
    """The user's search settings over the generator's own.

    One that it cannot honour is refused. Those of the workspace's file may be meant for another
    model, so they get a warning instead.
    """
    is_stepwise = isinstance(generator, StepwiseGenerator)
    honoured = {*generator.honours, *CORE_SEARCH_KEYS}
    if is_stepwise or given.get("rerank_by") == "story":
        honoured.add("rerank_by")
    if "seed" not in honoured:
        honoured -= {"samples", "rerank"}
    if refused := [key for key in given if key in SearchOptions.model_fields.keys() - honoured]:
        message = (
            f"The generator {generator.name} cannot honour search.{', search.'.join(refused)}."
        )
        with quietly():
            standing = load_config().section("search")
        if any(standing.get(key) != given[key] for key in refused):
            raise StoryctlError(message, hint=f"It takes: {', '.join(sorted(honoured))}.")
        warn(message)
    search = search_options(
        {k: v for k, v in given.items() if k not in refused}, generator.usual_search
    )
    return search if is_stepwise else search.model_copy(update={"rerank_by": "story"})
