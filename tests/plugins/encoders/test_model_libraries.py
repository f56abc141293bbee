"""timm and transformers backbones: tiny random models against their own libraries' output."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from storyctl.api import Photo, StoryctlError, open_photo
from storyctl.features.encoding import build_encoder
from storyctl_plugins.encoders import backbone

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = TINY | {"image_size": 32, "patch_size": 16}
SQUARE = {"height": 32, "width": 32}
COMMIT = "a" * 40


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, no network, and the CPU."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(backbone, "best_device", lambda: torch.device("cpu"))
    torch.manual_seed(0)
    return tmp_path / "hub"


@pytest.fixture
def photo(photos):
    return Photo("photo", photos[0].path)


def encode(photo, **options):
    """The features, the pixels that they came from, and the encoder."""
    encoder = build_encoder("backbone", {key: str(value) for key, value in options.items()})
    square = encoder.load(photo)
    return encoder.encode([square])["visual"].values[0, 0], square.pixels, encoder


def save_timm(folder, **stated):
    model = timm.create_model("test_resnet").eval()
    for weight in model.parameters():
        weight.data.normal_(std=0.2)
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": "test_resnet", "pretrained_cfg": stated}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def save_vit(folder):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)).eval()
    processor = transformers.ViTImageProcessor(size=SQUARE)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@torch.no_grad()
def timm_features(model, pixels, mean, std):
    inputs = (torch.tensor(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std)
    maps = model.forward_features(inputs.permute(2, 0, 1)[None])
    return model.forward_head(maps, pre_logits=True)[0]


def test_a_timm_architecture_takes_a_weights_file(tmp_path, photo):
    model = save_timm(tmp_path / "m")
    found, pixels, _ = encode(
        photo, backbone="test_resnet", weights=tmp_path / "m/model.safetensors"
    )
    published = model.pretrained_cfg
    assert pixels.shape[:2] == published["input_size"][1:]
    expected = timm_features(model, pixels, published["mean"], published["std"])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_timm_folder_is_preprocessed_as_its_config_says(tmp_path, photo):
    scale = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.3, 0.2]}
    model = save_timm(tmp_path / "m", input_size=[3, 48, 48], **scale)
    found, pixels, _ = encode(photo, backbone=tmp_path / "m")
    assert pixels.shape == (48, 48, 3)
    np.testing.assert_allclose(found, timm_features(model, pixels, **scale), atol=1e-4)


@torch.no_grad()
def test_a_classifier_gives_its_class_token_and_no_random_pooler(tmp_path, photo):
    model, processor = save_vit(tmp_path / "m")
    found, _, encoder = encode(photo, backbone=tmp_path / "m")
    states = model.vit(**processor(open_photo(photo.path), return_tensors="pt")).last_hidden_state
    # The library decodes at full size and resizes with another routine.
    np.testing.assert_allclose(found, states[0, 0], atol=1e-2)
    assert encode(photo, backbone=tmp_path / "m")[2].recipe() == encoder.recipe()


@torch.no_grad()
def test_clip_gives_its_image_embedding(tmp_path, photo):
    text = TINY | {"vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=6)
    model = transformers.CLIPModel(config).eval()
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    model.save_pretrained(tmp_path / "m")
    processor.save_pretrained(tmp_path / "m")
    found, pixels, _ = encode(photo, backbone=tmp_path / "m")
    pooled = model.vision_model(**processor(pixels.copy(), return_tensors="pt")).pooler_output
    np.testing.assert_allclose(found, model.visual_projection(pooled)[0], atol=1e-4)


@torch.no_grad()
def test_a_convolutional_model_gives_its_pooled_map(tmp_path, photo):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1])
    model = transformers.ResNetModel(config).eval()
    processor = transformers.ViTImageProcessor(size=SQUARE, image_mean=[0.2, 0.4, 0.6])
    model.save_pretrained(tmp_path / "m")
    processor.save_pretrained(tmp_path / "m")
    found, pixels, _ = encode(photo, backbone=tmp_path / "m")
    expected = model(**processor(pixels.copy(), return_tensors="pt")).pooler_output
    np.testing.assert_allclose(found, expected.flatten(), atol=1e-4)


@pytest.mark.parametrize("save", [save_timm, save_vit])
def test_a_cached_hub_model_works_offline_and_is_pinned(tmp_path, hub_cache, photo, save):
    save(tmp_path / "m")
    repository = hub_cache / "models--someone--tiny"
    shutil.copytree(tmp_path / "m", repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    found, _, encoder = encode(photo, backbone="someone/tiny")
    assert encoder.pinned_options().revision == COMMIT
    assert np.array_equal(found, encode(photo, backbone=tmp_path / "m")[0])


@pytest.mark.parametrize("save", [save_timm, save_vit])
def test_weights_that_leave_a_layer_random_are_refused(tmp_path, photo, save):
    save(tmp_path / "m")
    tensors = load_file(file := tmp_path / "m" / "model.safetensors")
    del tensors["conv1.0.weight" if save is save_timm else "vit.layernorm.weight"]
    save_file({key: tensor.clone() for key, tensor in tensors.items()}, file)
    with pytest.raises(StoryctlError, match="they lack"):
        encode(photo, backbone=tmp_path / "m")


def test_a_model_without_an_image_processor_is_refused(tmp_path, photo):
    save_vit(tmp_path / "m")
    (tmp_path / "m" / "preprocessor_config.json").unlink()
    with pytest.raises(StoryctlError, match="no image processor"):
        encode(photo, backbone=tmp_path / "m")


def test_a_size_that_the_model_cannot_take_is_refused(tmp_path, photo):
    save_vit(tmp_path / "m")
    with pytest.raises(StoryctlError, match="cannot encode 64-pixel photos"):
        encode(photo, backbone=tmp_path / "m", size=64)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["resnet1520"], "no backbone named resnet1520"),
        (["convnext_tiny.no_such_tag"], "Check the tag"),
        (["weights.pth"], "--backbone NAME --weights FILE"),
        (["someone/absent"], "hf download someone/absent"),
        (["resnet50"], "hf download timm/resnet50.a1_in1k"),
        (["one/model", "--weights", "another/model"], "name whole models"),
    ],
)
def test_a_backbone_that_cannot_be_had_says_what_to_do(album, storyctl, flags, message):
    outcome = storyctl("extract", "--backbone", *flags)
    assert outcome.status == 1 and message in outcome.stderr
