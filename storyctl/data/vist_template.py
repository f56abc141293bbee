"""The VIST challenge's template: a submission whose photo sequences are the ones to score."""

from pathlib import Path

from storyctl.data.fields import Fields
from storyctl.files.text import read_json


def read_template(path: Path) -> list[tuple[str, ...]]:
    """Each distinct photo sequence, in the file's order."""
    document = Fields(read_json(path), str(path))
    entries = document.get("output_stories")
    if not isinstance(entries, list) or not entries:
        raise document.fault("output_stories", "the challenge's list of photo sequences")
    sequences = []
    for number, entry in enumerate(entries, start=1):
        sequences.append(tuple(Fields(entry, f"{path}, story {number}").ids("photo_sequence")))
    return list(dict.fromkeys(sequences))
