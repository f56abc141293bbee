"""The built-in dataset readers."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_readers() -> list[PluginSpec]:
    return [
        PluginSpec(
            "vist",
            "Official VIST: story-in-sequence JSON and image folders",
            f"{__name__}.published:VistReader",
        ),
        PluginSpec(
            "stanford",
            "Stanford's image paragraphs with their split lists",
            f"{__name__}.published:StanfordReader",
        ),
        PluginSpec("coco", "COCO captions and image folders", f"{__name__}.published:CocoReader"),
        PluginSpec(
            "jsonl", "JSON Lines, one human text a line", f"{__name__}.jsonl:JsonLinesReader"
        ),
        PluginSpec(
            "table",
            "Any table of photos and texts: CSV, Excel, JSON, JSON Lines or Parquet",
            f"{__name__}.table:TableReader",
            default_for=("dataset",),
        ),
    ]
