"""Datasets for the benchmarks that care about size and not about content."""

import json
from pathlib import Path

import numpy as np

from storyctl.api import Features, Photo, Story, StreamShape
from storyctl.files.stamps import stamp_of
from storyctl.storage.encoder import EncoderRecord
from storyctl.storage.features import FeatureStore

_EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "workspace" / "data"
_PHOTOS_A_STORY, _PHOTOS_AN_ALBUM, _WIDTH, _PHOTOS_A_SHARD = 5, 21, 2048, 512
# With Zipf's law, these give about VIST's vocabulary and its 11 tokens a sentence.
_WORDS, _EXPONENT = 30_000, 1.2
_SPLITS = ("train",) * 8 + ("val", "test")


def random_stories(count: int) -> list[Story]:
    """Stories of five sentences, about photos that have no files."""
    random, places = np.random.default_rng(0), range(_PHOTOS_A_STORY)
    return [
        Story(
            id=str(number),
            photos=tuple(Photo(f"{number}/{place}") for place in places),
            sentences=tuple(_sentence(random) for _ in places),
        )
        for number in range(count)
    ]


def write_linked_photos(folder: Path, count: int) -> None:
    """JSON Lines stories about links to the example's photos."""
    photos = sorted((_EXAMPLE / "photos").iterdir())
    lines = (_EXAMPLE / "stories.jsonl").read_text("utf-8").splitlines()
    sentences = [sentence for line in lines for sentence in json.loads(line)["sentences"]]
    folder.mkdir()
    with (folder / "stories.jsonl").open("w", encoding="utf-8") as file:
        for story in range(count // _PHOTOS_A_STORY):
            numbers = range(story * _PHOTOS_A_STORY, (story + 1) * _PHOTOS_A_STORY)
            for number in numbers:
                (folder / f"{number}.jpg").symlink_to(photos[number % len(photos)])
            record = {
                "id": story,
                "split": "train" if story % 10 else "val",
                "photos": [f"{number}.jpg" for number in numbers],
                "sentences": [sentences[number % len(sentences)] for number in numbers],
            }
            print(json.dumps(record), file=file)


def write_vist(workspace: Path, photos: int, stories: int) -> None:
    """VIST's files with all their fields, a stand-in file for each photo, and their features."""
    random, albums = np.random.default_rng(0), photos // _PHOTOS_AN_ALBUM
    documents: dict[str, dict[str, list[object]]] = {
        split: {"images": [], "albums": [], "annotations": []} for split in _SPLITS
    }
    files = []
    for album in range(albums):
        split = _SPLITS[album % len(_SPLITS)]
        (folder := workspace / "data" / "images" / split).mkdir(parents=True, exist_ok=True)
        ids = [str(10**9 + album * _PHOTOS_AN_ALBUM + n) for n in range(_PHOTOS_AN_ALBUM)]
        for photo in ids:
            files.append(folder / f"{photo}.jpg")
            files[-1].write_text(photo)
        documents[split]["albums"].append({"id": str(album), "title": "An album", "photos": "21"})
        documents[split]["images"] += [_image(photo, album) for photo in ids]
        for turn in range(stories // albums):
            chosen = (ids * 2)[turn * _PHOTOS_A_STORY :][:_PHOTOS_A_STORY]
            story = album * (stories // albums) + turn
            documents[split]["annotations"] += [
                [_annotation(album, story, place, photo, _sentence(random))]
                for place, photo in enumerate(chosen)
            ]
    (workspace / "data" / "sis").mkdir()
    for split, document in documents.items():
        path = workspace / "data" / "sis" / f"{split}.story-in-sequence.json"
        path.write_text(json.dumps(document))
    _write_store(workspace / "features" / "generated", files, random)


def _sentence(random: np.random.Generator) -> str:
    ranks = random.zipf(_EXPONENT, size=60)
    ranks = ranks[ranks < _WORDS][: random.integers(4, 17)]
    spelt = (str(rank).translate(str.maketrans("0123456789", "aeioubdlmt")) for rank in ranks)
    return " ".join(spelt) + " ."


def _image(photo: str, album: int) -> dict[str, str]:
    keys = ("datetaken", "latitude", "longitude", "license", "media", "secret", "text", "title")
    return dict.fromkeys(keys, "2004-11-27") | {
        "id": photo,
        "album_id": str(album),
        "tags": "some tags that its owner gave this photo",
        "url_o": f"https://photos.example/2/{photo}_81837e8e9e_o.jpg",
    }


def _annotation(album: int, story: int, place: int, photo: str, text: str) -> dict[str, object]:
    return {
        "original_text": text.capitalize(),
        "album_id": str(album),
        "photo_flickr_id": photo,
        "setting": "first-2-pick-and-tell",
        "worker_id": f"{story % 997:015d}",
        "story_id": str(story),
        "tier": "story-in-sequence",
        "worker_arranged_photo_order": place,
        "text": text,
        "storylet_id": str(story * _PHOTOS_A_STORY + place),
    }


def _write_store(path: Path, files: list[Path], random: np.random.Generator) -> None:
    streams = {"visual": StreamShape(regions=1, width=_WIDTH)}
    record = EncoderRecord(
        name="generated", fingerprint="0", imported=False, recipe={}, streams=streams, options={}
    )
    store = FeatureStore.create(path, record)
    for start in range(0, len(files), _PHOTOS_A_SHARD):
        some = files[start : start + _PHOTOS_A_SHARD]
        values = random.random((len(some), 1, _WIDTH), np.float32).astype(np.float16)
        store.append(
            [f.stem for f in some], list(map(stamp_of, some)), {"visual": Features(values)}
        )
