"""The check of every section of the settings. Other commands check only those that they use."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from storyctl import registry
from storyctl.config import Config
from storyctl.data.dataset import DataOptions
from storyctl.errors import StoryctlError, counted
from storyctl.generation.describer import DescriberOptions
from storyctl.options import Options
from storyctl.search.settings import SearchOptions
from storyctl.training.settings import TrainOptions

_CORE_SECTIONS: dict[str, type[Options]] = {
    "data": DataOptions,
    "train": TrainOptions,
    "search": SearchOptions,
}
_PLUGIN_SECTIONS = {
    **{kind: (kind, "name") for kind in ("encoder", "fusion", "decoder", "generator")},
    **dict.fromkeys(("mle", "rl"), ("objective", "objective")),
    "describer": ("generator", "generator"),
}
"""The kind of plugin whose options each section holds, and the key that chooses the plugin."""


def check_settings(configs: Iterable[Config]) -> str:
    """Refuse the settings that nothing installed has."""
    keys, faults = set(), {}
    for config in configs:
        for key in config.dotted():
            keys.add(key)
            known = _known_settings(key, config.section(key.partition(".")[0]))
            if not any(f"{key}.".startswith(f"{setting}.") for setting in known):
                close = get_close_matches(key, known, n=1, cutoff=0.8)
                guess = f" Did you mean {close[0]}?" if close else ""
                faults[key] = f"Nothing installed has the setting {key}.{guess}"
    if faults:
        raise StoryctlError("\n".join(faults.values()), hint="Correct or remove each of them.")
    return f"{counted(len(keys), 'setting')}, all known" if keys else "none given"


def _known_settings(key: str, section: Mapping[str, Any]) -> list[str]:
    """The settings that `key` could be meant as. A key that cannot be checked is among them."""
    name, owner, *_ = key.split(".")
    if name in _CORE_SECTIONS:
        return [f"{name}.{field}" for field in _CORE_SECTIONS[name].model_fields]
    if name in _PLUGIN_SECTIONS:
        kind, chooser = _PLUGIN_SECTIONS[name]
        entries = registry.available(kind)
        if section.get(chooser, "none") not in ("none", *(entry.name for entry in entries)):
            # The plugin may be in a file that only other commands are given.
            return [key]
        # A flag may choose another plugin than the file does.
        own = DescriberOptions.model_fields if name == "describer" else [chooser]
        theirs = (setting for entry in entries for setting in _settings_of(entry, name))
        return [*(f"{name}.{field}" for field in own), *theirs]
    # Every reward is a metric too, named `reward:NAME` where a metric has its name.
    plugin = owner.removeprefix("reward:") if name == "metric" else owner
    entries = [*registry.available(name), *registry.available("reward")]
    if named := [entry for entry in entries if entry.name == plugin]:
        return [s for entry in named for s in _settings_of(entry, f"{name}.{owner}")]
    return [key.replace(f".{owner}", f".{entry.name}", 1) for entry in entries]


def _settings_of(entry: registry.PluginEntry, section: str) -> list[str]:
    """A plugin's settings. The section itself stands for any key."""
    try:
        options = registry.load(entry.kind, entry.name).Options
    except StoryctlError:
        # A plugin that does not load is reported by a check of its own.
        return [section]
    if options.model_config["extra"] == "allow":
        return [section]
    return [f"{section}.{field}" for field in options.model_fields]
