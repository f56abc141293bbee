"""The plot of each system's difference from the baseline, with its interval: a panel a score."""

from pathlib import Path
from typing import Any

from storyctl.comparison.results import SystemResult
from storyctl.comparison.tables import Layout
from storyctl.output.plots import save_figure
from storyctl.reporting import note, warn
from storyctl.text.preparation import tidy

_PANELS_A_ROW = 4
_SYSTEM, _CONTROL = "#1f5fbf", "#666666"


def save_plot(path: Path, layout: Layout) -> None:
    rows = [s for _, group in layout.groups() for s in group if _has_gap(s, *layout.names)]
    if not rows:
        warn(f"No row can be set against the baseline, so {path} was not drawn.")
        return
    renaming = "Rename a system with NAME=FILE."
    save_figure(lambda: figure(layout, rows), path, dpi=300, renaming=renaming)
    note(f"Saved the plot of differences to {path}.")


def figure(layout: Layout, rows: list[SystemResult]) -> Any:
    from matplotlib.figure import Figure

    names = [name for name in layout.names if any(_has_gap(system, name) for system in rows)]
    columns = min(len(names), _PANELS_A_ROW)
    lines = -(-len(names) // columns)
    size = max(4.2, 1.3 + 1.45 * columns), 0.45 + lines * (0.5 + 0.24 * len(rows))
    made = Figure(figsize=size, layout="constrained")
    for place, name in enumerate(names):
        axes = made.add_subplot(lines, columns, place + 1)
        _draw_panel(axes, layout, rows, name)
        axes.set_yticks(range(len(rows)), [_short(system.name) for system in rows])
        axes.tick_params(axis="y", length=0, labelleft=place % columns == 0)
    comparison = layout.comparison
    is_any_untested = any(s.p_values[name] is None for s in rows for name in names)
    made.supxlabel(
        f"Difference from {_short(comparison.systems[0].name)}\n"
        f"Lines: {comparison.confidence * 100:g}% bootstrap intervals. "
        f"Filled: p < {layout.level:g}." + (" ×: not tested." if is_any_untested else ""),
        fontsize=8,
    )
    return made


def _draw_panel(axes: Any, layout: Layout, rows: list[SystemResult], name: str) -> None:
    axes.axvline(0, color="black", linewidth=0.6)
    for place, system in enumerate(rows):
        colour = _CONTROL if system.control else _SYSTEM
        if bounds := system.gap_intervals[name]:
            axes.hlines(place, *bounds, color=colour, linewidth=1.2)
        if _has_gap(system, name):
            face = colour if layout.is_significant(system, name) else "white"
            marker = "x" if system.p_values[name] is None else "o"
            axes.plot(system.gaps[name], place, marker, color=colour, mfc=face, markersize=4)
    axes.set_title(layout.heading(name), fontsize=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.margins(x=0.08)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="y", color="#e6e6e6", linewidth=0.5)
    axes.set_axisbelow(True)
    axes.spines[["left", "right", "top"]].set_visible(False)


def _has_gap(system: SystemResult, *names: str) -> bool:
    return any(system.gaps[name] is not None for name in names)


def _short(name: str) -> str:
    """A name in at most two short lines. Runs often differ only at the end, so that is kept."""
    name = tidy(name)
    name = name if len(name) <= 44 else f"{name[:21]}…{name[-22:]}"
    return name if len(name) <= 24 else f"{name[:24]}\n{name[24:]}"
