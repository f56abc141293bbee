"""The hooks through which a package offers plugins, and the registry of what they offer.

Each entry point or file is loaded alone, so that a broken one breaks no other.
"""

import gc
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from itertools import chain
from pathlib import Path
from typing import Any

import pluggy

from storyctl.errors import StoryctlError, first_line, missing_package
from storyctl.workspace import resolve

ENTRY_POINT_GROUP = "storyctl"
KINDS = ("reader", "encoder", "fusion", "decoder", "generator", "objective", "reward", "metric")
BUILT_IN = "storyctl"
_FILES_VARIABLE = "STORYCTL_PLUGINS"
_files: list[Path] = []

hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)
_hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)


@dataclass(frozen=True)
class PluginSpec:
    """A plugin on offer. `target` is `module:Class`, imported only once the plugin is chosen.

    `default_for` lists the jobs that it gets when the user names no plugin. Built-ins come first.
    A generator with the job `model:NAME` writes when the user gives `--model NAME`.
    """

    name: str
    summary: str
    target: str
    default_for: tuple[str, ...] = ()


@_hookspec
def storyctl_readers() -> Iterable[PluginSpec] | None:
    """Offer `Reader` classes, which turn a dataset's files into stories."""


@_hookspec
def storyctl_encoders() -> Iterable[PluginSpec] | None:
    """Offer `Encoder` classes, which turn photos into features."""


@_hookspec
def storyctl_fusions() -> Iterable[PluginSpec] | None:
    """Offer `Fusion` classes, which pool a photo's regions into one context."""


@_hookspec
def storyctl_decoders() -> Iterable[PluginSpec] | None:
    """Offer `Decoder` classes, which write sentences from features."""


@_hookspec
def storyctl_generators() -> Iterable[PluginSpec] | None:
    """Offer `Generator` classes, which write text about photos by any means."""


@_hookspec
def storyctl_objectives() -> Iterable[PluginSpec] | None:
    """Offer `Objective` classes, which say what a stage of training minimises."""


@_hookspec
def storyctl_rewards() -> Iterable[PluginSpec] | None:
    """Offer `Reward` classes, which give each sentence of a story a value."""


@_hookspec
def storyctl_metrics() -> Iterable[PluginSpec] | None:
    """Offer `Metric` classes, which score a set of predictions."""


@dataclass(frozen=True, kw_only=True)
class PluginEntry:
    """A plugin that was found. `kind` is `unknown` when its entry point did not even load."""

    kind: str
    name: str
    distribution: str
    summary: str = ""
    target: str = ""
    default_for: tuple[str, ...] = ()
    error: str | None = None


def use_files(files: Sequence[Path]) -> None:
    """Take plugins from these Python files too, as from those that STORYCTL_PLUGINS lists."""
    if list(files) != _files:
        _files[:] = files
        discover.cache_clear()


def plugin_files() -> list[Path]:
    listed = filter(None, os.environ.get(_FILES_VARIABLE, "").split(os.pathsep))
    return list(dict.fromkeys([*_files, *map(Path, listed)]))


@cache
def discover() -> tuple[PluginEntry, ...]:
    """List every plugin without importing its class. Built-ins come first and keep their names."""
    points = sorted(
        entry_points(group=ENTRY_POINT_GROUP),
        key=lambda point: (_distribution(point) != BUILT_IN, _distribution(point), point.name),
    )
    found: list[PluginEntry] = []
    owners: dict[tuple[str, str], str] = {}
    offered = [_entries_of(point.name, _distribution(point), point.load) for point in points]
    offered += map(_entries_in, plugin_files())
    for entry in chain.from_iterable(offered):
        if entry.error is None and (owner := owners.get((entry.kind, entry.name))):
            entry = replace(entry, error=f"{owner} already has this name")
        elif entry.error is None:
            owners[entry.kind, entry.name] = entry.distribution
        found.append(entry)
    return tuple(found)


def available(kind: str) -> list[PluginEntry]:
    return [entry for entry in discover() if entry.kind == kind and entry.error is None]


def default_name(kind: str, job: str) -> str:
    """The name of the plugin that does `job` when the user names none."""
    for entry in available(kind):
        if job in entry.default_for:
            return entry.name
    raise StoryctlError(
        f"No default {kind} is installed.", hint="Install storyctl again, with `pip install .`."
    )


def load_subclass(kind: str, name: str, *bases: type) -> Any:
    """Import the class of the chosen plugin, which must be built on one of `bases`."""
    found = load(kind, name)
    with plugin_errors(kind, name):
        if not (isinstance(found, type) and issubclass(found, bases)):
            raise TypeError(f"it is not a subclass of storyctl.api.{bases[0].__name__}")
    return found


def load(kind: str, name: str) -> Any:
    """Import the class of the chosen plugin."""
    entry = _entry(kind, name)
    module, _, attribute = entry.target.partition(":")
    try:
        with redirect_stdout(sys.stderr), collector_paused():
            return getattr(import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise missing_package(error) or StoryctlError(
            f"The {kind} {name} from {entry.distribution} does not load: {_describe(error)}",
            hint=f"Repair or reinstall {entry.distribution}, or choose another {kind}.",
        ) from error


def source_digest(kind: str, name: str) -> str | None:
    """A hash of the code of a plugin from a file, which has no version to tell of an edit.

    It covers that file and the one that holds the class. An installed plugin has none.
    """
    owners = (Path(entry.distribution) for entry in available(kind) if entry.name == name)
    if (owner := next(owners, None)) is None or owner not in plugin_files():
        return None
    holder = Path(inspect.getfile(load(kind, name)))
    files = dict.fromkeys(file.expanduser().resolve() for file in (resolve(owner), holder))
    # Git changes line ends from one machine to another.
    lines = [line for file in files for line in file.read_bytes().splitlines()]
    return hashlib.sha256(b"\n".join(lines)).hexdigest()[:8]


@contextmanager
def plugin_errors(kind: str, name: str, *, os_errors: bool = False) -> Iterator[None]:
    """Report a crash in the block as a fault of this plugin, naming its distribution.

    An `OSError`, such as a full disk, is seldom the plugin's fault, and passes unless `os_errors`.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, StoryctlError) or (isinstance(error, OSError) and not os_errors):
            raise
        distribution = _entry(kind, name).distribution
        raise missing_package(error) or StoryctlError(
            f"The {kind} {name} from {distribution} failed: {_describe(error)}",
            hint=f"Report this to {distribution}. STORYCTL_DEBUG=1 shows the traceback.",
        ) from error


def _entry(kind: str, name: str) -> PluginEntry:
    entry = next((entry for entry in available(kind) if entry.name == name), None)
    if entry is None:
        raise _unknown(kind, name)
    return entry


@contextmanager
def collector_paused() -> Iterator[None]:
    """Imports and datasets make many lasting objects, which the collector would keep scanning."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _entries_in(file: Path) -> list[PluginEntry]:
    # Under its own name, a file such as random.py would hide another module.
    path = resolve(file)
    name = "storyctl_file_" + hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:8]
    spec = spec_from_file_location(name, path.expanduser())
    if not (spec and spec.loader and path.expanduser().is_file()):
        raise StoryctlError(
            f"There is no Python file at {file}.", hint=f"Correct --plugin or {_FILES_VARIABLE}."
        )
    loader = spec.loader

    def load_file() -> object:
        sys.modules[name] = module = module_from_spec(spec)
        loader.exec_module(module)
        return module

    own = f"{file.stem}:"
    return [
        replace(entry, target=entry.target.replace(own, f"{name}:"))
        if entry.target.startswith(own)
        else entry
        for entry in _entries_of(file.stem, str(file), load_file)
    ]


def _entries_of(name: str, distribution: str, load: Callable[[], object]) -> list[PluginEntry]:
    def broken(kind: str, error: BaseException) -> PluginEntry:
        return PluginEntry(kind=kind, name=name, distribution=distribution, error=_describe(error))

    manager = pluggy.PluginManager(ENTRY_POINT_GROUP)
    manager.add_hookspecs(sys.modules[__name__])
    entries = []
    # A plugin that prints while loading must not spoil the JSON on stdout.
    with redirect_stdout(sys.stderr):
        try:
            manager.register(load())
            manager.check_pending()
        except (Exception, SystemExit) as error:
            return [broken("unknown", error)]
        for kind in KINDS:
            try:
                entries += [
                    PluginEntry(kind=kind, distribution=distribution, **vars(_checked(spec)))
                    for specs in getattr(manager.hook, f"storyctl_{kind}s")()
                    for spec in specs
                ]
            except (Exception, SystemExit) as error:
                entries.append(broken(kind, error))
    return entries


def _checked(spec: object) -> PluginSpec:
    if isinstance(spec, PluginSpec):
        is_text = all(isinstance(value, str) for value in (spec.name, spec.summary, spec.target))
        if is_text and ":" in spec.target:
            return spec
    raise TypeError(f"expected PluginSpec(name, summary, 'module:Class'), got {spec!r}")


def _unknown(kind: str, name: str) -> StoryctlError:
    names = ", ".join(entry.name for entry in available(kind)) or "none"
    suspects = "".join(
        f" It may belong to {entry.distribution}, which is broken ({entry.error})."
        for entry in discover()
        if entry.error and entry.kind in (kind, "unknown")
    )
    hint = f"Installed: {names}.{suspects} One in a file needs `storyctl --plugin FILE`."
    return StoryctlError(f"There is no {kind} named {name}.", hint=hint)


def _distribution(point: EntryPoint) -> str:
    return _name_of(point.dist) if point.dist else "unknown"


@cache
def _name_of(distribution: Any) -> str:
    # Each look-up parses the package's whole metadata file.
    return str(distribution.name)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
