"""The built-in dataset readers."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_readers() -> list[PluginSpec]:
    return [
        PluginSpec(
            "vist",
            "Official VIST: story-in-sequence JSON and image folders",
            f"{__name__}.vist:VistReader",
        ),
        PluginSpec(
            "jsonl", "JSON Lines, one human text a line", f"{__name__}.jsonl:JsonLinesReader"
        ),
    ]
