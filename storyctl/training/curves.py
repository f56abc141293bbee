"""A picture of a run's log: one panel for each thing that a stage measured."""

from collections import defaultdict
from math import ceil
from pathlib import Path
from typing import Any

from storyctl.files.atomic import atomic_path
from storyctl.storage.run_log import Event, measures_of

_COLUMNS = 4
_STYLES: dict[str, dict[str, Any]] = {
    "training": {"color": "tab:blue", "alpha": 0.6},
    "validation": {"color": "tab:red", "marker": "o"},
}


def plot_curves(events: list[Event], path: Path) -> None:
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for event in events:
        for name, value in measures_of(event).items():
            panels[f"{event['stage']}: {name}"][event["event"]][event["step"]] = value
    if not panels:
        return
    columns = min(_COLUMNS, len(panels))
    rows = ceil(len(panels) / columns)
    figure = Figure(figsize=(3.6 * columns, 2.8 * rows), layout="tight")
    for number, (title, curves) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, number, xlabel="step")
        axes.set_title(title, parse_math=False)
        for kind, points in curves.items():
            axes.plot(
                list(points), list(points.values()), label=kind, markersize=3, **_STYLES[kind]
            )
        axes.legend(fontsize="small")
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png")
