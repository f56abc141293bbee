"""The `storyctl` command. Command modules import their workflows late, to keep `--help` quick."""

import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from storyctl import __version__
from storyctl.commands.compare import compare
from storyctl.commands.doctor.command import doctor
from storyctl.commands.experiment.command import experiment
from storyctl.commands.export.command import export
from storyctl.commands.extract import extract
from storyctl.commands.fit import fit
from storyctl.commands.launch import shared_by_processes
from storyctl.commands.memory import out_of_memory
from storyctl.commands.plugins import plugins
from storyctl.commands.repeats import warn_of_repeats
from storyctl.commands.runs.command import runs
from storyctl.commands.sample import sample
from storyctl.commands.score import score
from storyctl.commands.show import show
from storyctl.commands.study import study
from storyctl.commands.train import train
from storyctl.errors import StoryctlError, first_line
from storyctl.installed import missing_package
from storyctl.output.console import TerminalReporter
from storyctl.reporting import reporting_to

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for function in (
    extract,
    train,
    sample,
    show,
    score,
    compare,
    experiment,
    fit,
    export,
    plugins,
    doctor,
):
    # A command that is a Python function too has another form for the command line.
    entry = getattr(function, "command_line", function)
    is_shared = function in (extract, train, sample, experiment, fit)
    app.command(function.__name__)(shared_by_processes(entry) if is_shared else entry)
app.add_typer(runs, name="runs")
app.add_typer(study, name="study")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"storyctl {__version__}")
        raise typer.Exit


@app.callback()
def _storyctl(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Use the plugins in this Python file too."),
    ] = None,
) -> None:
    """Write stories about photos, train the models that do it, and score the result."""
    from storyctl import registry

    registry.use_files(plugin or ())


def main() -> None:
    # A scheduler's SIGTERM unwinds as Ctrl-C does, so that work is saved and children end.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports and data make millions of lasting objects, which the collector would scan too often.
    gc.set_threshold(50_000)
    # Without huge pages, Linux spends a tenth of a CPU training step mapping fresh tensors.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Idle OpenMP threads spin for milliseconds by default, and so starve any other job's threads.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    # POT would otherwise import torch, only to see whether it is there.
    os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
    # A cluster's ASCII locale must not cost a result its printing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # torchrun needs a `--` before our flags, or it takes `--run` for one of its own.
    status = run(sys.argv[2 if sys.argv[1:2] == ["--"] else 1 :])
    # Python would otherwise search all of those objects for cycles on its way out.
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    reporter = TerminalReporter()
    try:
        with reporting_to(reporter):
            warn_of_repeats(app, arguments)
            app(arguments, prog_name="storyctl")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except Exception as error:
        known = out_of_memory(error, arguments) or missing_package(error) or _expected(error)
        if known is None or os.environ.get("STORYCTL_DEBUG"):
            raise
        reporter.fail(known)
        return 1
    return 0


def _expected(error: Exception) -> StoryctlError | None:
    if isinstance(error, OSError):
        return StoryctlError(first_line(error))
    return error if isinstance(error, StoryctlError) else None
