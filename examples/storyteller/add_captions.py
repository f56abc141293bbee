"""Writes the default storyteller's training file: model-written stories with their captions.

    python add_captions.py unwritten.jsonl stories.jsonl --round 1 --without-photos PHOTOS

The stories beside this script name their VIST photos by id. The captions are VIST's, and come from
any JSON Lines file with `photos` and `descriptions`. A story's `own` descriptions replace them, as
an owner's corrections would. Stories about any photo in the given folder are left out, since it is
kept for judging.
"""

import argparse
import json
from pathlib import Path
from typing import Any

STORIES = Path(__file__).with_name("model-written.jsonl")


def records_of(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--round", type=int, required=True)
    parser.add_argument("--without-photos", type=Path, required=True)
    arguments = parser.parse_args()
    unseen = {file.stem for file in arguments.without_photos.rglob("*") if file.is_file()}
    captions = {
        photo: caption
        for record in records_of(arguments.captions)
        for photo, caption in zip(record["photos"], record["descriptions"], strict=True)
    }
    stories = [
        story
        for story in records_of(STORIES)
        if story["round"] == arguments.round and unseen.isdisjoint(story["photos"])
    ]
    for story in stories:
        own = story.pop("own", {})
        story["descriptions"] = [own.get(photo) or captions[photo] for photo in story["photos"]]
        # A photo has one description in a dataset, so a corrected photo needs an id of its own.
        story["photos"] = [f"{p}-{story['id']}" if p in own else p for p in story["photos"]]
    lines = (json.dumps(story) + "\n" for story in stories)
    arguments.target.write_text("".join(lines), encoding="utf-8")
    print(f"Wrote {len(stories):,} stories to {arguments.target}.")


if __name__ == "__main__":
    main()
