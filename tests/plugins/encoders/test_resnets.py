import hashlib
import json
import os
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

from storyctl.api import Photo, StoryctlError, open_photo
from storyctl.features.encoding import build_encoder
from storyctl.storage.encoder import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl.testing import check_encoder
from storyctl_plugins.encoders import backbone
from storyctl_plugins.encoders.backbone import map_photos
from storyctl_plugins.encoders.network import get_weights
from storyctl_plugins.encoders.resnet import FoldedResNet


@pytest.fixture(autouse=True)
def on_cpu(monkeypatch):
    monkeypatch.setattr(backbone, "best_device", lambda: torch.device("cpu"))


@torch.no_grad()
def randomised(model):
    """Give batch norm statistics that matter, and a gain low enough to stay finite."""
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.uniform_(-1, 1).mul_((6 / module.weight[0].numel()) ** 0.5)
        elif isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()
            module.weight.uniform_(0.2, 0.8)
            module.running_var.uniform_(0.5, 1.5)
            module.bias.normal_(std=0.2)
            module.running_mean.normal_(std=0.2)
    return model.eval()


def random_resnet(name):
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    model.fc = nn.Identity()
    return randomised(model.to_empty(device="cpu"))


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    model = random_resnet("resnet18")
    save_file(model.state_dict(), path := tmp_path_factory.mktemp("w") / "resnet18.safetensors")
    return model, str(path)


@torch.no_grad()
def eager(model, photos, size=224):
    prepare = transforms.Compose(
        [
            transforms.Resize((size, size)),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    return torch.cat([model(prepare(open_photo(p.path))[None]) for p in photos]).numpy()


def encoded(photos, **options):
    encoder = build_encoder("backbone", options)
    return encoder.encode([encoder.load(photo) for photo in photos])["visual"].values[:, 0]


def fingerprint(**options):
    return EncoderRecord.of("backbone", build_encoder("backbone", options)).fingerprint


@pytest.mark.parametrize("onednn", [True, False])
def test_the_fast_path_equals_eager_torchvision(resnet18, photos, monkeypatch, onednn):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    model, weights = resnet18
    found = encoded(photos[:12], backbone="resnet18", weights=weights)
    np.testing.assert_allclose(found, eager(model, photos[:12]), rtol=0, atol=1e-3)


@pytest.mark.parametrize("shape", [{}, {"groups": 32, "width_per_group": 4}])
def test_folded_bottlenecks_equal_eager_ones(shape):
    resnet = torchvision.models.resnet
    model = randomised(resnet.ResNet(resnet.Bottleneck, [1, 1, 2, 1], **shape))
    model.fc = nn.Identity()
    pixels = torch.randn(6, 3, 192, 192)
    with torch.inference_mode():
        torch.testing.assert_close(FoldedResNet(model)(pixels), model(pixels), rtol=0, atol=1e-3)


def test_workers_keep_the_order_of_photos_and_the_thread_count():
    threads, batch = torch.get_num_threads(), torch.arange(7)
    assert torch.equal(map_photos(torch.neg, batch), -batch)
    assert torch.get_num_threads() == threads


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_agrees_with_the_cpu(resnet18, photos, monkeypatch):
    monkeypatch.setattr(backbone, "best_device", lambda: torch.device("cuda"))
    model, weights = resnet18
    found = encoded(photos, backbone="resnet18", weights=weights)
    # CUDA computes in float16.
    np.testing.assert_allclose(found, eager(model, photos), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_published_weights_give_eager_torchvisions_features(photos, hub_model, name):
    hub_model(f"timm/{name}.a1_in1k")
    weights = get_weights(f"timm/{name}.a1_in1k", None)
    model = torchvision.models.get_model(name).eval()
    model.load_state_dict(weights.tensors)
    model.fc = nn.Identity()
    found = encoded(photos[:12], backbone=name)
    np.testing.assert_allclose(found, eager(model, photos[:12]), rtol=0, atol=1e-3)


def test_the_default_is_resnet152_and_it_takes_a_local_file(album, storyctl, stored):
    model = random_resnet("resnet152")
    # As torchvision publishes it: with a classifier, and without batch counts.
    state = {key: value for key, value in model.state_dict().items() if value.is_floating_point()}
    torch.save(state | {"fc.bias": torch.zeros(1000)}, "imagenet.pth")
    settings = ["--set", "encoder.size=64", "--set", "encoder.strides=torchvision", "--json"]
    outcome = storyctl("extract", "--weights", "imagenet.pth", *settings)
    assert "resnet152 with imagenet.pth" in outcome.stderr
    expected = eager(model, [Photo(name, Path("data", name)) for name in album], size=64)
    found = stored(outcome.json["store"], album).values[:, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def resnet50(tmp_path_factory):
    model = random_resnet("resnet50")
    save_file(model.state_dict(), path := tmp_path_factory.mktemp("w") / "resnet50.safetensors")
    return model, {"backbone": "resnet50", "weights": str(path), "size": 70}


def caffe_features(model, pixels):
    """ResNet as Caffe has it, in plain functions of the same weights."""
    conv = nn.functional.conv2d
    x = nn.functional.max_pool2d(model.bn1(model.conv1(pixels)).relu(), 3, 2, ceil_mode=True)
    for number, layer in enumerate([model.layer1, model.layer2, model.layer3, model.layer4]):
        for place, block in enumerate(layer):
            y = block.bn1(conv(x, block.conv1.weight, stride=2 if number and not place else 1))
            y = block.bn2(conv(y.relu(), block.conv2.weight, padding=1))
            x = (block.bn3(block.conv3(y.relu())) + (x if place else block.downsample(x))).relu()
    return x.mean(dim=(2, 3))


def test_caffes_weights_run_with_caffes_strides(resnet50, photos):
    model, options = resnet50
    expected = eager(lambda pixels: caffe_features(model, pixels), photos[:2], size=70)
    found = encoded(photos[:2], strides="caffe", **options)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    assert not np.allclose(found, eager(model, photos[:2], size=70), atol=1e-2)
    assert fingerprint(strides="caffe", **options) != fingerprint(strides="torchvision", **options)
    with pytest.raises(StoryctlError, match="converted from Caffe"):
        fingerprint(backbone="resnet50", strides="caffe")


def test_a_bare_file_must_say_its_strides_unless_it_is_known(resnet50, tmp_path, monkeypatch):
    options = resnet50[1]
    with pytest.raises(StoryctlError, match="does not say which strides"):
        fingerprint(**options)
    encoder = build_encoder("backbone", options | {"strides": "torchvision"})
    record = EncoderRecord.of("backbone", encoder)
    record.copy_files(encoder, tmp_path)
    # As an earlier release's store has it.
    del record.options["strides"]
    assert fingerprint(**record.options_in(tmp_path)) == record.fingerprint

    digest = hashlib.sha256(Path(options["weights"]).read_bytes()).hexdigest()
    release = torchvision.models.ResNet50_Weights.IMAGENET1K_V2.value
    monkeypatch.setattr(release, "url", f"resnet50-{digest[:8]}.pth")
    assert fingerprint(**options) == record.fingerprint


def test_an_unreachable_download_says_how_to_fetch_the_weights(album, storyctl, monkeypatch):
    def unreachable(*_, **__):
        raise URLError("no route to host")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", unreachable)
    outcome = storyctl("extract")
    url = torchvision.models.ResNet152_Weights.IMAGENET1K_V1.url
    assert outcome.status == 1 and f"curl -O {url}" in outcome.stderr
    assert not Path("features").exists()


def test_a_store_rebuilds_its_encoder_when_the_weights_file_is_gone(resnet18, album, storyctl):
    torch.save(resnet18[0].state_dict(), "mine.pt")
    options = ["--backbone", "resnet18", "--weights", "mine.pt", "--set", "encoder.size=32"]
    store = FeatureStore(Path(storyctl("extract", *options, "--json").json["store"]))
    Path("mine.pt").unlink()
    assert fingerprint(**store.encoder.options_in(store.path)) == store.encoder.fingerprint


def test_the_fingerprint_covers_weights_and_resizing_and_nothing_else(resnet18, tmp_path):
    model, weights = resnet18
    state = model.state_dict()
    torch.save({"state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "same.ckpt")
    save_file(state | {"bn1.bias": state["bn1.bias"] + 1e-3}, tmp_path / "other.safetensors")
    base = {"backbone": "resnet18", "weights": weights, "size": 32}
    same = [{}, {"weights": str(tmp_path / "same.ckpt"), "batch_size": 3}]
    other = [{"weights": str(tmp_path / "other.safetensors")}, {"size": 48}, {"resize": "crop"}]
    first, second, *rest = (fingerprint(**base | change) for change in same + other)
    assert first == second and len({first, *rest}) == 4


def test_cropping_sees_only_the_centre(resnet18, photos, tmp_path):
    photo = open_photo(photos[0].path).resize((300, 100))
    photo.save(tmp_path / "whole.png")
    photo.paste("red", (0, 0, 90, 100))
    photo.save(tmp_path / "edged.png")
    pair = [Photo(name, tmp_path / name) for name in ("whole.png", "edged.png")]
    options = {"backbone": "resnet18", "weights": resnet18[1], "size": 32}
    assert np.allclose(*encoded(pair, resize="crop", **options), atol=1e-5)
    assert not np.allclose(*encoded(pair, resize="whole", **options), atol=1e-3)


def test_the_backbone_keeps_the_encoder_contract(resnet18, photos):
    files = [photo.path for photo in photos[:3]]
    options = {"backbone": "resnet18", "weights": resnet18[1], "size": 64}
    check_encoder(backbone.BackboneEncoder, files, **options)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no weights file at w.pth"),
        (lambda path: path.write_bytes(b""), "Cannot read the weights in w.pth"),
        (lambda path: path.write_text(json.dumps({})), "Cannot read the weights in w.pth"),
        (lambda path: torch.save(MakesAFolder(), path), "not a file of plain tensors"),
        (lambda path: torch.save([1], path), "holds no state dict"),
        (lambda path: torch.save({"a": torch.ones(1)}, path), "do not fit resnet18: they lack"),
    ],
)
def test_unusable_weights_get_a_short_message(album, storyctl, write, message):
    write(Path("w.pth"))
    outcome = storyctl("extract", "--backbone", "resnet18", "--weights", "w.pth")
    assert outcome.status == 1 and message in outcome.stderr
    assert not Path("unpickled").exists()


def test_a_deeper_networks_weights_are_not_cut_down_to_fit(resnet18, tmp_path):
    deeper = resnet18[0].state_dict() | {"layer1.2.bn1.bias": torch.zeros(64)}
    save_file(deeper, tmp_path / "deeper.safetensors")
    with pytest.raises(StoryctlError, match=r"no place for layer1\.2"):
        fingerprint(backbone="resnet18", weights=str(tmp_path / "deeper.safetensors"))
