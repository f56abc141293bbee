"""The `runs` commands, which list, show, compare and plot runs without importing torch."""

from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from storyctl.commands.flags import AsJson
from storyctl.commands.train import stage_line
from storyctl.errors import StoryctlError, name_some
from storyctl.output.console import show_json, show_line
from storyctl.reporting import note, warn

runs = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="List, show, diff and plot runs."
)

_RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or its name.")]


@runs.command("list")
def list_runs(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[FOLDER]", help="Where the runs are. Default: runs")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, latest first."""
    from storyctl.storage.runs import RUNS_FOLDER, Run, summary_of

    if folder and not folder.is_dir():
        raise StoryctlError(f"{folder} is not a folder.", hint="Name one that holds runs.")
    found, damaged = Run.all_in(folder or RUNS_FOLDER)
    summaries = sorted(map(summary_of, found), key=itemgetter("modified"), reverse=True)
    if as_json:
        faults = [{"path": path, "reason": reason} for path, reason in damaged.items()]
        show_json({"runs": summaries, "damaged": faults})
    elif summaries:
        header = ("Run", "State", "Decoder", "Rewards", "Seed", "Steps", "Validation", "Modified")
        _show_columns([header, *map(_row, summaries)])
    else:
        note(f"There are no runs in {folder or RUNS_FOLDER}/. `storyctl train` makes one.")
    for path, reason in damaged.items():
        warn(f"The run {path} is damaged. {reason}")


@runs.command("show")
def show_run(path: _RunPath, as_json: AsJson = False) -> None:
    """Show a run, and the command that reproduces it."""
    from storyctl.commands.runs.train_command import command_of
    from storyctl.storage.runs import Run, settings_of, summary_of

    run = Run.open(path)
    manifest, command = run.manifest, command_of(run)
    settings = settings_of(run)
    if as_json:
        show_json(summary_of(run) | {"settings": settings, "command": command})
        return
    _show_columns([("Setting", "Value"), *((key, _shown(v)) for key, v in settings.items())])
    state = "finished" if manifest.finished else "unfinished"
    show_line(f"\n{run.path} is {state}: system {manifest.system}, storyctl {manifest.storyctl}.")
    for stage in manifest.stages:
        show_line(stage_line(stage))
    show_line(f"\nThis command reproduces it, or resumes it:\n{command}")


@runs.command("diff")
def diff_runs(first: _RunPath, second: _RunPath, as_json: AsJson = False) -> None:
    """Show the settings in which two runs differ."""
    from storyctl.storage.runs import Run, differences

    one, other = Run.open(first), Run.open(second)
    found = differences(one, other)
    if as_json:
        show_json({"runs": [one.path, other.path], "differences": found})
    elif found:
        rows = [(key, *map(_shown, values)) for key, values in found.items()]
        _show_columns([("Setting", str(one.path), str(other.path)), *rows])
    else:
        show_line(f"{one.path} and {other.path} have the same settings.")


@runs.command("plot")
def plot_runs(
    paths: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Runs' folders, or their names.")
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file.")],
) -> None:
    """Plot several runs' curves together. The seeds of one system make a band."""
    from storyctl.files.atomic import check_outputs
    from storyctl.output.plots import plot_curves, plot_format
    from storyctl.storage.runs import Event, Run, RunLog

    plot_format(output)
    check_outputs(inputs=(), files=[output])
    systems: dict[str, dict[str, list[Event]]] = {}
    for run in {run.path.resolve(): run for run in map(Run.open, paths)}.values():
        if not (events := RunLog(run.log_file).events()):
            raise StoryctlError(f"{run.path} has logged nothing to plot.", hint="Leave it out.")
        systems.setdefault(run.manifest.system, {})[str(run.path)] = events
    logs = {
        min(seeds) + (f" ({len(seeds)} seeds)" if len(seeds) > 1 else ""): list(seeds.values())
        for seeds in systems.values()
    }
    plot_curves(logs, output)
    show_line(f"Saved the curves of {name_some(logs)} to {output}.")


def _row(run: dict[str, Any]) -> tuple[str, ...]:
    steps = {stage["name"]: stage["steps"] for stage in run["stages"] if stage["ending"]}
    if reached := run["reached"]:
        steps[reached["stage"]] = reached["step"]
    return (
        run["path"],
        "finished" if run["finished"] else "unfinished",
        run["decoder"],
        ",".join(run["rewards"]) or "-",
        str(run["seed"]),
        " + ".join(f"{count:,} {stage}" for stage, count in steps.items()) or "-",
        "-" if run["best_value"] is None else f"{run['measure']} {run['best_value']:.3f}",
        run["modified"][:16].replace("T", " "),
    )


def _shown(value: Any) -> str:
    from storyctl.config import as_typed

    return "-" if value is None else as_typed(value)


def _show_columns(rows: Sequence[Sequence[str]]) -> None:
    """One unbroken line a row, to search with grep. Rich takes far longer over hundreds of rows."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show_line("  ".join(map(str.ljust, row, widths)).rstrip())
