"""Datasets are read as people have them, with no conversion."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from storyctl.api import Reader, Story, StoryctlError
from storyctl.data.dataset import dataset_at, open_dataset
from storyctl.testing import check_reader
from storyctl_plugins.readers.table import TableReader
from support import dataset_layouts as layouts
from support.dataset_layouts import PHOTOS_A_STORY, pixels, save, save_csv, save_lines, sentence
from support.toys import SETTINGS

pytestmark = pytest.mark.usefixtures("own_cache", "storyctl")
every_layout = pytest.mark.parametrize("layout", PHOTOS_A_STORY, ids=lambda f: f.__name__)
DATA = Path("data")
TINY_RUN = "--run", "run", "--steps", 1, "--set", "search.max_length=8"
COLOUR = "support.toys:ColourEncoder"
PLUGIN = """
from storyctl.api import PluginSpec, hookimpl

@hookimpl
def storyctl_{}():
    return [PluginSpec("{}", "A toy", "{}")]
"""


def content(stories):
    return sorted((s.split, s.sentences, [p.path.read_bytes() for p in s.photos]) for s in stories)


def refusal(path, **columns):
    with pytest.raises(StoryctlError) as caught:
        open_dataset(path, columns=columns)
    return str(caught.value)


@every_layout
def test_each_layout_gives_its_texts_photos_and_splits_from_file_or_folder(layout):
    file, places = layout(DATA), range(PHOTOS_A_STORY[layout])
    expected = sorted(
        (split, tuple(sentence(album, p) for p in places), [pixels(album, p) for p in places])
        for album, split in enumerate(layouts.SPLITS)
    )
    for path in (DATA, file or DATA):
        dataset = open_dataset(path)
        assert content(dataset.stories) == expected
        assert len(dataset.photos()) == len(expected) * len(places)
    check_reader(TableReader, DATA)


@pytest.fixture
def toy_model():
    """The flag that adds an encoder of a photo's colour, which the workspace's settings choose."""
    save(Path("storyctl.toml"), SETTINGS)
    return "--plugin", save(Path("colour.py"), PLUGIN.format("encoders", "colour", COLOUR))


@every_layout
def test_each_layout_goes_through_extract_train_sample_and_score(storyctl, layout, toy_model):
    layout(DATA)
    extracted = storyctl(*toy_model, "extract", "--json").json
    assert (extracted["encoded"], extracted["bad_photos"]) == (8 * PHOTOS_A_STORY[layout], [])
    assert storyctl(*toy_model, "train", *TINY_RUN).status == 0
    assert (
        storyctl(
            *toy_model, "sample", "--run", "run", "--split", "test", "--output", "out.json"
        ).status
        == 0
    )
    embedded = storyctl("score", "out.json", "--metric", "bleu", "--json").json
    named = storyctl("score", "out.json", "--references", DATA, "--metric", "bleu", "--json").json
    assert embedded["items"] == 2 and named["signature"] == embedded["signature"]


def test_hugging_faces_own_library_agrees(tmp_path):
    datasets = pytest.importorskip("datasets")
    layouts.imagefolder(DATA)
    (DATA / "validation/metadata.csv").unlink()
    save_lines(DATA / "validation/metadata.jsonl", [{"file_name": "1.jpg", "en": "A red train."}])
    # `load_dataset` would ask the hub, so the builder is called directly.
    builder = import_module("datasets.packaged_modules.imagefolder.imagefolder").ImageFolder
    files = {s: [str(f.resolve()) for f in (DATA / s).iterdir()] for s in ("train", "validation")}
    loaded = builder(data_files=files, cache_dir=str(tmp_path / "hub"))
    loaded.download_and_prepare()
    expected = []
    for split, rows in loaded.as_dataset().items():
        rows = rows.cast_column("image", datasets.Image(decode=False))
        for row in rows:
            photo = Path(row["image"]["path"]).read_bytes()
            expected.append((split.replace("validation", "val"), (row["en"],), [photo]))
        embedded = rows.with_format("arrow").map(datasets.table.embed_table_storage, batched=True)
        Path("packed").mkdir(exist_ok=True)
        embedded.to_parquet(f"packed/{split}.parquet")
    ours = [story for story in open_dataset(DATA).stories if story.split != "test"]
    assert content(ours) == content(open_dataset(Path("packed")).stories) == sorted(expected)


def two_texts():
    layouts.save_photos(DATA / "img")
    rows = [(layouts.name(a), sentence(a, 0), sentence(a, 1)) for a in layouts.ALBUMS]
    return save_csv(DATA / "table.csv", [("photo", "Caption", "Description"), *rows])


def test_an_ambiguous_column_is_named_and_can_be_chosen():
    two_texts()
    save(DATA / "notes.txt", "Nothing of use.")
    message = refusal(DATA)
    assert "'Caption', 'Description' could each be the text" in message
    assert '--set data.columns.text="Caption"' in message
    assert "there is no column 'Title' among 'photo'" in refusal(DATA, text="Title")
    chosen = open_dataset(DATA, columns={"text": "description"})
    assert chosen.stories[0].sentences == (sentence(0, 1),)


def test_a_run_remembers_its_columns_and_scoring_finds_the_made_splits(storyctl, toy_model):
    data = "--data", two_texts(), "--set", "data.columns.text=Description"
    assert "texts in 'Description'" in storyctl(*toy_model, "extract", *data).stderr
    assert storyctl(*toy_model, "train", *data, *TINY_RUN).status == 0
    assert storyctl(*toy_model, "sample", "--run", "run", "--output", "out.json").status == 0
    references = json.loads(Path("out.json").read_text())["references"]
    assert len(references) == 1 and all("green" in story["sentences"][0] for story in references)
    flags = "--metric", "bleu", "--json"
    named = storyctl("score", "out.json", "--references", data[1], *flags).json
    assert named == storyctl("score", "out.json", *flags).json


def test_made_splits_keep_albums_and_photos_together_in_any_order():
    rows = [(f"a{n // 3}", f"{n}.jpg", f"Photo {n} is here.") for n in range(90)]
    rows.append(("elsewhere", "0.jpg", "It is here again."))
    found = []
    for order in (rows, rows[::-1]):
        table = save_csv(DATA / "t.csv", [("album", "image", "caption"), *order])
        stories = open_dataset(table, columns={"position": "none"}).stories
        found.append({(s.album, s.split) for s in stories})
    splits = dict(found[0])
    assert found[0] == found[1] and len(splits) == len(found[0]) == 31
    assert splits.pop("elsewhere") == splits["a0"]
    assert set(splits.values()) == {"train", "val", "test"}


def test_our_own_lines_are_read_as_ever_and_get_no_made_splits():
    lines = [{"id": n, "photos": [f"{n}.jpg"], "sentences": ["One. Two."]} for n in range(30)]
    save_lines(DATA / "stories.jsonl", lines)
    save(DATA / "below/7.jpg", pixels(0))
    dataset = open_dataset(DATA)
    assert dataset.splits == {"train": 30} and dataset.stories[0].sentences == ("One. Two.",)
    assert dataset.photos()[7].path == DATA / "below/7.jpg"


def test_rows_whose_photos_and_texts_do_not_line_up_are_counted(caplog):
    header = ["story_id", "link0", "link1", "link2", "text0", "text1", "text2"]
    rows = [
        ["whole", "1.jpg", "2.jpg", "", "We came. We sat.", "We left.", ""],
        ["short", "1.jpg", "2.jpg", "3.jpg", "We came.", "We left.", ""],
        ["shifted", "1.jpg", "", "3.jpg", "We came.", "We left.", ""],
    ]
    [story] = open_dataset(save_csv(DATA / "t.csv", [header, *rows])).stories
    assert story.sentences == ("We came. We sat.", "We left.")
    assert "left out 2 of 3 stories" in caplog.text and "short (3 photos, 2 sent" in caplog.text
    assert "in every story" in refusal(save_csv(DATA / "t.csv", [header, *rows[1:]]))


def test_a_photo_is_never_taken_for_its_namesake(caplog):
    paths = "a/1.jpg", "b/1.jpg", "c/2.jpg", "d/3.jpg", "e/4.jpg", "e/COCO_val2014_0005.JPG"
    for number, path in enumerate(paths):
        save(DATA / "img" / path, pixels(number))
    names = ["1.jpg", "x/2.jpg", "y/2.jpg", "img/d/3.jpg", "img/d/4.jpg", "C:\\mine\\e\\5.png"]
    save_csv(DATA / "t.csv", [("image", "text"), *((name, "A dog.") for name in names)])
    found = [photo.path and photo.path.name for photo in open_dataset(DATA).photos()]
    assert found == [None, None, None, "3.jpg", None, "COCO_val2014_0005.JPG"]
    assert "Several files fit 1 photo" in caplog.text


def published(kind):
    """A text about the photos 7, 8 and img_9 in a published layout, and the file's name."""
    names = "7", "8", "img_9"
    if kind == "vist":
        told = {"story_id": 1, "album_id": 2, "text": "a dog ."}
        rows = [
            told | {"photo_flickr_id": name, "worker_arranged_photo_order": place}
            for place, name in enumerate(names)
        ]
        return "val.story-in-sequence.json", {"annotations": rows}
    rows = [{"image_id": name, kind: "A dog."} for name in names]
    if kind == "caption":
        return "captions_val2017.json", {"images": [], "annotations": rows}
    return "paragraphs_v1.json" if kind == "paragraph" else "table.json", rows


@pytest.mark.parametrize("kind", ["vist", "caption", "paragraph", "text"])
def test_every_reader_finds_photos_by_one_rule(kind, caplog):
    name, document = published(kind)
    save(DATA / name, json.dumps(document))
    files = {"a/7.jpg": 0, "b/7.jpg": 1, "a/8.jpg": 2, "b/8.jpg": 2, "b/IMG_9.PNG": 3}
    for path, album in (files | {"b/IMG_9.gif": 4}).items():
        save(DATA / path, pixels(album))
    found = [photo.path for photo in open_dataset(DATA).photos()]
    assert found == [None, DATA / "a/8.jpg", DATA / "b/IMG_9.PNG"]
    assert "Several files fit 1 photo" in caplog.text


def test_a_photos_several_captions_get_ids_of_their_own():
    rows = [("image", "caption"), *[("1.jpg", f"Dog {n} runs.") for n in range(3)]]
    stories = open_dataset(save_csv(DATA / "captions.txt", rows)).stories
    assert [story.id for story in stories] == ["1.jpg", "1.jpg-2", "1.jpg-3"]


def test_a_column_called_story_may_number_the_stories():
    rows = [("story", "photo", "text"), (1, "a.jpg", "We came."), (1, "b.jpg", "We left.")]
    [story] = open_dataset(save_csv(DATA / "t.csv", rows)).stories
    assert (story.photo_ids, story.sentences) == (("a.jpg", "b.jpg"), ("We came.", "We left."))


def test_a_list_of_captions_is_not_taken_for_cocos():
    save(DATA / "captions.json", json.dumps([{"image": "1.jpg", "caption": "A dog runs."}]))
    assert open_dataset(DATA).stories[0].photo_ids == ("1.jpg",)


def test_a_misspelt_split_is_named(caplog):
    rows = [("image", "text", "split"), ("1.jpg", "A dog.", "train"), ("2.jpg", "A cat.", "trian")]
    open_dataset(save_csv(DATA / "t.csv", rows))
    assert "'trian': 2.jpg. If that means train, correct it" in caplog.text


def test_a_folder_of_photos_with_stray_files_is_no_dataset():
    layouts.save_photos(DATA)
    save(DATA / "settings.json", '{"size": 3}')
    assert dataset_at(DATA) is None
    save(DATA / "notes.txt", "Nothing of use.")
    assert "No table in data has both photos and texts: notes.txt, settings.json" in refusal(DATA)


class OwnReader(Reader):
    @classmethod
    def detect(cls, path):
        return path.suffix == ".csv"

    def read(self, path):
        return [Story(id="1", sentences=("Mine.",))]


def test_another_packages_reader_is_asked_before_that_of_tables(storyctl):
    plugin = save(Path("own.py"), PLUGIN.format("readers", "own", f"{__name__}:OwnReader"))
    assert "read as own" in storyctl("--plugin", plugin, "extract", "--data", two_texts()).stderr
