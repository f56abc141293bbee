"""A study's report, and metrics' agreement with people, as tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from storyctl.cli.comparison_tables import p_value_text
from storyctl.cli.scoring import title
from storyctl.cli.tables import Cell, Format, Table
from storyctl.errors import counted, name_some
from storyctl.reporting import warn

if TYPE_CHECKING:
    from storyctl.study.analysis import Result
    from storyctl.workflows.study.agreement import MetricAgreement
    from storyctl.workflows.study.report import Report


def report_tables(report: "Report", output_format: Format) -> Iterator[Table]:
    if output_format is Format.CSV:
        for remark in _about_raters(report):
            warn(remark)
        yield _long_table(report)
        return
    means = [result for result in report.results if result.against is None]
    pairs = [result for result in report.results if result.against is not None]
    if means:
        yield Table(
            header=("System", "Criterion", "Mean", "Ratings"),
            rows=[(r.system, r.criterion, *_figures(r), str(r.judgements)) for r in means],
        )
    if pairs:
        yield Table(
            header=("Systems", "Criterion", *map(_heading, pairs[0].scores), "Judgements", "p"),
            rows=[
                (
                    f"{r.system} against {r.against}",
                    r.criterion,
                    *_figures(r),
                    str(r.judgements),
                    p_value_text(r.p_value),
                )
                for r in pairs
            ],
            notes=[
                "Brackets hold 95% bootstrap intervals over albums. p is from Wilcoxon's "
                "signed-rank test of the albums' means, Holm-corrected within each criterion."
            ],
        )
    files = [
        f"{f.file} ({f.status}): {'; '.join(f.remarks).rstrip('.')}."
        for f in report.files
        if f.remarks
    ]
    counted_files = counted(sum(file.counted > 0 for file in report.files), "file")
    yield Table(
        header=("Criterion", "Fleiss' kappa", "Krippendorff's alpha", "Tasks with several raters"),
        rows=[
            (a.criterion, a.fleiss_kappa, a.krippendorff_alpha, str(a.tasks))
            for a in report.agreement
        ],
        notes=[
            f"{counted(len(report.raters), 'rater')} in {counted_files}.",
            *_about_raters(report),
            *files,
        ],
    )


def agreement_table(found: "MetricAgreement", output_format: Format) -> Table:
    if output_format is Format.CSV:
        ends = ("", "_low", "_high")
        return Table(
            header=(
                "metric",
                "stories",
                *(f"{by}{end}" for by in ("by_story", "by_system") for end in ends),
            ),
            rows=[
                (
                    *(row.metric, row.stories),
                    *(row.by_story, *(row.by_story_interval or (None, None))),
                    *(row.by_system, *(row.by_system_interval or (None, None))),
                )
                for row in found.correlations
            ],
            signature=found.signature,
        )
    return Table(
        header=("Metric", "By story", "By system", "Stories"),
        rows=[
            (
                title(row.metric),
                _with_interval(row.by_story, row.by_story_interval, 2),
                _with_interval(row.by_system, row.by_system_interval, 2),
                str(row.stories),
            )
            for row in found.correlations
        ],
        notes=[
            f"Spearman's correlation with the mean of {', '.join(found.aspects)}, over "
            f"{counted(found.stories, 'story')} of {counted(len(found.systems), 'system')}.",
            f"Brackets hold 95% intervals from {found.resamples:,} resamples of albums. "
            "They do not cover the choice of systems.",
        ],
        signature=found.signature,
    )


def _long_table(report: "Report") -> Table:
    rows: list[tuple[Cell, ...]] = [
        (
            r.criterion,
            r.system,
            r.against,
            name,
            value,
            *(r.intervals[name] or (None, None)),
            r.judgements,
            r.p_value,
        )
        for r in report.results
        for name, value in r.scores.items()
    ]
    rows += [
        (row.criterion, None, None, name, getattr(row, name), None, None, row.tasks, None)
        for row in report.agreement
        for name in ("fleiss_kappa", "krippendorff_alpha")
    ]
    header = (
        "criterion",
        "system",
        "against",
        "measure",
        "value",
        "low",
        "high",
        "count",
        "p_value",
    )
    return Table(header=header, rows=rows)


def _about_raters(report: "Report") -> Iterator[str]:
    if failed := [
        f"{r.rater} ({r.failed_checks} of {r.checks})" for r in report.raters if r.is_flagged
    ]:
        fate = (
            "left out"
            if report.flagged_are_dropped
            else "still counted; --drop-flagged leaves them out"
        )
        yield f"Failed attention checks, and {fate}: {', '.join(failed)}."
    if report.absent:
        yield f"No answers yet from {name_some(report.absent, most=20)}."


def _heading(score: str) -> str:
    return "Difference" if score == "difference" else f"{score.capitalize()} %"


def _figures(result: "Result") -> list[str]:
    return [
        _with_interval(value, result.intervals[name], 1) for name, value in result.scores.items()
    ]


def _with_interval(value: float | None, bounds: tuple[float, float] | None, digits: int) -> str:
    if value is None:
        return "n/a"
    return f"{value:.{digits}f}" + (
        f" ({bounds[0]:.{digits}f} to {bounds[1]:.{digits}f})" if bounds else ""
    )
