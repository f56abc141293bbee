"""Settings from `storyctl.toml`, `--config`, `--set` and flags. Later sources beat earlier ones."""

import tomllib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from datetime import date, time
from pathlib import Path
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.files.text import read_text, split_lines
from storyctl.options import OptionsT, parse_options
from storyctl.reporting import note
from storyctl.workspace import PathLike

WORKSPACE_FILE = Path("storyctl.toml")
SECTIONS = (
    *("data", "encoder", "fusion", "decoder", "train"),
    *("mle", "rl", "reward", "search", "metric", "generator", "describer"),
)

Assignments = Sequence[str] | Mapping[str, Any]
"""What `--set` takes: `section.key=value` texts, or a dictionary from `section.key` to values."""


class Config:
    """Sections of settings, each validated by the code that uses it."""

    def __init__(self, sections: Mapping[str, Any] | None = None) -> None:
        self._sections: dict[str, dict[str, Any]] = deepcopy(dict(sections or {}))

    def section(self, name: str) -> dict[str, Any]:
        return deepcopy(self._sections.get(name, {}))

    def options(self, name: str, kind: type[OptionsT]) -> OptionsT:
        return parse_options(kind, self.section(name), section=name)

    def overlaid(self, sections: Mapping[str, Any]) -> "Config":
        changed = Config(self._sections)
        _merge(changed._sections, sections)
        return changed

    def over(self, defaults: Mapping[str, Any]) -> "Config":
        """These settings, with `defaults` wherever they are silent."""
        return Config(defaults).overlaid(self._sections)

    def with_assignments(self, assignments: Sequence[str]) -> "Config":
        """Lay each `section.key=value` over these settings."""
        changed = self
        for text in assignments:
            changed = changed.overlaid(checked_sections(_parse_assignment(text), f"--set {text}"))
        return changed

    def with_flags(self, flags: Mapping[str, Any]) -> "Config":
        """Lay `section.key` values over these settings. None stands for a flag not given."""
        changed = Config(self._sections)
        for key, value in flags.items():
            if value is not None:
                value = str(value) if isinstance(value, Path) else value
                _merge(changed._sections, _nested(key, value))
        return changed


def load_config(
    file: PathLike | None = None, assignments: Sequence[str] = (), *, ignoring: Sequence[str] = ()
) -> Config:
    """Read the workspace's file if there is one, then `file`, then `KEY=VALUE` assignments."""
    sections: dict[str, Any] = {}
    for path in [WORKSPACE_FILE] * WORKSPACE_FILE.is_file() + ([Path(file)] if file else []):
        found = {name: part for name, part in read_toml(path).items() if name not in ignoring}
        _merge(sections, checked_sections(found, str(path)))
        note(f"Settings: {path}.")
    return Config(sections).with_assignments(assignments)


def settings_from(
    file: PathLike | None,
    assignments: Assignments | None,
    flags: Mapping[str, Any],
    *,
    ignoring: Sequence[str] = (),
) -> Config:
    """The settings of one command: its files, then `--set`, then its other flags."""
    if isinstance(assignments, Mapping):
        given = Config().with_flags(assignments)._sections
        config = load_config(file, ignoring=ignoring).overlaid(checked_sections(given, "set"))
    else:
        typed = [assignments] if isinstance(assignments, str) else assignments or ()
        config = load_config(file, typed, ignoring=ignoring)
    return config.with_flags(flags)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(split_lines(read_text(path))))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise StoryctlError(
            f"{path} is not valid TOML: {error}.",
            hint='Correct it there. Text needs quotes, as in backbone = "resnet50".',
        ) from None


def _parse_assignment(assignment: str) -> dict[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or "." not in key:
        raise StoryctlError(
            f"Cannot read --set {assignment}.",
            hint="Write SECTION.KEY=VALUE, as in --set decoder.hidden=512.",
        )
    return _nested(key.strip(), _parse_value(text.strip()))


def _parse_value(text: str) -> Any:
    try:
        # Within brackets, whatever follows a `#` is a fault and not a comment to drop.
        [value] = tomllib.loads(f"value = [{text}]")["value"]
    except (ValueError, RecursionError):
        return text
    # No setting is a date, but folders are often named after one.
    return text if isinstance(value, date | time) else value


def _nested(key: str, value: Any) -> dict[str, Any]:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def checked_sections(sections: dict[str, Any], source: str) -> dict[str, Any]:
    for name, section in sections.items():
        if name not in SECTIONS or not isinstance(section, dict):
            raise StoryctlError(
                f"{source}: {name} is not a section of settings.",
                hint=f"Every setting belongs under one of: {', '.join(SECTIONS)}. "
                'For example, path = "..." goes under [data].',
            )
    return sections


def _merge(into: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        # Flags are spelt with hyphens, so people spell settings that way too.
        key = key if isinstance(value, dict) else key.replace("-", "_")
        if not isinstance(value, dict):
            into[key] = value
            continue
        if not isinstance(into.get(key), dict):
            into[key] = {}
        _merge(into[key], value)
