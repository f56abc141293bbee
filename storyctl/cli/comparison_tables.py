"""A comparison laid out for the terminal, for a paper and for a spreadsheet."""

from typing import TYPE_CHECKING

from storyctl.cli.scoring import title
from storyctl.cli.tables import Cell, Format, Table
from storyctl.errors import counted
from storyctl.scoring.protocols import PROTOCOLS

if TYPE_CHECKING:
    from storyctl.evaluation.compare.results import Comparison, ScoreCell, SystemResult

_TESTS = {"randomisation": "approximate randomisation", "bootstrap": "paired bootstrap"}
_CORRECTIONS = {
    "holm": ", Holm-corrected within each metric",
    "holm-all": ", Holm-corrected over all metrics",
    "none": ", uncorrected",
}
_CONTROLS = {
    "fixed": "one story for every item",
    "shuffled": "the baseline's stories, each moved to another album",
    "human": "one reference against the rest. With fewer, it is not tested",
    "references": "each item's first one, which only reference-free metrics can judge",
}


def comparison_table(comparison: "Comparison", output_format: Format) -> Table:
    if output_format is Format.CSV:
        return _long_table(comparison)
    names = list(comparison.systems[0].scores)
    lay_out = _terminal_rows if output_format is Format.RICH else _paper_rows
    return Table(
        header=("System", *map(title, names)),
        rows=[row for system in comparison.systems for row in lay_out(system, names, comparison)],
        notes=_notes(comparison),
        signature=comparison.signature,
    )


def items_table(comparison: "Comparison", output_format: Format) -> Table:
    names = list(comparison.systems[0].scores)
    is_csv = output_format is Format.CSV
    return Table(
        header=("id", "system", *names) if is_csv else ("Item", "System", *map(title, names)),
        rows=[
            (item, system.name, *map(scores.get, names))
            for system in comparison.systems
            for item, scores in system.per_item.items()
        ],
        signature=comparison.signature if is_csv else None,
    )


def _terminal_rows(
    system: "SystemResult", names: list[str], comparison: "Comparison"
) -> list[list[Cell]]:
    shown = [_cell(system, name, comparison) for name in names]
    details = {
        f"{comparison.confidence * 100:g}% interval": [cell.margin for cell in shown],
        f"sd of {system.seeds} seeds": [_figure(system.spread[name]) for name in names],
        "p": [p_value_text(system.p_values[name]) for name in names],
    }
    # A star in front keeps the figures of a column in line.
    scores = [cell.star + cell.score for cell in shown]
    rows: list[list[Cell]] = [[system.name.strip(), *scores]]
    return rows + [[f"  {label}", *cells] for label, cells in details.items() if any(cells)]


def _paper_rows(
    system: "SystemResult", names: list[str], comparison: "Comparison"
) -> list[list[Cell]]:
    def cell(name: str) -> str:
        spread = _figure(system.spread[name])
        score, star, margin = _cell(system, name, comparison)
        parts = score + star, margin.replace("±", "± "), spread and f"(sd {spread})"
        return " ".join(filter(None, parts))

    label = f"{system.name} ({system.seeds} seeds)" if system.seeds > 1 else system.name
    return [[label, *map(cell, names)]]


def _long_table(comparison: "Comparison") -> Table:
    return Table(
        header=(
            *("system", "metric", "score", "low", "high"),
            *("p_value", "uncorrected_p_value", "seeds", "spread"),
        ),
        rows=[
            (
                *(system.name, name, score, *(system.intervals[name] or (None, None))),
                *(system.p_values[name], system.uncorrected_p_values[name]),
                *(system.seeds, system.spread[name]),
            )
            for system in comparison.systems
            for name, score in system.scores.items()
        ],
        signature=comparison.signature,
    )


def _notes(comparison: "Comparison") -> list[str]:
    baseline, *others = systems = comparison.systems
    items = counted(comparison.items, PROTOCOLS[comparison.protocol].item_noun)
    notes = [f"{items} under {comparison.protocol}."]
    if any(baseline.intervals.values()):
        notes.append(
            f"± is half the {comparison.confidence * 100:g}% bootstrap interval "
            f"({comparison.resamples:,} resamples, seed {comparison.seed})."
        )
    if tested := [s for s in others if any(p is not None for p in s.p_values.values())]:
        is_family = len(tested) > 1 or comparison.correction == "holm-all"
        notes.append(
            f"* marks p < {1 - comparison.confidence:g} against {baseline.name}, by "
            f"{_TESTS[comparison.test]}{_CORRECTIONS[comparison.correction] * is_family}."
        )
    if any(system.seeds > 1 for system in systems):
        notes.append(
            "Seeds are averaged, and their standard deviation is given. Intervals and p-values "
            "cover the choice of albums, not of seeds."
        )
    return notes + [f"{s.name.capitalize()}: {_CONTROLS[s.control]}." for s in others if s.control]


def _cell(system: "SystemResult", name: str, comparison: "Comparison") -> "ScoreCell":
    return system.cell(name, level=1 - comparison.confidence, digits=2)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def p_value_text(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"
