"""Saving a figure as PDF, SVG or PNG, and the figure of runs' curves."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.files.atomic import atomic_path
from storyctl.reporting import warn
from storyctl.storage.runs import Event, measures_of

# Without a date, the same figure gives the same file.
_METADATA: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
    "png": {},
}
_STYLE = {
    "font.size": 8,
    "text.parse_math": False,
    # Publishers refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
    "svg.hashsalt": "storyctl",
}
_PANELS_A_ROW = 4
_LINES: dict[str, dict[str, Any]] = {
    "training": {"linewidth": 0.8, "alpha": 0.5},
    "validation": {"marker": "o", "markersize": 3},
}

Logs = Mapping[str, Sequence[Sequence[Event]]]
"""Each system's name, and the log of each of its seeds."""


def plot_format(path: Path) -> str:
    if (suffix := path.suffix.lower().removeprefix(".")) not in _METADATA:
        raise StoryctlError(
            f"Cannot tell a plot's format from the name {path}.",
            hint="End it in .pdf, .svg or .png.",
        )
    return suffix


def save_figure(draw: Callable[[], Any], path: Path, *, dpi: int, renaming: str) -> None:
    """Save the figure that `draw` makes. `renaming` tells users how to change a name in it."""
    from matplotlib import style

    kind = plot_format(path)
    # The default style shuts out a matplotlibrc whose `text.usetex` would run names as TeX.
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with atomic_path(path) as file:
            draw().savefig(file, format=kind, dpi=dpi, metadata=_METADATA[kind])
    if any("missing from font" in str(warning.message) for warning in caught):
        warn(f"The plot's font lacks some characters of the names. {renaming}")


def plot_curves(logs: Logs, path: Path) -> None:
    save_figure(partial(curves, logs), path, dpi=100, renaming="Rename the run's folder.")


def curves(logs: Logs) -> Any:
    """A panel for each stage's measure. A line is a system's mean, in the band of its seeds."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    panels: dict[str, dict[tuple[int, str], dict[int, list[float]]]] = defaultdict(dict)
    for number, seeds in enumerate(logs.values()):
        for event in (event for log in seeds for event in log):
            for name, value in measures_of(event).items():
                line = panels[f"{event['stage']}: {name}"].setdefault((number, event["event"]), {})
                line.setdefault(event["step"], []).append(value)
    columns = min(_PANELS_A_ROW, len(panels)) or 1
    rows = ceil(len(panels) / columns)
    figure = Figure(figsize=(3.6 * columns + 2.4, 2.8 * rows + 0.4), layout="constrained")
    for place, (title, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, xlabel="step", title=title)
        for (number, kind), points in lines.items():
            steps, values = zip(*sorted(points.items()), strict=True)
            colour, low, high = f"C{number}", list(map(min, values)), list(map(max, values))
            axes.plot(steps, list(map(fmean, values)), color=colour, **_LINES.get(kind, {}))
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    keys = [Line2D([], [], color=f"C{number}") for number in range(len(logs))]
    keys += [Line2D([], [], color="black", **line) for line in _LINES.values()]
    figure.legend(keys, [*logs, *_LINES], loc="outside right upper")
    return figure
