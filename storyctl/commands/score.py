"""The `storyctl score` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands import scoring_flags as scoring
from storyctl.commands.flags import AsJson, Assignments, ConfigFile, Photos
from storyctl.errors import counted
from storyctl.output.console import show_json
from storyctl.output.tables import Format, Table, show_tables
from storyctl.scoring import defaults
from storyctl.scoring.findings import summary_lines
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.scoring.titles import title

if TYPE_CHECKING:
    from storyctl.scoring.score import ScoreResult


def score(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="Predictions (JSON, JSON Lines, CSV, TSV) or a run."),
    ],
    references: scoring.References = None,
    protocol: scoring.Protocol = None,
    metrics: scoring.Metrics = None,
    verbatim: scoring.Verbatim = False,
    clean: scoring.Clean = False,
    subset: scoring.Subset = False,
    per_item: scoring.PerItem = False,
    split: scoring.Split = None,
    template: scoring.Template = None,
    data: Photos = None,
    photos_from: scoring.PhotosFrom = None,
    engine: scoring.Engine = defaults.ENGINE,
    timeout: scoring.Timeout = defaults.TIMEOUT,
    corenlp: scoring.CoreNlp = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    output_format: scoring.OutputFormat = Format.RICH,
    as_json: AsJson = False,
) -> None:
    """Score one system's stories against human ones."""
    from storyctl.scoring.score import score as score_predictions

    result = score_predictions(
        file,
        references=references,
        protocol=protocol,
        metrics=metrics,
        options=scoring.metric_options(config, assignments, corenlp),
        verbatim=verbatim,
        clean=clean,
        subset=subset,
        per_item=per_item,
        split=split,
        template=template,
        data=data,
        photos_from=photos_from,
        engine=engine,
        timeout=timeout,
    )
    if as_json or output_format is Format.JSON:
        show_json(scoring.as_document(result, per_item=per_item))
    else:
        is_csv = output_format is Format.CSV
        items = _items_table(result, is_csv=is_csv) if per_item else None
        show_tables(_scores_table(result, is_csv=is_csv), items, output_format)
    scoring.raise_failures(result.failures)


def _scores_table(result: "ScoreResult", *, is_csv: bool) -> Table:
    items = counted(result.items, PROTOCOLS[result.protocol].item_noun)
    names = result.scores if is_csv else map(title, result.scores)
    return Table(
        header=("metric", "score") if is_csv else ("Metric", "Score"),
        rows=list(zip(names, result.scores.values(), strict=True)),
        notes=[
            *summary_lines(result.checks),
            f"{items} under {result.protocol}. Report the scores with their signature:",
        ],
        signature=result.signature,
    )


def _items_table(result: "ScoreResult", *, is_csv: bool) -> Table:
    return Table(
        header=("id", *result.scores) if is_csv else ("Item", *map(title, result.scores)),
        rows=[(item, *map(scores.get, result.scores)) for item, scores in result.per_item.items()],
        signature=result.signature if is_csv else None,
    )
