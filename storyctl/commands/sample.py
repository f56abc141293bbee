"""The `sample` command, and `load`, which takes the flags that choose its model."""

import inspect
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands import flags
from storyctl.commands.flags import Setting, command, option, setting_of
from storyctl.commands.show import check_page, save_page
from storyctl.errors import StoryctlError, counted
from storyctl.output.console import show_json, show_stories
from storyctl.processes import current_group
from storyctl.reporting import note
from storyctl.scoring import defaults
from storyctl.workspace import PathLike, in_workspace, resolve, workspace_folder

if TYPE_CHECKING:
    from storyctl.config import Assignments, Config
    from storyctl.generation.storyteller import Storyteller
    from storyctl.storage.predictions import Predictions

_SHOWN_BESIDE_A_FILE = 3
_SETTINGS = ("data", "decoder", "generator", "describer", "search", "reward")


def _show(result: "Predictions", *, output: Path | None, as_json: flags.AsJson = False) -> None:
    if as_json:
        show_json(result.document())
        return
    shown = result.stories[: _SHOWN_BESIDE_A_FILE if output and not result.has_own_photos else None]
    show_stories(shown)
    if len(shown) < len(result.stories):
        note(
            f"These are {len(shown)} of {len(result.stories):,}. `storyctl show {output}` has all."
        )


@command(_show, check=check_page, reads=_SETTINGS)
def sample(
    photos: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PHOTO_OR_FOLDER]...",
            help="Loose photos make one story, and so does each folder. Default: a dataset's split",
        ),
    ] = None,
    *,
    about: Annotated[str | None, option("TEXT", "Who is in the photos, where and why.")] = None,
    tone: Annotated[str | None, Setting("decoder.tone", "TEXT", "Such as funny or warm.")] = None,
    pick: Annotated[int | None, option("N", "Tell N unlike photos that span each album.")] = None,
    order: Annotated[
        str | None, option("time|name", "Default: time, where all of a folder's photos have one")
    ] = None,
    run: Annotated[Path | None, option("DIR", "Default: the latest under runs/")] = None,
    model: Annotated[
        str | None, option("HUB_NAME", "A pretrained model, or `default` for our storyteller.")
    ] = None,
    generator: Annotated[
        str | None,
        Setting("generator.name", "NAME", "A generator plugin, which writes in place of a run."),
    ] = None,
    endpoint: Annotated[
        str | None,
        Setting(
            "generator.endpoint",
            "URL",
            "An OpenAI-compatible server that has --model. It gets the photos.",
        ),
    ] = None,
    mode: Annotated[
        str | None,
        Setting(
            "generator.mode",
            "NAME",
            "photo (one at a time), album (all at once) or describe (first).",
            convert=str.lower,
        ),
    ] = None,
    examples: Annotated[
        int | None,
        Setting("generator.examples", "N", "Show the model this many stories of the train split."),
    ] = None,
    prompt: Annotated[
        str | None, Setting("decoder.prompt", "TEXT", "What to ask a pretrained model for.")
    ] = None,
    describe: Annotated[
        list[str] | None, option("PHOTO=TEXT", "Say yourself what a photo shows. Repeat for more.")
    ] = None,
    descriptions: Annotated[
        Path | None, option("FILE", "Use the descriptions in these saved, edited predictions.")
    ] = None,
    accept_refusals: Annotated[
        bool,
        typer.Option("--accept-refusals", help="Leave empty the stories that a model refuses."),
    ] = False,
    trust_remote_code: flags.TrustRemoteCode = False,
    data: flags.Data = None,
    split: Annotated[str | None, option("NAME", "Default: test, or else val")] = None,
    limit: flags.Limit = None,
    features: flags.FeatureFolder = None,
    output: Annotated[Path | None, option("FILE", "Save predictions, to edit or score.")] = None,
    html: flags.Html = None,
    html_stories: flags.HtmlStories = defaults.HTML_STORIES,
    samples: Annotated[
        int | None, Setting("search.samples", "N", "Sample this many for each story.")
    ] = None,
    rerank: Annotated[
        list[str] | None,
        Setting(
            "search.rerank",
            "REWARD",
            "Keep the best sample by this reward, or NAME=WEIGHT. Repeat for a mix.",
        ),
    ] = None,
    greedy: Annotated[
        bool,
        Setting(
            "search.method",
            help="Take the likeliest word.",
            flag="--greedy",
            convert=lambda _: "greedy",
        ),
    ] = False,
    beam: Annotated[int | None, Setting("search.beam", "N", "The beam's width. Default: 5")] = None,
    temperature: Annotated[
        float | None, Setting("search.temperature", "T", "Sample at this temperature.")
    ] = None,
    top_k: Annotated[
        int | None, Setting("search.top_k", "K", "Sample from the K likeliest words.")
    ] = None,
    top_p: Annotated[
        float | None, Setting("search.top_p", "P", "Sample from the nucleus of mass P.")
    ] = None,
    seed: Annotated[int | None, Setting("search.seed", "N", "For sampling. Default: 0")] = None,
    min_length: Annotated[
        int | None, Setting("search.min_length", "N", "Tokens a sentence. Default: 5")
    ] = None,
    max_length: Annotated[
        int | None, Setting("search.max_length", "N", "Tokens a sentence. Default: 100")
    ] = None,
    length_penalty: Annotated[
        float | None,
        Setting(
            "search.length_penalty", "A", "The beam divides by length to this power. Default: 1"
        ),
    ] = None,
    block_ngrams: Annotated[
        int | None, Setting("search.block_ngrams", "N", "Repeat no N-gram in a story.")
    ] = None,
    sentences: Annotated[
        str | None,
        Setting(
            "search.sentences", "N", "A paragraph's count, or `stop` or `reference` for its source."
        ),
    ] = None,
    attention: Annotated[
        Path | None, option("DIR", "Draw each sentence's attended regions into this folder.")
    ] = None,
    settings: "Config",
) -> "Predictions":
    """Write stories with a pretrained model or a trained run. Either brings its own search."""
    from storyctl.data.own_photos import with_corrections
    from storyctl.files.atomic import check_outputs
    from storyctl.files.text import listing_reads
    from storyctl.generation.loading import find_run
    from storyctl.generation.sampling import dataset_inputs, own_inputs, write_predictions
    from storyctl.storage.edited_predictions import edited_sentences, needs_no_model, read_reworded

    if photos and ((data and not examples) or split or features or limit):
        raise StoryctlError(
            "Photos cannot be named together with --data, --split, --limit or --features.",
            hint="Write about either your own photos or a dataset's split.",
        )
    if not photos and (pick is not None or order):
        raise StoryctlError(
            "--pick and --order are for your own photos, and a dataset's stories keep theirs.",
            hint="Name a folder of photos, or leave out the flag.",
        )
    writers = {"model": model, "generator": generator, "endpoint": endpoint, "mode": mode}
    others = [name for name, given in (writers | {"examples": examples}).items() if given]
    if run and others:
        raise StoryctlError(
            f"Both --run and --{others[0]} choose a writer.", hint="Leave out one of them."
        )
    with listing_reads() as files:
        found = find_run(settings, run, model, may_lack=bool(photos))
        if attention:
            from storyctl.generation.attention import require_attention

            require_attention(found)
        if photos:
            inputs = own_inputs(photos, pick=pick, order=order)
        else:
            inputs = dataset_inputs(settings, split, found)
    # Edited predictions may be written again in place, with the corrections kept in them.
    inputs = inputs._replace(stories=with_corrections(inputs.stories, descriptions, describe))
    read = chain(settings.files, files, (p.path for story in inputs.stories for p in story.photos))
    check_outputs(inputs=read, files=[output], pages=[html], folders=[attention])
    check_outputs(inputs=[descriptions], pages=[html])
    saved = read_reworded(descriptions) if descriptions and photos else None
    has_changes = any([settings.typed(), about, describe, pick, order, run, model, attention])
    if saved and not has_changes and needs_no_model(saved, inputs.stories):
        note(f"Only sentences are edited in {descriptions}, so it stands, as in `storyctl show`.")
        predictions = saved
        if output and current_group().is_main:
            predictions.write(output)
    else:
        if edits := edited_sentences(saved) if saved else {}:
            note(f"Keeping {counted(len(edits), 'edited sentence')} of {descriptions}.")
        if descriptions:
            note(f"The story is written anew. `storyctl show {descriptions}` shows it as it is.")
        predictions = write_predictions(
            settings,
            inputs,
            found or model,
            stores=features or not photos,
            accept_refusals=accept_refusals,
            output=output,
            attention=attention,
            edits=edits,
            about=about,
            corrected=bool(descriptions or describe),
        )
    if html and current_group().is_main:
        save_page(html, predictions, most=html_stories, saved_as=descriptions)
    return predictions


def load(
    name: PathLike = "default",
    *,
    config: PathLike | None = None,
    set: "Assignments | None" = None,
    workspace: PathLike | None = None,
    **keywords: object,
) -> "Storyteller":
    """Open a run, a pretrained model by its name or folder, or the default storyteller.

    The keywords are those flags of `storyctl sample` that stand for a setting, such as `endpoint`,
    `mode`, `prompt` and `tone`.
    """
    from storyctl.config import load_config
    from storyctl.generation.loading import open_generator
    from storyctl.generation.storyteller import Storyteller
    from storyctl.storage.runs import RUNS_FOLDER, Run

    parameters, given = inspect.signature(sample).parameters, {}
    for keyword, value in keywords.items():
        if not (setting := keyword in parameters and setting_of(parameters[keyword])):
            raise TypeError(f"load() got an unexpected keyword argument {keyword!r}")
        if value is not None and value is not False:
            given[setting.key] = setting.convert(value)
    # The storyteller keeps its folder, even if the program later changes its own.
    with in_workspace(workspace or workspace_folder()):
        settings = load_config(config, set or ()).with_flags(given)
        settings.refuse_all_but(_SETTINGS, "load")
        is_run = Run.exists(resolve(name)) or Path(name).parts[:1] == RUNS_FOLDER.parts
        is_run |= name != "default" and Run.exists(resolve(RUNS_FOLDER / name))
        is_served = "generator.endpoint" in given
        source = Run.open(resolve(name)) if is_run and not is_served else str(name)
        return Storyteller(open_generator(settings, source), settings)
