"""The decorator that makes one function both a command and its Python call."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from inspect import Parameter, Signature
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from storyctl.commands.flags import Assignments, ConfigFile, Setting
from storyctl.workspace import PathLike, in_workspace, keep_spelling, resolve

Result = TypeVar("Result")


def _keyword(name: str, annotation: object) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def command(
    show: Callable[..., None],
    *,
    check: Callable[..., None] | None = None,
    skip: Collection[str] = (),
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Make a command of a function whose parameters are annotated as Typer's flags.

    Python callers gain `workspace`, and may give a text for a path and one value for a list. If the
    function takes `settings`, that is a `Config` of the settings files, `--set` and the flags that
    are a `Setting`. `skip` names the parts of those files to leave out.

    On the command line, `show(result, ...)` prints the result, and `check(...)` runs before any
    work. Each is given the flags that it names. `show` declares those that only it needs.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        flags = dict(inspect.signature(function).parameters)
        if takes_settings := flags.pop("settings", None):
            flags |= {"config": _keyword("config", ConfigFile), "set": _keyword("set", Assignments)}
        signature = Signature([*flags.values(), _keyword("workspace", PathLike | None)])

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Result:
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            given = bound.arguments
            with in_workspace(given.pop("workspace")):
                values = {name: _converted(given[name], flags[name]) for name in given}
                if not takes_settings:
                    return function(**values)
                from storyctl.config import load_config
                from storyctl.data.choices import reading_tables_by

                config = load_config(values.pop("config"), values.pop("set") or (), skip=skip)
                with reading_tables_by(config):
                    return function(**values, settings=config.with_flags(_settings(given, flags)))

        def command_line(**given: Any) -> None:
            if check:
                check(**_named_by(check, given))
            show(call(**{name: given[name] for name in flags}), **_named_by(show, given))

        printing = inspect.signature(show).parameters.items()
        offered = flags | {name: p for name, p in printing if hasattr(p.annotation, "__metadata__")}
        vars(command_line)["__signature__"] = Signature(list(offered.values()))
        command_line.__annotations__ = {name: p.annotation for name, p in offered.items()}
        command_line.__doc__ = str(function.__doc__).partition("\n")[0]
        vars(call).update(__signature__=signature, command_line=command_line)
        return call

    return decorate


def setting_of(flag: Parameter) -> Setting | None:
    """The `Setting` that a parameter is marked with, if any."""
    return next((mark for mark in get_args(flag.annotation) if isinstance(mark, Setting)), None)


def type_of(flag: Parameter) -> Any:
    """The type of a flag's value, where one is given."""
    kind = get_args(flag.annotation)[0]
    if isinstance(kind, UnionType):
        [kind] = set(get_args(kind)) - {NoneType}
    return kind


def _settings(given: Mapping[str, Any], flags: Mapping[str, Parameter]) -> dict[str, Any]:
    return {
        setting.key: setting.convert(value)
        for name, value in given.items()
        if (setting := setting_of(flags[name]))
        and value is not False
        and value not in (None, [], ())
    }


def _converted(value: Any, flag: Parameter) -> Any:
    """Give a text or a path the flag's type. Others, such as stories in memory, are kept."""
    kind = type_of(flag)
    if get_origin(kind) is not list:
        return _as_type(value, kind)
    items = [value] if isinstance(value, str | os.PathLike) else value
    is_list = isinstance(items, list | tuple)
    return [_as_type(item, get_args(kind)[0]) for item in items] if is_list else items


def _as_type(value: Any, kind: type) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    keep_spelling([value])
    return resolve(value) if kind is Path else os.fspath(value)


def _named_by(function: Callable[..., None], given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in inspect.signature(function).parameters if name in given}
