import json
import shutil

import pytest

from storyctl.api import StoryctlError
from storyctl.data.dataset import open_dataset


def test_stanfords_layout_gives_sentences_splits_and_photos(farm):
    file = farm / "data" / "paragraphs_v1.json"
    extra = [{"image_id": "1", "paragraph": "Again."}, {"image_id": 99, "paragraph": "Unlisted."}]
    file.write_text(json.dumps(json.loads(file.read_text()) + extra), "utf-8-sig")
    dataset = open_dataset(farm / "data")
    assert (dataset.protocol, dataset.splits) == ("paragraph", {"train": 18, "val": 6, "test": 6})
    first = dataset.stories[0]
    assert (first.id, len(first.sentences), first.photos[0].path.name) == ("1", 3, "1.jpg")
    assert open_dataset(file).stories == dataset.stories


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test_split.json", [1], "photo 1 is also in the train split"),
        ("val_split.json", {"ids": []}, "val_split.json is not a list of ids"),
        ("paragraphs_v1.json", [{"image_id": 1, "paragraph": " "}], 'record 1: "paragraph"'),
    ],
)
def test_faults_in_stanfords_files_are_named(farm, name, content, message):
    (farm / "data" / name).write_text(json.dumps(content))
    with pytest.raises(StoryctlError, match=message):
        open_dataset(farm / "data")


def test_the_real_stanford_sample_is_whole(real_data):
    dataset = open_dataset(real_data / "stanford-sample")
    assert dataset.splits == {"val": 140, "test": 159}
    assert all(photo.path for photo in dataset.photos())


def test_coco_captions_find_their_photos_and_split(real_data, tmp_path):
    (tmp_path / "annotations").mkdir()
    (tmp_path / "val2017").mkdir()
    (tmp_path / "val2017" / "000000397133.jpg").touch()
    file = tmp_path / "annotations" / "captions_val2017.json"
    shutil.copy(real_data / "formats" / "coco-captions.json", file)
    dataset = open_dataset(tmp_path)
    assert dataset.protocol == "coco" and list(dataset.splits) == ["val"]
    assert len(dataset.stories) == len(json.loads(file.read_text())["annotations"])
    shown = [story.id for story in dataset.stories if story.photos[0].path]
    assert shown == ["397133", *(f"397133-{number}" for number in range(2, 6))]
    assert open_dataset(file).stories == dataset.stories
