"""torchvision's ResNets and their weights."""

import socket
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
import torchvision
from torchvision.models import ResNet

from storyctl.api import StoryctlError, name_some, note
from storyctl.errors import first_line
from storyctl.files.hub.downloads import before_downloading
from storyctl_plugins.encoders.folded_resnet import FoldedResNet
from storyctl_plugins.encoders.network import Network
from storyctl_plugins.encoders.weights import Weights, does_not_fit, get_weights, weights_digest

RESNETS = frozenset(name for name in torchvision.models.resnet.__all__ if name.islower())
_HUB_WEIGHTS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
_DOWNLOAD_SILENCE_SECONDS = 30


def load_resnet(name: str, weights_name: str | None, revision: str | None) -> Network:
    source = weights_name or _HUB_WEIGHTS.get(name)
    weights = get_weights(source, revision) if source else _torchvision_weights(name)
    model = _with_weights(name, weights)
    folded = FoldedResNet(model)
    return Network(
        module=folded,
        last_states=folded.feature_map,
        architecture=name,
        weights=weights.source,
        digest=weights_digest(model.state_dict()),
        revision=weights.revision,
        pooling="mean",
    )


def _with_weights(name: str, weights: Weights) -> ResNet:
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    model.fc = torch.nn.Identity()
    expected = {k: v.shape for k, v in model.state_dict().items() if v.is_floating_point()}
    given = {
        key: tensor.float()
        for key, tensor in weights.tensors.items()
        if tensor.is_floating_point() and not key.startswith("fc.")
    }
    faults = {
        "they lack": [key for key in expected if key not in given],
        "it has no place for": [key for key in given if key not in expected],
        "shapes differ in": [k for k in expected if k in given and given[k].shape != expected[k]],
    }
    for fault, keys in faults.items():
        if keys:
            raise does_not_fit(weights.source, name, f"{fault} {name_some(keys, most=2)}")
    model.load_state_dict(given, strict=False, assign=True)
    return model.eval()


def _torchvision_weights(name: str) -> Weights:
    # The first ImageNet release, which the storytelling papers used.
    release = torchvision.models.get_model_weights(name)["IMAGENET1K_V1"]
    if not Path(torch.hub.get_dir(), "checkpoints", release.url.rpartition("/")[2]).exists():
        before_downloading(f"torchvision's {release}")
        note(f"Downloading torchvision's {release}.")
    patience = socket.getdefaulttimeout()
    # torch.hub sets no time-out, and so hangs behind a firewall that drops packets.
    socket.setdefaulttimeout(_DOWNLOAD_SILENCE_SECONDS)
    try:
        with redirect_stdout(sys.stderr):
            tensors = torch.hub.load_state_dict_from_url(
                release.url, progress=sys.stderr.isatty(), check_hash=True, weights_only=True
            )
    except Exception as error:
        raise StoryctlError(
            f"Cannot get the ImageNet weights of {name}: {first_line(error)}.",
            hint=f"Fetch them on another machine with `curl -O {release.url}` and pass the file "
            "with --weights, or use --backbone resnet50, which comes from the Hugging Face hub.",
        ) from error
    finally:
        socket.setdefaulttimeout(patience)
    return Weights(dict(tensors), str(release))
