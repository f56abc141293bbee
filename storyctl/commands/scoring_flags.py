"""The flags and wording that `score` and `compare` share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from storyctl.errors import StoryctlError
from storyctl.output.tables import Format
from storyctl.scoring.protocols import PROTOCOLS

References = Annotated[
    list[Path] | None,
    typer.Option(
        "--references",
        metavar="FILE",
        help="The human stories: a file or a dataset's folder. Repeat it for several. "
        "Default: those in the predictions",
    ),
]
Protocol = Annotated[
    str | None,
    typer.Option("--protocol", metavar="NAME", help=f"{', '.join(PROTOCOLS)}. Default: inferred"),
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric",
        metavar="NAME",
        help="A metric from `storyctl plugins`, one score such as bleu-4, `diagnostics` or "
        "`default`. Repeat it for several. Default: bleu, meteor, rouge-l, cider",
    ),
]
Verbatim = Annotated[
    bool, typer.Option("--verbatim", help="Take text exactly as stored, without tokenising it.")
]
Clean = Annotated[
    bool,
    typer.Option("--clean", help="Take out titles, Markdown, reasoning and special tokens first."),
]
PhotosFrom = Annotated[
    list[Path] | None,
    typer.Option(
        "--photos-from",
        metavar="FILE",
        help="Which photos each story tells, where the predictions name only albums.",
    ),
]
Subset = Annotated[bool, typer.Option("--subset", help="Score only the ids on both sides.")]
PerItem = Annotated[bool, typer.Option("--per-item", help="Also give each item's scores.")]
Split = Annotated[
    str | None,
    typer.Option(
        "--split", metavar="NAME", help="The references' split. Default: the predictions' own"
    ),
]
Template = Annotated[
    Path | None,
    typer.Option("--template", metavar="FILE", help="The VIST challenge's list of sequences."),
]
Engine = Annotated[
    str,
    typer.Option(
        "--engine", metavar="NAME", help="native, or reference for pycocoevalcap and its Java."
    ),
]
Timeout = Annotated[
    float,
    typer.Option(
        "--timeout", metavar="SECONDS", min=0.001, help="How long the reference engine's Java gets."
    ),
]
CoreNlp = Annotated[
    Path | None,
    typer.Option("--corenlp", metavar="DIR", help="A folder with SPICE's CoreNLP 3.6.0 jars."),
]
OutputFormat = Annotated[
    Format,
    typer.Option(
        "--format", metavar="NAME", case_sensitive=False, help="rich, json, markdown, latex or csv."
    ),
]


def metric_options(
    config: Path | None, assignments: list[str] | None, corenlp: Path | None
) -> dict[str, Any]:
    from storyctl.config import load_config

    settings = load_config(config, assignments or ())
    return settings.with_flags({"metric.spice.corenlp": corenlp}).section("metric")


def as_document(result: object, *, per_item: bool) -> dict[str, Any]:
    return {key: value for key, value in vars(result).items() if per_item or key != "per_item"}


def raise_failures(failures: Mapping[str, str]) -> None:
    """End with the reasons why metrics failed, once the other scores have been printed."""
    by_reason: dict[str, list[str]] = {}
    for metric, reason in failures.items():
        by_reason.setdefault(reason, []).append(metric)
    if by_reason:
        raise StoryctlError(
            "\n".join(f"No score for {', '.join(names)}. {why}" for why, names in by_reason.items())
        )
