import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from storyctl import registry
from storyctl.api import Encoder, Features, Photo, StreamShape, open_photo
from storyctl.files.photo_search import photos_in
from storyctl.storage.features import FeatureStore


class SwatchEncoder(Encoder):
    """The colour of a photo's corner, so that a stored row shows which photo it came from."""

    batch_size = 2

    @property
    def streams(self):
        return {"visual": StreamShape(regions=1, width=3)}

    def recipe(self):
        return {}

    def load(self, photo):
        return np.array(open_photo(photo.path).getpixel((0, 0)), np.float32)

    def encode(self, loaded):
        return {"visual": Features(np.stack(loaded)[:, None])}


@pytest.fixture
def swatch(monkeypatch, tmp_path):
    """Make `SwatchEncoder` the workspace's encoder."""
    entry = registry.PluginEntry(
        kind="encoder", name="swatch", distribution="swatches", target=f"{__name__}:SwatchEncoder"
    )
    entries = (*registry.discover(), entry)
    monkeypatch.setattr(registry, "discover", lambda: entries)
    (tmp_path / "storyctl.toml").write_text('[encoder]\nname = "swatch"\n')
    return SwatchEncoder


@pytest.fixture
def generate(tmp_path):
    """Write `data/stories.jsonl` from a mapping of story ids to photo names."""

    def write(stories):
        (tmp_path / "data").mkdir(exist_ok=True)
        records = [
            {"id": name, "photos": photos, "sentences": ["A photo."] * len(photos)}
            for name, photos in stories.items()
        ]
        (tmp_path / "data" / "stories.jsonl").write_text("\n".join(map(json.dumps, records)))

    return write


@pytest.fixture
def album(tmp_path, generate):
    """Two stories over seven photos. The red of `n.png` is 10 n."""
    names = [f"{number}.png" for number in range(7)]
    generate({"first": names[:4], "second": names[2:]})
    for number, name in enumerate(names):
        Image.new("RGB", (40, 30), (10 * number, 0, 0)).save(tmp_path / "data" / name)
    return names


@pytest.fixture
def stored():
    """Read the visual stream of some photos from a store."""

    def read(path, ids):
        store = FeatureStore(Path(path))
        return store.read([store.locate(Photo(name)) for name in ids], ["visual"])["visual"]

    return read


@pytest.fixture(scope="session")
def photos():
    """Enough real photos to fill a batch that takes every fast path."""
    files = photos_in(Path(__file__).parents[2] / "examples" / "workspace" / "data" / "photos")
    return [Photo(file.name, file) for file in files]
