import json
from pathlib import Path

import numpy as np
import pytest

VECTORS = np.random.default_rng(0).random((3, 2048), np.float32)
IDS = ["100.jpg", "101.jpg", "102.jpg"]
COMMAND = ("extract", "--encoder", "arel", "--json")


@pytest.fixture(autouse=True)
def download(tmp_path, generate):
    """AREL's folder, with its `conv` maps and without any photo."""
    generate({"story": IDS})
    root = tmp_path / "data" / "resnet_features"
    for kind, arrays in {"fc": VECTORS, "conv": np.ones((3, 2, 2, 8))}.items():
        for number, split in enumerate(("train", "val", "test")):
            (root / kind / split).mkdir(parents=True)
            np.save(root / kind / split / f"{100 + number}.npy", arrays[number])
    return root


def test_vectors_are_imported_and_marked_as_of_unknown_recipe(storyctl, stored):
    outcome = storyctl(*COMMAND)
    store = Path(outcome.json["store"])
    assert np.array_equal(stored(store, IDS).values[:, 0], VECTORS.astype(np.float16))
    assert json.loads((store / "manifest.json").read_text())["encoder"]["imported"]
    assert "recipe unknown" in outcome.stderr


def test_the_fingerprint_follows_the_content_and_not_the_path(storyctl, download):
    first = storyctl(*COMMAND).json["store"]
    download.rename("moved")
    arguments = (*COMMAND, "--set", "encoder.path=moved")
    assert storyctl(*arguments).json["store"] == first
    np.save("moved/fc/train/100.npy", VECTORS[0] * 2)
    assert storyctl(*arguments).json["store"] != first


@pytest.mark.parametrize("name", ["train/100.npy", "test/102.npy"])
@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (None, "has no .npy file"),
        (np.array([{"a": 1}], object), "pickled objects"),
        (np.ones(7), "7 numbers, not 2048"),
        (np.ones((2, 1024)), "not one vector"),
        (np.full(2048, np.nan), "not finite"),
        (np.zeros(2048), "only zeros"),
    ],
)
def test_a_bad_vector_is_a_bad_photo(storyctl, download, name, array, reason):
    (file := download / "fc" / name).unlink()
    if array is not None:
        np.save(file, array)
    [bad] = storyctl(*COMMAND).json["bad_photos"]
    assert (bad["id"], bad["stories"]) == (f"{file.stem}.jpg", ["story"])
    assert reason in bad["reason"]


def test_a_wrong_folder_names_the_setting(storyctl):
    outcome = storyctl(*COMMAND, "--set", "encoder.path=nowhere")
    assert outcome.status == 1 and "--set encoder.path=FOLDER" in outcome.stderr
