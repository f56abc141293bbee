"""The flags that the commands which score have in common."""

from pathlib import Path
from typing import Annotated

import typer

from storyctl.commands.flags import Setting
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
    bool | None,
    typer.Option(
        "--clean/--no-clean",
        show_default=False,
        help="Take out reasoning, special tokens and Markdown, or keep them. "
        "Default: take them out, unless the text is wanted verbatim",
    ),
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
    Path | None, Setting("metric.spice.corenlp", "DIR", "A folder with SPICE's CoreNLP 3.6.0 jars.")
]
OutputFormat = Annotated[
    Format,
    typer.Option(
        "--format", metavar="NAME", case_sensitive=False, help="rich, json, markdown, latex or csv."
    ),
]
