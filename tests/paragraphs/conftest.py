import json
from base64 import b64encode

import numpy as np
import pytest
from PIL import Image

from storyctl.api import Photo
from storyctl.storage.features import FeatureStore

ANIMALS = {
    "dog": ["a dog runs .", "it barks at the gate ."],
    "cat": ["a cat sleeps .", "it is warm .", "the sun shines on it ."],
    "cow": ["a cow eats grass ."],
}
SETTINGS = """
[decoder]
hidden = 24
embedding = 12
[mle]
rate = 0.03
batch_size = 8
weight_decay = 0
validate_every = 40
"""


def tsv_line(name, features, boxes, size=(40, 20)):
    cells = (b64encode(np.asarray(part, "<f4").tobytes()).decode() for part in (boxes, features))
    return "\t".join(map(str, [name, *size, len(boxes), *cells])) + "\n"


@pytest.fixture
def farm(tmp_path):
    """Stanford's layout. One region shows the animal, which decides the whole paragraph."""
    (data := tmp_path / "data" / "images").mkdir(parents=True)
    random, records, lines = np.random.default_rng(0), [], []
    for number in range(1, 31):
        kind = number % 3
        Image.new("RGB", (40, 20), (80 * kind, 90, 0)).save(data / f"{number}.jpg")
        records.append({"image_id": number, "paragraph": " ".join([*ANIMALS.values()][kind])})
        features = random.normal(size=(2 + number % 4, 6)) * 0.1
        features[number % 2, kind] = 3
        lines.append(tsv_line(number, features, [[0, 0, 20, 10]] * len(features)))
    (data.parent / "paragraphs_v1.json").write_text(json.dumps(records))
    for split, ids in {"train": range(1, 19), "val": range(19, 25), "test": range(25, 31)}.items():
        (data.parent / f"{split}_split.json").write_text(json.dumps(list(ids)))
    (tmp_path / "regions.tsv").write_text("".join(lines))
    (tmp_path / "storyctl.toml").write_text(SETTINGS)
    return tmp_path


@pytest.fixture
def imported(farm, storyctl):
    flags = ["--set", "encoder.path=regions.tsv", "--set", "encoder.regions=5", "--json"]
    return farm / storyctl("extract", "--encoder", "bottom-up", *flags).json["store"]


def stored(path, name):
    """A photo's real rows in each stream."""
    store = FeatureStore(path)
    found = store.read([store.locate(Photo(name))], store.encoder.streams)
    return {stream: f.values[0][f.mask[0]].astype(float) for stream, f in found.items()}
