"""The `storyctl sample` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from storyctl.commands.flags import (
    AsJson,
    Assignments,
    ConfigFile,
    Data,
    FeatureFolder,
    Html,
    HtmlStories,
    TrustRemoteCode,
)
from storyctl.output.console import show_json
from storyctl.output.stories import show_stories
from storyctl.scoring import defaults

_SHOWN_BESIDE_A_FILE = 3


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


def sample(
    photos: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PHOTO_OR_FOLDER]...",
            help="Loose photos make one story, and so does each folder. Default: a dataset's split",
        ),
    ] = None,
    run: Annotated[Path | None, _option("DIR", "Default: the latest under runs/")] = None,
    model: Annotated[
        str | None,
        _option(
            "HUB_NAME",
            "A pretrained model, or `default` for our storyteller.",
        ),
    ] = None,
    generator: Annotated[
        str | None, _option("NAME", "A generator plugin, which writes in place of a run.")
    ] = None,
    endpoint: Annotated[
        str | None,
        _option("URL", "An OpenAI-compatible server that has --model. It gets the photos."),
    ] = None,
    mode: Annotated[
        str | None,
        _option("NAME", "photo (one at a time), album (all at once) or describe (first)."),
    ] = None,
    examples: Annotated[
        int | None, _option("N", "Show the model this many stories of the train split.")
    ] = None,
    prompt: Annotated[str | None, _option("TEXT", "What to ask a pretrained model for.")] = None,
    about: Annotated[str | None, _option("TEXT", "Who is in the photos, where and why.")] = None,
    tone: Annotated[str | None, _option("TEXT", "Its tone, such as funny or wistful.")] = None,
    describe: Annotated[
        list[str] | None, _option("PHOTO=TEXT", "Say yourself what a photo shows. Repeat for more.")
    ] = None,
    descriptions: Annotated[
        Path | None, _option("FILE", "Use the descriptions in these saved, edited predictions.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    data: Data = None,
    split: Annotated[str | None, _option("NAME", "Default: test, or else val")] = None,
    features: FeatureFolder = None,
    output: Annotated[Path | None, _option("FILE", "Save predictions for `score`.")] = None,
    html: Html = None,
    html_stories: HtmlStories = defaults.HTML_STORIES,
    samples: Annotated[int | None, _option("N", "Sample this many for each story.")] = None,
    rerank: Annotated[
        list[str] | None,
        _option("REWARD", "Keep the best sample by this reward, or NAME=WEIGHT. Repeat for a mix."),
    ] = None,
    greedy: Annotated[bool, typer.Option("--greedy", help="Take the likeliest word.")] = False,
    beam: Annotated[int | None, _option("N", "Beam search of this width. Default: 5")] = None,
    temperature: Annotated[float | None, _option("T", "Sample at this temperature.")] = None,
    top_k: Annotated[int | None, _option("K", "Sample from the K likeliest words.")] = None,
    top_p: Annotated[float | None, _option("P", "Sample from the nucleus of mass P.")] = None,
    seed: Annotated[int | None, _option("N", "For sampling. Default: 0")] = None,
    min_length: Annotated[int | None, _option("N", "Tokens a sentence. Default: 5")] = None,
    max_length: Annotated[int | None, _option("N", "Tokens a sentence. Default: 100")] = None,
    length_penalty: Annotated[
        float | None, _option("A", "The beam divides by length to this power. Default: 1")
    ] = None,
    block_ngrams: Annotated[int | None, _option("N", "Repeat no N-gram in a story.")] = None,
    sentences: Annotated[
        str | None, _option("N", "A paragraph's count, or `stop` or `reference` for its source.")
    ] = None,
    attention: Annotated[
        Path | None, _option("DIR", "Draw each sentence's attended regions into this folder.")
    ] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Write stories with a pretrained model or a trained run. Either brings its own search."""
    from storyctl.commands.sample_job import sample as write_stories

    predictions = write_stories(
        photos,
        run=run,
        model=model,
        generator=generator,
        endpoint=endpoint,
        mode=mode,
        examples=examples,
        prompt=prompt,
        about=about,
        tone=tone,
        describe=describe,
        descriptions=descriptions,
        trust_remote_code=trust_remote_code,
        data=data,
        split=split,
        features=features,
        output=output,
        html=html,
        html_stories=html_stories,
        samples=samples,
        rerank=rerank,
        greedy=greedy,
        beam=beam,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        min_length=min_length,
        max_length=max_length,
        length_penalty=length_penalty,
        block_ngrams=block_ngrams,
        sentences=sentences,
        attention=attention,
        config=config,
        set=assignments,
    )
    if as_json:
        show_json(predictions.document())
    else:
        show_stories(predictions.stories[: _SHOWN_BESIDE_A_FILE if output else None])
