import json
import random
from pathlib import Path

import pytest

from storyctl.api import Photo, Story, StoryctlError
from storyctl.data.dataset import open_dataset

RECORD = {
    "id": "7",
    "split": "val",
    "album": "3",
    "photos": ["photos/a.jpg", "photos/b.jpg"],
    "sentences": ["We met at the café.", "Then it rained."],
}
LINE = json.dumps(RECORD, ensure_ascii=False)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content=b""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def changed(**fields):
    return json.dumps(RECORD | fields)


def annotation(story, order, **fields):
    record = {
        "story_id": str(story),
        "album_id": "900",
        "photo_flickr_id": f"{story}{order}",
        "worker_arranged_photo_order": order,
        "text": f"sentence {order} of [male] .",
    }
    return [record | fields]


def write_vist(annotations, name="vist/sis/train.story-in-sequence.json"):
    return write(name, json.dumps({"annotations": annotations}))


def refusal(path):
    with pytest.raises(StoryctlError) as caught:
        open_dataset(Path(path))
    assert caught.value.hint
    return str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        LINE,
        f"\n{LINE}\r\n  \r\n",
        LINE.encode("utf-8-sig"),
        LINE.encode("utf-16"),
        LINE.encode("cp1252"),
        changed(id=7, album=3.0),
        changed(split="\uff36alidation.", comment="ignored"),
        changed(photos=["photos\\a.jpg", "./photos/b.jpg"]),
        json.dumps({key.title(): value for key, value in RECORD.items()}),
    ],
    ids=["clean", "crlf", "bom", "utf16", "cp1252", "numbers", "spelling", "paths", "key-case"],
)
def test_json_lines_read_the_same_however_they_were_saved(content):
    photos = tuple(Photo(name, Path("set", name)) for name in RECORD["photos"])
    sentences = tuple(RECORD["sentences"])
    assert open_dataset(write("set/stories.jsonl", content)).stories == [
        Story(id="7", split="val", album="3", photos=photos, sentences=sentences)
    ]


@pytest.mark.parametrize(("photos", "sentences"), [(1, 1), (3, 3), (12, 12), (1, 4)])
def test_a_story_has_any_number_of_photos_and_a_paragraph_has_one(photos, sentences):
    line = changed(photos=[f"{n}.jpg" for n in range(photos)], sentences=["A\u2028b."] * sentences)
    [story] = open_dataset(write("s.jsonl", line.replace("\\u2028", "\u2028"))).stories
    assert (len(story.photos), len(story.sentences)) == (photos, sentences)


def test_texts_without_a_split_are_training_data_and_a_mix_is_mentioned(caplog):
    dataset = open_dataset(write("s.jsonl", f"{LINE}\n{changed(id='odd', split=None)}"))
    assert dataset.splits == {"val": 1, "train": 1}
    assert "no split for odd" in caplog.text


def test_a_folder_or_a_link_stands_for_its_one_file():
    file, photo = write("set/stories.jsonl", LINE), write("set/photos/a.PNG")
    Path("data").symlink_to(file)
    for path in ("set", "data"):
        assert open_dataset(Path(path)).photos()[0].path.samefile(photo)
    write("set/more.jsonl", LINE)
    assert "2 tables that could each be the dataset: more.jsonl, stories.jsonl" in refusal("set")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE[:-9], "not valid JSON"),
        ("[1, 2]", "expected a JSON object"),
        (changed(id=7), "id 7 is already used on line 1"),
        (changed(id=None), '"id" is missing'),
        (changed(sentences="One. Two."), "must be a list of texts"),
        (changed(sentences=[]), "at least one sentence"),
        (changed(sentences=["Only one."]), "2 photos but 1 sentence"),
        (changed(photos=["a.jpg", " "]), "a list of paths"),
    ],
)
def test_a_bad_line_is_named_with_its_fault(line, message):
    found = refusal(write("s.jsonl", f"{LINE}\n\n{line}\n"))
    assert found.startswith("s.jsonl, line 3") and message in found


def test_what_is_no_dataset_is_refused():
    Path("data").symlink_to("moved")
    assert "no dataset at data, which links to moved" in refusal("data")
    assert "No reader recognises notes.md" in refusal(write("notes.md", "hello"))
    assert "notes.txt is not a table" in refusal(write("notes.txt", "hello"))
    assert "holds no stories" in refusal(write("empty.jsonl", "\n"))


def test_shuffled_annotations_give_sentences_in_story_order():
    annotations = [annotation(story, order) for story in (2, 10) for order in range(12)]
    random.Random(0).shuffle(annotations)
    stories = open_dataset(write_vist(annotations)).stories
    assert [story.id for story in stories] == ["2", "10"]
    for story in stories:
        assert story.sentences == tuple(f"sentence {n} of [male] ." for n in range(12))
        assert story.photo_ids == tuple(f"{story.id}{n}" for n in range(12))


def test_vist_ids_may_be_numbers_and_positions_text():
    plain = open_dataset(write_vist([annotation(1, 0)])).stories
    fields = {"story_id": 1, "album_id": 900, "photo_flickr_id": 10}
    other = annotation(1, 0, worker_arranged_photo_order="0", **fields)
    assert open_dataset(write_vist(other)).stories == plain


@pytest.mark.parametrize("path", ["vist", "vist/sis", "vist/sis/val.story-in-sequence.json"])
def test_vist_photos_are_found_in_any_folder_under_any_ending(path):
    write_vist([annotation(1, n) for n in range(4)], "vist/sis/val.story-in-sequence.json")
    for name in ("images/val/10.gif", "images/train/11.JPG", "train_split.3/12.png"):
        write(f"vist/{name}")
    dataset = open_dataset(Path(path))
    found = [photo.path and photo.path.name for photo in dataset.photos()]
    assert found == ["10.gif", "11.JPG", "12.png", None]
    assert (dataset.protocol, dataset.splits) == ("vist-album", {"val": 1})


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (annotation(1, 0), "annotation 2: story 1 has a second sentence at position 0"),
        (annotation(1, 2), "story 1 has no sentence at position 1"),
        (annotation(1, -1), 'annotation 2: "worker_arranged_photo_order" is -1'),
        (annotation(1, 1, text=None), 'annotation 2: "text" is missing'),
        (annotation(1, 1, story_id=None, photo_order_in_story=1), "descriptions in isolation"),
        ([], "annotation 2: expected a JSON object"),
    ],
)
def test_a_bad_annotation_is_named_with_its_fault(second, message):
    file = write_vist([annotation(1, 0), second])
    found = refusal("vist")
    assert found.startswith(str(file)) and message in found


def test_a_story_in_two_splits_is_refused():
    write_vist([annotation(1, 0)])
    write_vist([annotation(1, 0)], "vist/sis/test.story-in-sequence.json")
    assert "story 1 is also in the test split" in refusal("vist")


@pytest.mark.parametrize(
    ("path", "stories", "photos"),
    [("vist-sample", 172, 263), ("flickr8k/stories.jsonl", 7500, 7500)],
)
def test_real_datasets_are_read_whole(real_data, path, stories, photos):
    dataset = open_dataset(real_data / path)
    assert (len(dataset.stories), len(dataset.photos())) == (stories, photos)
    assert all(len(story.photos) == len(story.sentences) == 5 for story in dataset.stories)
    assert all(photo.path.is_file() for photo in dataset.photos())


def test_vist_files_are_found_whatever_the_case_of_their_names():
    write_vist([annotation(1, 0)], "vist/sis/Test.Story-in-Sequence.JSON")
    assert [story.split for story in open_dataset(Path("vist")).stories] == ["test"]
