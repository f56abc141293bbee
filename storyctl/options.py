"""Typed options, for the core's settings and for every plugin."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from storyctl.errors import StoryctlError


class Options(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


LISTED = BeforeValidator(_listed)
"""Lets `--set KEY=a,b` stand for a list."""


def added_option(default: Any, **limits: Any) -> Any:
    """A pydantic `Field` for an option that is added after a release.

    A run's folder and its system id are hashes of its settings. At its default this option is left
    out of them, so that earlier commands still find their runs. The default must therefore keep
    the earlier behaviour.
    """
    return Field(default, exclude_if=lambda value: value == default, **limits)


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
