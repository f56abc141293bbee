"""The forms that raters get: a page each, and a table with its template for Mechanical Turk."""

import csv
import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from storyctl.files.atomic import write_text
from storyctl.output.rendering import data_address, render, thumbnail
from storyctl.records import Photo
from storyctl.study.answers import FORMAT
from storyctl.study.design import MTURK, Key, shown_texts

Photos = Mapping[str, Sequence[Photo]]
"""Each item's photos."""


def write_pages(folder: Path, key: Key, photos: Photos) -> None:
    address = cache(data_address)
    for rater in key.raters:
        asked = key.questions_of(rater)
        used = dict.fromkeys(
            photo for question in asked.values() for photo in photos[question.item]
        )
        numbers = {photo: number for number, photo in enumerate(used)}
        study = {
            "format": FORMAT,
            "study": key.study,
            "rater": rater,
            "design": key.design,
            "criteria": list(key.criteria.items()),
            "photos": list(map(address, used)),
            "questions": [
                {
                    "id": name,
                    "photos": [numbers[p] for p in photos[q.item]],
                    "texts": shown_texts(key, name),
                }
                for name, q in asked.items()
            ],
        }
        write_text(folder / f"{rater}.html", render("rater.html", study=study))


def write_mturk(folder: Path, key: Key, photos: Photos, photo_url: str) -> None:
    """Write the files of a Mechanical Turk batch into `folder`.

    `photo_url` is where the folder `photos` will be served.
    """
    (folder / "photos").mkdir(parents=True)

    @cache
    def tag(photo: Photo) -> str:
        if (small := thumbnail(photo)) is None:
            return ""
        name = f"{hashlib.sha256(small.jpeg).hexdigest()[:16]}.jpg"
        (folder / "photos" / name).write_bytes(small.jpeg)
        return f"<img alt='A photo' src='{_inert(photo_url.rstrip('/'))}/{name}'>"

    stories = ["story_a", "story_b"] if key.design == "pairwise" else ["story_a"]
    writer = csv.writer(table := io.StringIO())
    writer.writerow(["study", "question", "photos", *stories])
    for name, question in key.questions_of(MTURK).items():
        tags = "".join(map(tag, photos[question.item]))
        writer.writerow([key.study, name, tags, *map(_inert, shown_texts(key, name))])
    write_text(folder / "tasks.csv", table.getvalue())
    page = render("mturk.html", design=key.design, criteria=key.criteria.items(), stories=stories)
    write_text(folder / "template.html", page)


def _inert(text: str) -> str:
    """Escape text with HTML character references.

    Mechanical Turk pastes cells into HTML as they are, and a spreadsheet runs formulas.
    """
    return re.sub(r"""^[^A-Za-z0-9]|[^ -~]|[&<>"'$]""", lambda found: f"&#{ord(found[0])};", text)
