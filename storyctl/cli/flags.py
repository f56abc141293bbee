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
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FeatureFolder = Annotated[
    Path | None,
    typer.Option(
        "--features", metavar="DIR", help="A feature store. Default: the latest that fits"
    ),
]
