"""Finds the stories that storyctl's own predictions record as failed, cut off or misshapen."""

from collections.abc import Iterable

from storyctl.data.story_file import StoryFile
from storyctl.errors import counted
from storyctl.records import Story
from storyctl.scoring.findings import Findings, examples

# For each key of `source`: the kind of finding, and what happened to the stories that it names.
_RECORDED = {
    "faults": ("failed", "that the model refused or failed to write"),
    "cut_short": ("cut-short", "stopped at the length limit"),
    "unaligned": ("unaligned", "without the sentences that were asked for"),
    "stand_ins": ("stand-in", "written without some of their own photos"),
}


def check_source(file: StoryFile, scored: Iterable[Story], findings: Findings) -> None:
    names = [story.id for story in scored]
    for key, (kind, happened) in _RECORDED.items():
        recorded = file.source.get(key)
        listed = set(map(str, recorded)) if isinstance(recorded, list | dict) else set()
        ids = [name for name in names if name in listed]
        message = (
            f"{file.name} has {counted(len(ids), 'story')} {happened} (source.{key}), "
            f"scored like any other: {examples(ids)}."
        )
        findings.add(kind, file.name, ids, message)
