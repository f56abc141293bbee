"""A comparison as text: its cells and notes, and tables for terminals, papers and spreadsheets."""

from dataclasses import dataclass
from typing import NamedTuple

from storyctl.comparison.results import Comparison, SystemResult
from storyctl.errors import counted
from storyctl.output.tables import DECIMALS, Bold, Cell, Format, Table
from storyctl.scoring.checks import summary_lines
from storyctl.scoring.protocols import PROTOCOLS, title

_ARROWS = {True: " ↑", False: " ↓", None: ""}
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


class ScoreCell(NamedTuple):
    """One score as the pieces of text that tables show.

    `star` marks a significant difference from the baseline, `margin` is ± half the interval, and
    `spread` is the seeds' standard deviation. Each is empty where it does not apply.
    """

    score: str
    star: str = ""
    margin: str = ""
    spread: str = ""
    is_best: bool = False

    @property
    def after_score(self) -> str:
        """All but the score, on one line."""
        margin = self.margin and f" ± {self.margin[1:]}"
        return self.star + margin + (self.spread and f" (sd {self.spread})")


@dataclass(frozen=True)
class Layout:
    """A comparison as text, with figures rounded to `decimals`, and their ± if `margins`."""

    comparison: Comparison
    decimals: int
    margins: bool = True

    @property
    def names(self) -> list[str]:
        return list(self.comparison.systems[0].scores)

    @property
    def level(self) -> float:
        # In floating point, 1 - 0.95 is a little more than 0.05.
        return round(1 - self.comparison.confidence, 12)

    def heading(self, name: str) -> str:
        return title(name) + _ARROWS[self.comparison.higher_is_better.get(name)]

    def groups(self) -> list[tuple[str, list[SystemResult]]]:
        """The rows in groups. Controls and quoted rows get a heading only if other rows do."""
        groups: dict[str, list[SystemResult]] = {"": []}
        for system in self.comparison.systems:
            usual = "Quoted" if system.quoted else "Controls" if system.control else ""
            groups.setdefault(system.group or usual, []).append(system)
        has_headings = any(system.group for system in self.comparison.systems)
        return [(heading if has_headings else "", rows) for heading, rows in groups.items() if rows]

    def cell(self, system: SystemResult, name: str) -> ScoreCell:
        score, bounds = system.scores[name], self.margins and system.intervals[name]
        if score is None:
            return ScoreCell("n/a")
        return ScoreCell(
            score=self._figure(score),
            star="*" if self.is_significant(system, name) else "",
            margin=f"±{self._figure((bounds[1] - bounds[0]) / 2)}" if bounds else "",
            spread=self._figure(system.spread[name]),
            is_best=_competes(system) and self._figure(score) == self._best(name),
        )

    def is_significant(self, system: SystemResult, name: str) -> bool:
        return (p := system.p_values[name]) is not None and p < self.level

    def notes(self) -> list[str]:
        comparison = self.comparison
        baseline, *others = systems = comparison.systems
        items = counted(comparison.items, PROTOCOLS[comparison.protocol].item_noun)
        notes = [f"{items} under {comparison.protocol}.", *summary_lines(comparison.checks)]
        if any(map(self._best, self.names)):
            notes.append("Bold marks the best of the systems scored here; arrows point to better.")
        if self.margins and any(any(system.intervals.values()) for system in systems):
            notes.append(
                f"± is half the {comparison.confidence * 100:g}% bootstrap interval "
                f"({comparison.resamples:,} resamples, seed {comparison.seed})."
            )
        if tested := [s for s in others if any(p is not None for p in s.p_values.values())]:
            is_family = len(tested) > 1 or comparison.correction == "holm-all"
            correction = _CORRECTIONS[comparison.correction] if is_family else ""
            notes.append(
                f"* marks p < {self.level:g} against {baseline.name}, by "
                f"{_TESTS[comparison.test]}{correction}."
            )
        if any(system.seeds > 1 for system in systems):
            notes.append(
                "Seeds are averaged, and their standard deviation is given. Intervals and p-values "
                "cover the choice of albums, not of seeds."
            )
        notes += [f"{s.name.capitalize()}: {_CONTROLS[s.control]}." for s in others if s.control]
        if any(system.quoted for system in systems):
            notes.append(
                "Quoted rows are copied, not scored here. Their protocol may differ, the signature "
                "does not cover them, and they are not tested."
            )
        return notes

    def _figure(self, value: float | None) -> str:
        return "" if value is None else f"{value:z.{self.decimals}f}"

    def _best(self, name: str) -> str:
        """The best figure as it is shown, so that scores which look equal are marked alike."""
        is_higher = self.comparison.higher_is_better.get(name)
        rivals = filter(_competes, self.comparison.systems)
        scores = [score for system in rivals if (score := system.scores[name]) is not None]
        if is_higher is None or len(scores) < 2:
            return ""
        return self._figure(max(scores) if is_higher else min(scores))


def label(system: SystemResult) -> str:
    """A row's name, with the mark that a quoted row carries everywhere."""
    mark = quoted_mark(system.source) if system.quoted else ""
    return system.name if system.name.endswith(mark) else f"{system.name} {mark}"


def quoted_mark(source: str | None) -> str:
    return f"(quoted from {source})" if source else "(quoted)"


def _competes(system: SystemResult) -> bool:
    return not system.control and not system.quoted


def comparison_table(
    comparison: Comparison,
    output_format: Format,
    decimals: int = DECIMALS,
    *,
    margins: bool = True,
) -> Table:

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


def items_table(comparison: Comparison, output_format: Format, decimals: int) -> Table:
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


def differences_table(comparison: Comparison, output_format: Format, decimals: int) -> Table:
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


def _terminal_rows(name: str, system: SystemResult, layout: Layout) -> list[list[Cell]]:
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


def _paper_rows(name: str, system: SystemResult, layout: Layout) -> list[list[Cell]]:
    shown = [layout.cell(system, score) for score in layout.names]
    cells = [Bold(c.score, c.after_score) if c.is_best else c.score + c.after_score for c in shown]
    return [[f"{name} ({system.seeds} seeds)" if system.seeds > 1 else name, *cells]]


def _long_table(comparison: Comparison) -> Table:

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
