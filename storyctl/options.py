"""Typed options, for the core's settings and for every plugin."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from storyctl.errors import StoryctlError
from storyctl.workspace import resolve, unresolve


class Options(BaseModel):
    """Immutable settings that refuse unknown keys.

    An option of type `Path` is resolved against the workspace, and is dumped as it was typed.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def model_post_init(self, context: Any, /) -> None:
        vars(self).update(_with_paths(vars(self), resolve))

    @model_serializer(mode="wrap")
    def _dump_as_typed(self, dump: SerializerFunctionWrapHandler) -> Any:
        typed = self.model_copy()
        vars(typed).update(_with_paths(vars(self), lambda path: Path(unresolve(path))))
        return dump(typed)


def _with_paths(value: Any, change: Callable[[Path], Path]) -> Any:
    """`value` with each path in it changed."""
    if type(value) is dict:
        return {key: _with_paths(part, change) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_paths(part, change) for part in value)
    return change(value) if isinstance(value, Path) else value


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


LISTED = BeforeValidator(_listed)
"""Lets `--set KEY=a,b` stand for a list."""


class Plugin:
    """What all plugin classes share: `Options` names the class of their settings."""

    Options: ClassVar[type[Options]] = Options

    def __init__(self, options: Any = None) -> None:
        self.options: Any = self.Options() if options is None else options


OptionsT = TypeVar("OptionsT", bound=Options)


def parse_options(kind: type[OptionsT], values: Mapping[str, Any], *, section: str) -> OptionsT:
    """Validate `values`, naming any fault as the user would type it: `section.key`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    key = str(fault["loc"][0]) if fault["loc"] else ""
    name = f"{section}.{key}".strip(".")
    if fault["type"] == "extra_forbidden":
        known = list(kind.model_fields)
        close = get_close_matches(key, known, n=1)
        guess = f"Did you mean {section}.{close[0]}? " if close else ""
        raise StoryctlError(
            f"There is no setting {name}.",
            hint=f"{guess}The {section} settings are: {', '.join(known) or 'none'}.",
        )
    if fault["type"] == "missing":
        raise StoryctlError(f"The setting {name} is needed.", hint=f"Add --set {name}=VALUE.")
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    raise StoryctlError(f"The setting {name} cannot be {fault['input']!r}.", hint=f"{reason}.")
