import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from fixtures.paragraphs import stored, tsv_line
from storyctl.api import Photo
from storyctl_plugins.encoders.densecap_phrases import TEXT_ENCODER, DenseCapPhrases
from storyctl_plugins.encoders.region_arrays import photo_key

FEATURES = np.arange(30 * 3 * 4, dtype=np.float32).reshape(30, 3, 4) + 1
BOXES = np.tile(np.float32([[0, 0, 360, 180], [360, 0, 360, 360], [0, 180, 72, 72]]), (30, 1, 1))
STATES = np.ones((30, 3, 15, 2), np.float32) * np.arange(15)[:, None]
NAMES = [f"/old/disk/VG_100K/{number}.jpg" for number in range(30, 0, -1)]


def write_hdf5(**tables):
    with h5py.File("regions.h5", "w") as file:
        file.update(tables)
    Path("photos.txt").write_bytes("\r\n".join([*NAMES, ""]).encode("utf-8-sig"))
    phrases = {number: ["a dog", "", "a big brown cow"] for number in range(1, 31)}
    Path("phrases.json").write_text(json.dumps(phrases), "utf-16")


@pytest.fixture
def extract(farm, storyctl):
    def run(encoder, **options):
        flags = [f"--set=encoder.{key}={value}" for key, value in options.items()]
        return storyctl("extract", "--encoder", encoder, *flags, "--json")

    return run


def test_densecaps_rows_follow_its_list_of_photos(extract):
    write_hdf5(feats=FEATURES, boxes=BOXES)
    store = extract("densecap", path="regions.h5", photos="photos.txt", regions=2).json["store"]
    found = stored(Path(store), "29")
    assert found["visual"].tolist() == FEATURES[1, :2].tolist()
    assert found["boxes"].tolist() == [[0, 0, 0.5, 0.25], [0.5, 0, 1, 0.5]]


@pytest.mark.parametrize(
    ("tables", "options", "expected"),
    [
        ({"feats": FEATURES, "scores": STATES}, {"photos": "photos.txt"}, [52.5, 105, 26.25]),
        (
            {"images": FEATURES, "phrases": STATES, "image_ids": NAMES},
            {"steps": "words"},
            [0.5, 0, 1.5],
        ),
    ],
)
def test_the_authors_states_are_averaged_by_true_length(extract, tables, options, expected):
    write_hdf5(boxes=BOXES, **tables)
    store = extract("densecap", path="regions.h5", results="phrases.json", **options).json["store"]
    assert stored(Path(store), "7")["language"][:, 0].tolist() == expected


def test_phrases_join_the_boxes_that_they_overlap(extract, hub_model):
    hub_model(TEXT_ENCODER)
    write_hdf5(feats=FEATURES, boxes=BOXES)
    record = {"boxes": (BOXES[0, ::-1] + 2).tolist(), "captions": ["sky", "grass", "a dog"]}
    results = [{"img_name": f"{number}.jpg", **record} for number in range(1, 31)]
    Path("results.json").write_text(json.dumps({"opt": {}, "results": results}))
    alone = stored(Path(extract("densecap", results="results.json").json["store"]), "7")
    both = extract("densecap", path="regions.h5", photos="photos.txt", results="results.json")
    assert set(alone) == {"language", "boxes"} and alone["language"].shape == (3, 384)
    assert (
        stored(Path(both.json["store"]), "7")["language"].tolist()
        == alone["language"][::-1].tolist()
    )


def test_a_real_results_file_is_read(real_data):
    found = DenseCapPhrases(real_data / "formats/densecap-results.json").of(Photo("Pokemon_Go.png"))
    assert (len(found.phrases), found.phrases[1]) == (101, "orange cone in the air")
    assert found.boxes[0] * 720 == pytest.approx([97.6, 103.4, 328.2, 437.1], abs=0.1)


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ({"feats": FEATURES}, {}, "regions.h5 does not say which photo"),
        ({"feats": FEATURES[:9]}, {"photos": "photos.txt"}, "30 photos, but regions.h5 has 9 rows"),
        ({"other": FEATURES}, {}, "regions.h5 has no `feats`"),
        ({"feats": FEATURES, "boxes": BOXES[:, :2]}, {}, "regions.h5: boxes is float32 (30, 2, 4)"),
        ({"feats": FEATURES * np.inf, "image_ids": NAMES}, {}, "regions.h5, feats, row"),
        ({"feats": FEATURES, "scores": STATES, "image_ids": NAMES}, {}, "encoder.results=FILE"),
        ({}, {"path": "photos.txt"}, "Cannot read photos.txt as HDF5"),
        ({"feats": FEATURES, "image_ids": NAMES}, {"results": "photos.txt"}, "not valid JSON"),
    ],
)
def test_a_malformed_densecap_file_is_named(extract, tables, options, message):
    write_hdf5(**tables)
    outcome = extract("densecap", **({"path": "regions.h5"} | options))
    assert outcome.status == 1 and message in outcome.stderr
    assert not list(Path().glob("features/*"))


def test_tsv_and_npz_give_the_same_regions(extract):
    corners = np.float32([[0, 0, 20, 10], [10, 5, 40, 20], [0, 0, 5, 5]])
    for folder in ("up/coco_att", "up/coco_box", "parts"):
        Path(folder).mkdir(parents=True)
    lines = [tsv_line(number, FEATURES[number - 1], corners) for number in range(1, 31)]
    Path("parts/train.tsv.0").write_text("\ufeff" + "".join(lines[:9]) + "\n", newline="\r\n")
    Path("parts/train.tsv.1").write_text("".join(lines[9:]))
    for number in range(1, 31):
        np.savez_compressed(f"up/coco_att/{number}.npz", feat=FEATURES[number - 1])
        np.save(f"up/coco_box/{number}.npy", corners)
    for path in ("parts", "up"):
        found = stored(Path(extract("bottom-up", path=path).json["store"]), "12")
        assert found["visual"].tolist() == FEATURES[11].tolist()
        assert found["boxes"].tolist() == (corners / 40).tolist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:-9] + "\n",
        lambda line: line.replace("\t40\t", "\tforty\t"),
        lambda line: tsv_line(20, np.ones((2, 7)), np.ones((2, 4))),
        lambda line: tsv_line(20, np.full((2, 6), np.nan), np.ones((2, 4))),
    ],
)
def test_a_bad_line_is_named_and_what_came_before_is_kept(extract, damage):
    lines = (whole := Path("regions.tsv").read_text()).splitlines(keepends=True)
    Path("regions.tsv").write_text("".join([*lines[:19], damage(lines[19]), *lines[20:]]))
    outcome = extract("bottom-up", path="regions.tsv")
    assert outcome.status == 1 and "regions.tsv, line 20" in outcome.stderr
    Path("regions.tsv").write_text(whole)
    resumed = extract("bottom-up", path="regions.tsv").json
    assert (resumed["reused"], resumed["encoded"]) == (16, 14)


def test_pickled_arrays_are_refused(extract):
    Path("att").mkdir()
    np.savez("att/1.npz", feat=np.array([{}], dtype=object))
    assert "1.npz is damaged, holds pickled objects" in extract("bottom-up", path="att").stderr


def test_a_photo_without_features_is_listed_and_one_without_regions_is_kept(extract):
    lines = Path("regions.tsv").read_text().splitlines(keepends=True)
    Path("regions.tsv").write_text("".join([tsv_line(1, [], []), *lines[1:-1]]))
    result = extract("bottom-up", path="regions.tsv").json
    assert [bad["id"] for bad in result["bad_photos"]] == ["30"]
    assert len(stored(Path(result["store"]), "1")["visual"]) == 0


def test_a_photo_is_known_by_any_of_its_usual_names():
    names = ["42", "val/COCO_val2014_000000000042.jpg", "C:\\coco\\000000000042.JPG"]
    assert set(map(photo_key, names)) == {"42"} and photo_key("a_1.b") == "a_1.b"
