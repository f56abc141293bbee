"""Writes the default storyteller's training file from VIST stories that have descriptions.

    python prepare.py captions.jsonl stories.jsonl --without-photos vist-sample/images

Training stories that hold one of VIST's placeholders are left out, so that the narrator never
learns them. So are those about any photo in the given folder, which is kept for judging.
The other splits keep one story an album, which is all that validation needs.
"""

import argparse
import json
import re
from pathlib import Path

PLACEHOLDER = re.compile(r"\[|\b(?:location|organization)\b")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--without-photos", type=Path, required=True)
    arguments = parser.parse_args()
    unseen = {file.stem for file in arguments.without_photos.rglob("*") if file.is_file()}

    albums: set[str] = set()

    def is_kept(line: str) -> bool:
        story = json.loads(line)
        if story["split"] == "train":
            has_placeholder = PLACEHOLDER.search(" ".join(story["sentences"]))
            return not has_placeholder and unseen.isdisjoint(story["photos"])
        is_first = story["album"] not in albums
        albums.add(story["album"])
        return is_first

    with arguments.source.open(encoding="utf-8") as lines:
        kept = list(filter(is_kept, lines))
    arguments.target.write_text("".join(kept), encoding="utf-8")
    print(f"Wrote {len(kept):,} stories to {arguments.target}.")


if __name__ == "__main__":
    main()
