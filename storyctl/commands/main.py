"""The `storyctl` program: its commands, and how it reports what goes wrong."""

import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from storyctl import __version__
from storyctl.errors import StoryctlError, first_line, missing_package, name_some
from storyctl.output.console import TerminalReporter
from storyctl.reporting import reporting_to, warn

_COMMANDS = (
    *("extract", "train", "sample", "show", "score", "compare", "experiment"),
    *("fit", "export", "plugins", "doctor", "runs", "study"),
)
"""Each is a function or a group of commands, in the module of its own name."""
_SHARED_BY_PROCESSES = ("extract", "train", "sample", "experiment", "fit")

# torch has a class for the CUDA allocator's failure, and a plain RuntimeError for the others.
_ON_GPU = re.compile(r"(CUDA|HIP|MPS|XPU)\b.* out of memory|_STATUS_ALLOC_FAILED")
_ON_CPU = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory")
_TRAINING = (
    "Take each batch in parts, with --set mle.accumulate=4 or rl.accumulate=4, and write fewer "
    "stories at once, with --set search.batch_size=8."
)
_ADVICE = {
    "train": f"{_TRAINING} To keep what was trained, name the run with --run.",
    "experiment": f"{_TRAINING} The runs resume.",
    "extract": "Repeat the command with --set encoder.batch_size=4; what was stored is kept.",
    "sample": "Try --set search.batch_size=1, a narrower --beam, or a smaller model.",
    "fit": "Lower the reward's batch, as in --set reward.coherence.batch_size=8.",
}


def make_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """Build the program. If `arguments` open with a command, no other command is imported."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_storyctl)
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        found = getattr(import_module(f"storyctl.commands.{name}"), name)
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name)
            continue
        # A command that is also a Python call has a second form, which prints.
        entry = getattr(found, "command_line", found)
        app.command(name)(_shared_by_processes(entry) if name in _SHARED_BY_PROCESSES else entry)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"storyctl {__version__}")
        raise typer.Exit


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
            app = make_app(arguments)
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


def _shared_by_processes(command: Callable[..., None]) -> Callable[..., None]:
    """Let the processes that a launcher started work on one command together."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        if os.environ.get("WORLD_SIZE", "") in ("", "1"):
            command(**arguments)
            return
        from storyctl.models.distributed import launched_group

        with launched_group():
            command(**arguments)

    return run


def warn_of_repeats(app: typer.Typer, arguments: Sequence[str]) -> None:
    """Warn of a flag that is given twice. The last value wins, as scripts rely on that."""
    flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    if len(set(flags)) == len(flags):
        return
    for flag, values in _rival_values(typer.main.get_command(app), list(arguments)):
        if lost := [value for value in dict.fromkeys(values) if value != values[-1]]:
            warn(f"{flag} takes one value, so {values[-1]} counts and not {name_some(lost)}.")


def _rival_values(command: Any, arguments: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Parse with every flag repeatable. `command` is a copy, and is changed."""
    options = [p for p in command.params if p.param_type_name == "option" and not p.is_flag]
    single = [option for option in options if not option.multiple]
    for option in single:
        option.multiple = True
    context = command.context_class(command, resilient_parsing=True)
    values, rest, _ = command.make_parser(context).parse_args(arguments)
    for option in options:
        given = values.get(option.name) or []
        if option in single:
            yield option.opts[0], given
        elif option.metavar and "=" in option.metavar:
            by_key: dict[str, list[str]] = {}
            for key, _, value in (assignment.partition("=") for assignment in given):
                by_key.setdefault(f"{option.opts[0]} {key.strip()}", []).append(value)
            yield from by_key.items()
    if rest and (inner := getattr(command, "commands", {}).get(rest[0])):
        yield from _rival_values(inner, rest[1:])


def out_of_memory(error: BaseException, arguments: Sequence[str]) -> StoryctlError | None:
    """The error to show if `error`, or what caused it, is a lack of memory on this command line."""
    command = next((word for word in arguments if word in _ADVICE), "")
    advice = _ADVICE.get(command, "Try a smaller model, or fewer stories at once.")
    if type(error).__name__ == "OutOfMemoryError" or _says(error, _ON_GPU):
        return StoryctlError(
            "The GPU ran out of memory.",
            hint=f"{advice} Check that no other job is using that GPU.",
        )
    if isinstance(error, MemoryError) or _says(error, _ON_CPU):
        return StoryctlError("This machine ran out of memory.", hint=advice)
    return out_of_memory(error.__cause__, arguments) if error.__cause__ else None


def _says(error: BaseException, pattern: re.Pattern[str]) -> bool:
    return isinstance(error, RuntimeError) and bool(pattern.search(str(error)))
