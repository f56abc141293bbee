"""Metrics' agreement with people as a table."""

from typing import TYPE_CHECKING

from storyctl.errors import counted, name_some
from storyctl.output.tables import Cell, Format, Table
from storyctl.scoring.findings import summary_lines
from storyctl.scoring.titles import title
from storyctl.study.tables import with_interval

if TYPE_CHECKING:
    from storyctl.study.agreement import MetricAgreement
    from storyctl.study.correlation import Correlation

_HEADINGS = {
    "by_story": "By story",
    "by_system": "By system",
    "within_system": "Within a system",
    "length_held": "Length held",
}


def agreement_table(found: "MetricAgreement", output_format: Format) -> Table:
    raters = [row for row in (found.one_rater, found.ceiling) if row.stories]
    if output_format is Format.CSV:
        columns = (f"{kind}{end}" for kind in _HEADINGS for end in ("", "_low", "_high"))
        return Table(
            header=("metric", "stories", *columns),
            rows=list(map(_figures, found.correlations + raters)),
            signature=found.signature,
        )
    notes = [
        f"Spearman's correlation with the mean of {', '.join(found.aspects)}, over "
        f"{counted(found.stories, 'story')} of {counted(len(found.systems), 'system')} "
        f"({name_some(found.systems, most=12)}).",
        "Within a system is the mean of each system's own correlation. "
        "Length held is the partial correlation, given the number of tokens.",
        "One rater is set against the other raters' mean. The ceiling is an estimate of what a "
        "perfect metric would reach, given the raters' noise."
        if raters
        else "No story has two raters, so the ceiling that their noise sets is not known.",
        f"Brackets hold 95% intervals from {found.resamples:,} resamples of albums. "
        "They do not cover the choice of systems.",
    ]
    return Table(
        header=("Metric", *_HEADINGS.values(), "Stories"),
        rows=[
            *(_texts(title(row.metric), row) for row in found.correlations),
            *(_texts(row.metric.capitalize(), row) for row in raters),
        ],
        groups={len(found.correlations): ""},
        notes=notes + summary_lines(found.checks),
        signature=found.signature,
    )


def _texts(name: str, row: "Correlation") -> list[str]:
    cells = (with_interval(getattr(row, k), getattr(row, f"{k}_interval"), 2) for k in _HEADINGS)
    return [name, *cells, str(row.stories)]


def _figures(row: "Correlation") -> list[Cell]:
    cells: list[Cell] = [row.metric, row.stories]
    for kind in _HEADINGS:
        cells += [getattr(row, kind), *(getattr(row, f"{kind}_interval") or (None, None))]
    return cells
