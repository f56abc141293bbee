"""The flags that several commands share, and the mark of a flag that stands for a setting."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

from storyctl.output.tables import Format
from storyctl.scoring.protocols import PROTOCOLS


class Setting(OptionInfo):
    """A flag that gives its value to the setting `key`, after `convert`.

    `metavar` is what the help calls the value. `flag` replaces the name that Typer would make of
    the parameter's. A switch needs it, or Typer adds a `--no-` form.
    """

    def __init__(
        self,
        key: str,
        metavar: str | None = None,
        help: str | None = None,
        *,
        flag: str | None = None,
        convert: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        super().__init__(default=flag or ..., param_decls=(), metavar=metavar, help=help)
        self.key, self.convert = key, convert


def option(metavar: str, help: str, *flag: str, min: float | None = None) -> Any:
    """A flag that takes a value and is no setting."""
    return typer.Option(*flag, metavar=metavar, help=help, min=min)


def _joined(names: str | Sequence[str]) -> str:
    return names if isinstance(names, str) else ",".join(names)


Data = Annotated[
    Path | None, Setting("data.path", "PATH", "A dataset's folder or file. Default: data")
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="TOML settings, laid over storyctl.toml."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as decoder.hidden=512."),
]
Steps = Annotated[int | None, Setting("train.steps", "N", "The most steps that a stage takes.")]
Trackers = Annotated[
    list[str] | None,
    Setting("train.track", "NAME", "Send the curves to tensorboard or wandb too.", convert=_joined),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FeatureFolder = Annotated[
    Path | None, Setting("train.features", "DIR", "A feature store. Default: the latest that fits")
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
    bool,
    Setting(
        "decoder.trust_remote_code",
        help="Let a model run Python code of its own.",
        flag="--trust-remote-code",
    ),
]

# The flags of the commands that score.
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
