"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    Path | None,
    typer.Option("--data", metavar="PATH", help="A dataset's folder or file. Default: data"),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="TOML settings, laid over storyctl.toml."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as decoder.hidden=512."),
]
Steps = Annotated[
    int | None, typer.Option("--steps", metavar="N", help="The most steps that a stage takes.")
]
Trackers = Annotated[
    list[str] | None,
    typer.Option("--track", metavar="NAME", help="Send the curves to tensorboard or wandb too."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FeatureFolder = Annotated[
    Path | None,
    typer.Option(
        "--features", metavar="DIR", help="A feature store. Default: the latest that fits"
    ),
]
Photos = Annotated[
    Path | None,
    typer.Option("--data", metavar="PATH", help="A dataset or a folder, for the photos."),
]
Html = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Save a page of the stories with their photos."),
]
HtmlStories = Annotated[
    int, typer.Option("--html-stories", metavar="N", min=1, help="The most stories on that page.")
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let a model run Python code of its own.")
]
