"""A study's report as tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from storyctl.comparison.tables import p_value_text
from storyctl.errors import counted, name_some
from storyctl.output.tables import Cell, Format, Table
from storyctl.reporting import warn

if TYPE_CHECKING:
    from storyctl.study.analysis import Result
    from storyctl.study.report import Report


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


def _pairs_table(pairs: list["Result"], *, are_votes: bool) -> Table:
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
        with_interval(value, result.intervals[name], 1) for name, value in result.scores.items()
    ]


def with_interval(value: float | None, bounds: tuple[float, float] | None, digits: int) -> str:
    if value is None:
        return "n/a"
    return f"{value:.{digits}f}" + (
        f" ({bounds[0]:.{digits}f} to {bounds[1]:.{digits}f})" if bounds else ""
    )
