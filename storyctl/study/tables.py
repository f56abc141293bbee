"""The tables that `study report` and `study agreement` print."""

from collections.abc import Iterator

from storyctl.comparison.tables import p_value_text
from storyctl.errors import counted, name_some
from storyctl.output.tables import Cell, Format, Table
from storyctl.reporting import warn
from storyctl.scoring.checks import summary_lines
from storyctl.scoring.protocols import title
from storyctl.study.agreement import MetricAgreement
from storyctl.study.analysis import Result
from storyctl.study.correlation import Correlation
from storyctl.study.report import Report

_HEADINGS = {
    "by_story": "By story",
    "by_system": "By system",
    "within_system": "Within a system",
    "length_held": "Length held",
}


def report_tables(report: Report, output_format: Format) -> Iterator[Table]:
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
        yield _pairs_table(pairs, are_votes=report.design == "pairwise")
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


def _pairs_table(pairs: list[Result], *, are_votes: bool) -> Table:
    header = ["Systems", "Criterion", *map(_heading, pairs[0].scores), "Judgements", "p"]
    rows: list[list[Cell]] = [
        [
            f"{r.system} against {r.against}",
            r.criterion,
            *_figures(r),
            str(r.judgements),
            p_value_text(r.p_value),
            *([p_value_text(r.t_test_p_value), r.fleiss_kappa] if are_votes else []),
        ]
        for r in pairs
    ]
    notes = [
        "Brackets hold 95% bootstrap intervals over albums. p is from Wilcoxon's "
        "signed-rank test of the albums' means, Holm-corrected within each criterion."
    ]
    if are_votes:
        header += ["t-test p", "Kappa"]
        notes.append(
            "As in Hu et al. (2020), the paired t-test is of each item's votes, uncorrected, "
            "and Fleiss' kappa is of the pair's own raters."
        )
    return Table(header=header, rows=rows, notes=notes)


def _long_table(report: Report) -> Table:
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
    rows += [
        (r.criterion, r.system, r.against, name, value, None, None, r.judgements, p_value)
        for r in report.results
        if report.design == "pairwise"
        for name, value, p_value in (
            ("paired_t", r.t_statistic, r.t_test_p_value),
            ("pair_kappa", r.fleiss_kappa, None),
        )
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


def _about_raters(report: Report) -> Iterator[str]:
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


def _figures(result: Result) -> list[str]:
    return [
        with_interval(value, result.intervals[name], 1) for name, value in result.scores.items()
    ]


def with_interval(value: float | None, bounds: tuple[float, float] | None, digits: int) -> str:
    if value is None:
        return "n/a"
    return f"{value:.{digits}f}" + (
        f" ({bounds[0]:.{digits}f} to {bounds[1]:.{digits}f})" if bounds else ""
    )


def agreement_table(found: MetricAgreement, output_format: Format) -> Table:
    raters = [row for row in (found.one_rater, found.ceiling) if row.stories]
    if output_format is Format.CSV:
        columns = (f"{kind}{end}" for kind in _HEADINGS for end in ("", "_low", "_high"))
        return Table(
            header=("metric", "stories", *columns),
            rows=list(map(_csv_row, found.correlations + raters)),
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
            *(_text_row(title(row.metric), row) for row in found.correlations),
            *(_text_row(row.metric.capitalize(), row) for row in raters),
        ],
        groups={len(found.correlations): ""},
        notes=notes + summary_lines(found.checks),
        signature=found.signature,
    )


def _text_row(name: str, row: Correlation) -> list[str]:
    cells = (with_interval(getattr(row, k), getattr(row, f"{k}_interval"), 2) for k in _HEADINGS)
    return [name, *cells, str(row.stories)]


def _csv_row(row: Correlation) -> list[Cell]:
    cells: list[Cell] = [row.metric, row.stories]
    for kind in _HEADINGS:
        cells += [getattr(row, kind), *(getattr(row, f"{kind}_interval") or (None, None))]
    return cells
