import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from storyctl.api import Photo, find_model
from storyctl.testing import check_encoder
from storyctl_plugins.encoders.backbone import (
    BackboneEncoder,
    BackboneOptions,
    GridEncoder,
    GridOptions,
)
from storyctl_plugins.encoders.densecap_phrases import TEXT_ENCODER
from storyctl_plugins.encoders.descriptions import TextEncoder
from storyctl_plugins.encoders.regions import RegionsEncoder, RegionsOptions

PHOTOS = Path(__file__).parents[3] / "examples" / "workspace" / "data" / "photos"
CAT, COFFEE = PHOTOS / "cat.jpg", PHOTOS / "coffee.jpg"
DETR = "facebook/detr-resnet-50"


def encoded(encoder, path):
    found = encoder.encode([encoder.load(Photo(path.name, path))])
    return {
        name: f.values[0] if f.mask is None else f.values[0][f.mask[0]] for name, f in found.items()
    }


@pytest.fixture
def detr(hub_model):
    hub_model(DETR)
    hub_model(TEXT_ENCODER)


def test_regions_are_the_detectors_own_with_their_labels_states(detr):
    from transformers import AutoModel, AutoTokenizer, pipeline

    found = encoded(RegionsEncoder(RegionsOptions(size=192, regions=3)), CAT)

    detect = pipeline("object-detection", DETR)
    detect.image_processor.size = {"shortest_edge": 192, "longest_edge": 320}
    best = max(detect(image := Image.open(CAT), threshold=0), key=lambda region: region["score"])
    assert best["label"] == "cat"
    assert found["boxes"][0] * max(image.size) == pytest.approx([*best["box"].values()], abs=2)
    pieces = AutoTokenizer.from_pretrained(TEXT_ENCODER)("cat", return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(TEXT_ENCODER)(**pieces).last_hidden_state
    assert found["language"][0] == pytest.approx(states[0].mean(dim=0).numpy(), abs=1e-4)
    assert len(found["visual"]) == len(found["language"]) <= 3


def test_regions_keep_the_contract(detr):
    assert check_encoder(RegionsEncoder, [CAT, COFFEE, CAT], size=96, threshold=0) is None


def test_phrases_can_come_from_densecap_or_a_captioner(detr, tiny_vlm, tmp_path):
    record = {"img_name": "cat.jpg", "boxes": [[0, 0, 720, 400]], "captions": ["striped fur"]}
    (results := tmp_path / "results.json").write_text(json.dumps({"results": [record]}))
    small = {"size": 96, "regions": 2, "threshold": 0}
    densecap = RegionsEncoder(RegionsOptions(phrases="densecap", results=results, **small))
    captions = RegionsEncoder(RegionsOptions(phrases="caption", captioner=str(tiny_vlm), **small))
    theirs, captioned = encoded(densecap, CAT), encoded(captions, CAT)
    assert np.array_equal(theirs["language"], densecap._text(["striped fur"] * 2))
    assert np.array_equal(theirs["visual"], captioned["visual"])
    phrases = captions._captioner(Image.open(CAT), captioned["boxes"])
    assert all(phrases) and np.array_equal(captioned["language"], captions._text(phrases))


def test_a_phrases_features_do_not_depend_on_its_batch(hub_model):
    hub_model(TEXT_ENCODER)
    phrases = [f"{'very ' * (number % 5)}many cats, {number} in all" for number in range(150)]
    together = TextEncoder(find_model(TEXT_ENCODER))(phrases)
    alone = TextEncoder(find_model(TEXT_ENCODER))
    for row in (0, 76, 149):
        assert np.array_equal(alone([phrases[row]])[0], together[row])


def test_a_grids_cells_average_to_the_pooled_vector_and_tile_the_photo(hub_model):
    hub_model("timm/resnet18.a1_in1k")
    grid = encoded(GridEncoder(GridOptions(backbone="resnet18")), CAT)
    pooled = encoded(BackboneEncoder(BackboneOptions(backbone="resnet18")), CAT)
    assert grid["visual"].shape == (49, 512)
    assert grid["visual"].mean(axis=0) == pytest.approx(pooled["visual"][0], abs=1e-4)
    width, height = np.divide(Image.open(CAT).size, max(Image.open(CAT).size))
    assert grid["boxes"][1] == pytest.approx([width / 7, 0, 2 * width / 7, height / 7])


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "transformers"])
def test_a_grid_comes_from_any_backbone(name, tmp_path):
    import timm
    import transformers

    if name == "transformers":
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(tmp_path)
        transformers.ViTImageProcessor().save_pretrained(tmp_path)
        options = {"backbone": str(tmp_path)}
    else:
        torch.save(timm.create_model(name).state_dict(), tmp_path / "weights.pt")
        options = {"backbone": name, "weights": str(tmp_path / "weights.pt")}
    check_encoder(GridEncoder, [CAT, COFFEE], side=3, **options)
    assert GridEncoder(GridOptions(side=3, **options)).streams["visual"].regions == 9
