"""`storyctl score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.cli import scoring
from storyctl.cli.console import show_json
from storyctl.cli.flags import AsJson, Assignments, ConfigFile
from storyctl.cli.tables import Format, Table, show_table
from storyctl.errors import counted
from storyctl.scoring import defaults
from storyctl.scoring.protocols import PROTOCOLS

if TYPE_CHECKING:
    from storyctl.workflows.score import ScoreResult


def score(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="Predictions (JSON, JSON Lines, CSV, TSV) or a run."),
    ],
    references: scoring.References = None,
    protocol: scoring.Protocol = None,
    metrics: scoring.Metrics = None,
    verbatim: scoring.Verbatim = False,
    subset: scoring.Subset = False,
    per_item: scoring.PerItem = False,
    split: scoring.Split = None,
    template: scoring.Template = None,
    engine: scoring.Engine = defaults.ENGINE,
    timeout: scoring.Timeout = defaults.TIMEOUT,
    corenlp: scoring.CoreNlp = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    output_format: scoring.OutputFormat = Format.RICH,
    as_json: AsJson = False,
) -> None:
    """Score one system's stories against human ones."""
    from storyctl.workflows.score import score as score_predictions

    result = score_predictions(
        file,
        references=references,
        protocol=protocol,
        metrics=metrics,
        options=scoring.metric_options(config, assignments, corenlp),
        verbatim=verbatim,
        subset=subset,
        split=split,
        template=template,
        engine=engine,
        timeout=timeout,
    )
    if as_json or output_format is Format.JSON:
        show_json({k: v for k, v in vars(result).items() if per_item or k != "per_item"})
    elif output_format is Format.CSV:
        show_table(_csv_table(result, per_item=per_item), output_format)
    else:
        if per_item:
            show_table(_items_table(result), output_format)
            print()
        show_table(_scores_table(result), output_format)
    scoring.raise_failures(result.failures)


def _scores_table(result: "ScoreResult") -> Table:
    items = counted(result.items, PROTOCOLS[result.protocol].item_noun)
    return Table(
        header=("Metric", "Score"),
        rows=[(scoring.title(name), value) for name, value in result.scores.items()],
        notes=[f"{items} under {result.protocol}. Report these scores with their signature:"],
        signature=result.signature,
    )


def _items_table(result: "ScoreResult") -> Table:
    return Table(header=("Item", *map(scoring.title, result.scores)), rows=_item_rows(result))


def _csv_table(result: "ScoreResult", *, per_item: bool) -> Table:
    if per_item:
        header, rows = ("id", *result.scores), _item_rows(result)
        return Table(header=header, rows=rows, signature=result.signature)
    scores = list(result.scores.items())
    return Table(header=("metric", "score"), rows=scores, signature=result.signature)


def _item_rows(result: "ScoreResult") -> list[tuple[str | float | None, ...]]:
    return [(item, *map(scores.get, result.scores)) for item, scores in result.per_item.items()]
