"""The pluggy hooks through which a package offers plugins."""

from collections.abc import Iterable
from dataclasses import dataclass

import pluggy

ENTRY_POINT_GROUP = "storyctl"
KINDS = ("reader", "encoder", "fusion", "decoder", "generator", "objective", "reward", "metric")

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
