"""What plugin authors and Python users import. Every other module but `testing` is internal.

Names load on first use, so importing this module is quick and does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from storyctl.contracts.reader import Reader
    from storyctl.errors import StoryctlError
    from storyctl.hookspecs import PluginSpec, hookimpl
    from storyctl.options import Options
    from storyctl.records import Photo, Story
    from storyctl.reporting import note, progress, warn

_HOMES = {
    "Options": "options",
    "Photo": "records",
    "PluginSpec": "hookspecs",
    "Reader": "contracts.reader",
    "Story": "records",
    "StoryctlError": "errors",
    "hookimpl": "hookspecs",
    "note": "reporting",
    "progress": "reporting",
    "warn": "reporting",
}

__all__ = [
    "Options",
    "Photo",
    "PluginSpec",
    "Reader",
    "Story",
    "StoryctlError",
    "hookimpl",
    "note",
    "progress",
    "warn",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"storyctl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
