import json
import random
import shutil
from dataclasses import dataclass

import pytest

from storyctl.api import Photo, Story

_TEXT = (
    "we they the a our had went saw was were to at in and then great big little dog dogs kids "
    "children cake lake party friends family day night time walked walking smiled home"
)
_WORDS = _TEXT.split()


@dataclass
class Albums:
    """Human stories in VIST's tokens, and a system's story for each album."""

    humans: list[Story]
    predictions: dict[str, str]

    @property
    def references(self):
        texts = {}
        for story in self.humans:
            texts.setdefault(story.album, []).append(story.text)
        return texts

    @property
    def story_in_sequence(self):
        annotations = [
            {
                "story_id": story.id,
                "album_id": story.album,
                "photo_flickr_id": photo,
                "worker_arranged_photo_order": order,
                "text": story.sentences[order],
            }
            for story in self.humans
            for order, photo in enumerate(story.photo_ids)
        ]
        return {"annotations": [[annotation] for annotation in annotations]}

    @property
    def lines(self):
        return [
            {"id": s.id, "album": s.album, "photos": s.photo_ids, "sentences": s.sentences}
            for s in self.humans
        ]

    def system(self, seed, *, skill=0.5):
        """One human story of each album, with all but `skill` of its words drawn anew."""
        rng = random.Random(seed)
        return {
            album: " ".join(
                word if word == "." or rng.random() < skill else rng.choice(_WORDS)
                for word in texts[0].split()
            )
            for album, texts in self.references.items()
        }


@pytest.fixture(scope="session")
def make_albums():
    """Album `n` has stories `n01` and `n02` about three photos, and `n03` about three more."""

    def make(count):
        rng = random.Random(count)
        humans = [
            Story(
                id=f"{album}0{number}",
                album=str(album),
                photos=tuple(Photo(f"{album}{place}{number // 3}7") for place in range(3)),
                sentences=tuple(
                    " ".join(rng.choices(_WORDS, k=rng.randint(4, 9))) + " ." for _ in range(3)
                ),
            )
            for album in range(1, count + 1)
            for number in (1, 2, 3)
        ]
        albums = Albums(humans, {})
        albums.predictions = albums.system(0)
        return albums

    return make


@pytest.fixture
def albums(make_albums):
    return make_albums(6)


@pytest.fixture
def write(tmp_path):
    """Save text, bytes or a JSON value; a list under a `.jsonl` name takes a line a record."""

    def save(name, content):
        if name.endswith(".jsonl") and isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        elif not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def scored(storyctl, write, albums):
    """Run `score --json --per-item`. What is not a path is saved as JSON first."""

    def run(predictions, *flags, references=albums.references):
        paths = [
            source if hasattr(source, "exists") else write(name, source)
            for name, source in (("preds.json", predictions), ("refs.json", references))
        ]
        return storyctl("score", paths[0], "--references", paths[1], "--json", "--per-item", *flags)

    return run


@pytest.fixture
def refusal():
    """The message of a command that must have failed cleanly."""

    def message(outcome):
        assert outcome.status == 1
        assert outcome.stdout == ""
        assert "Traceback" not in outcome.stderr
        return outcome.stderr.partition("Error: ")[2]

    return message


@pytest.fixture
def needs_java():
    if not shutil.which("java"):
        pytest.skip("the judge is a Java program, and java is not on the PATH")
