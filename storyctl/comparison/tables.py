"""A comparison laid out for the terminal, for a paper and for a spreadsheet."""

from typing import TYPE_CHECKING

from storyctl.output.tables import DECIMALS, Bold, Cell, Format, Table
from storyctl.scoring.titles import title

if TYPE_CHECKING:
    from storyctl.comparison.layout import Layout
    from storyctl.comparison.results import Comparison, SystemResult


def comparison_table(
    comparison: "Comparison",
    output_format: Format,
    decimals: int = DECIMALS,
    *,
    margins: bool = True,
) -> Table:
    from storyctl.comparison.layout import Layout, label

    if output_format is Format.CSV:
        return _long_table(comparison)
    layout = Layout(comparison, decimals, margins)
    lay_out = _terminal_rows if output_format is Format.RICH else _paper_rows
    rows: list[list[Cell]] = []
    groups = {}
    for heading, systems in layout.groups():
        groups[len(rows)] = heading
        rows += [row for system in systems for row in lay_out(label(system), system, layout)]
    return Table(
        header=("System", *map(layout.heading, layout.names)),
        rows=rows,
        groups=groups,
        notes=layout.notes(),
        signature=comparison.signature,
    )


def items_table(comparison: "Comparison", output_format: Format, decimals: int) -> Table:
    names = list(comparison.systems[0].scores)
    is_csv = output_format is Format.CSV
    return Table(
        header=("id", "system", *names) if is_csv else ("Item", "System", *map(title, names)),
        rows=[
            (item, system.name, *map(scores.get, names))
            for system in comparison.systems
            for item, scores in system.per_item.items()
        ],
        decimals=decimals,
        signature=comparison.signature if is_csv else None,
    )


def differences_table(comparison: "Comparison", output_format: Format, decimals: int) -> Table:
    """The stories on which the first two systems differ most. There must be some."""
    found = comparison.differences
    metric = found[0]["metric"]
    rows = [
        (item["id"], name, item["scores"][name], item["gap"], story.strip())
        for item in found
        for name, story in item["stories"].items()
    ]
    if output_format is Format.CSV:
        header = ("id", "system", metric, "gap", "story")
        return Table(header=header, rows=rows, signature=comparison.signature)
    first, second = found[0]["stories"]
    return Table(
        header=("System", title(metric), "Story"),
        rows=[(name, score, story) for _, name, score, _, story in rows],
        groups={
            2 * place: f"{item['id']}: {item['gap']:+.{decimals}f}"
            for place, item in enumerate(found)
        },
        notes=[f"The widest gaps in {title(metric)}, as {second} minus {first}."],
        decimals=decimals,
        ends_in_prose=True,
    )


def _terminal_rows(name: str, system: "SystemResult", layout: "Layout") -> list[list[Cell]]:
    shown = [layout.cell(system, score) for score in layout.names]
    details = {
        f"{layout.comparison.confidence * 100:g}% interval": [cell.margin for cell in shown],
        f"sd of {system.seeds} seeds": [cell.spread for cell in shown],
        "p": [p_value_text(system.p_values[score]) for score in layout.names],
    }
    # A star in front keeps the figures of a column in line.
    scores = [Bold(c.star + c.score) if c.is_best else c.star + c.score for c in shown]
    rows: list[list[Cell]] = [[name.strip(), *scores]]
    return rows + [[f"  {label}", *cells] for label, cells in details.items() if any(cells)]


def _paper_rows(name: str, system: "SystemResult", layout: "Layout") -> list[list[Cell]]:
    shown = [layout.cell(system, score) for score in layout.names]
    cells = [Bold(c.score, c.after_score) if c.is_best else c.score + c.after_score for c in shown]
    return [[f"{name} ({system.seeds} seeds)" if system.seeds > 1 else name, *cells]]


def _long_table(comparison: "Comparison") -> Table:
    from storyctl.comparison.layout import label

    return Table(
        header=(
            *("system", "metric", "score", "low", "high"),
            *("p_value", "uncorrected_p_value", "seeds", "spread"),
            *("gap", "gap_low", "gap_high", "group", "quoted"),
        ),
        rows=[
            (
                *(label(system), name, score, *(system.intervals[name] or (None, None))),
                *(system.p_values[name], system.uncorrected_p_values[name]),
                *(system.seeds or None, system.spread[name]),
                *(system.gaps[name], *(system.gap_intervals[name] or (None, None))),
                *(system.group, str(system.quoted).lower()),
            )
            for system in comparison.systems
            for name, score in system.scores.items()
        ],
        signature=comparison.signature,
    )


def p_value_text(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"
