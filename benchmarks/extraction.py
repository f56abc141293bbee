"""Extraction into a feature store, against a photo-at-a-time eager loop.

    python benchmarks/extraction.py [PHOTO_FOLDER] [--backbone NAME] [--weights FILE_OR_HUB_NAME]

Both sides decode the same files and write float16. Neither is charged for loading its weights.
Without --weights the network is random: that changes its features, but not its speed.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

# As the command line sets it, and for both sides alike. torch reads it once.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor, nn
from torchvision import transforms

from storyctl.api import Encoder, Photo, open_photo
from storyctl.data.photos import photos_in
from storyctl.features.encoding import build_encoder, encode_into
from storyctl.models.device import best_device
from storyctl.storage.encoder import EncoderRecord
from storyctl.storage.features import FeatureStore
from storyctl_plugins.encoders.network import get_weights

EXAMPLE_PHOTOS = Path(__file__).parents[1] / "examples" / "workspace" / "data" / "photos"
DEVICE = best_device()
# CUDA computes in float16.
SIDE, TOLERANCE = 224, 5e-2 if DEVICE.type == "cuda" else 1e-3
PREPROCESS = transforms.Compose(
    [
        transforms.Resize((SIDE, SIDE)),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", default=EXAMPLE_PHOTOS)
    parser.add_argument("--backbone", default="resnet152", help="a torchvision ResNet")
    parser.add_argument("--weights")
    parser.add_argument("--photos", type=int, default=64, help="the folder is cycled if need be")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not (files := photos_in(arguments.folder)):
        parser.error(f"there are no photos in {arguments.folder}")
    photos = [Photo(str(n), file) for n, file in enumerate(islice(cycle(files), arguments.photos))]

    with TemporaryDirectory() as scratch:
        weights = arguments.weights or _random_weights(arguments.backbone, photos, Path(scratch))
        model = _eager_model(arguments.backbone, weights)
        encoder = build_encoder("backbone", {"backbone": arguments.backbone, "weights": weights})
        record = EncoderRecord.of("backbone", encoder)

        def eager() -> None:
            np.save(Path(scratch, "eager.npy"), _eager_features(model, photos).astype(np.float16))

        def ours() -> None:
            encode_into(FeatureStore.create(Path(mkdtemp(dir=scratch)), record), encoder, photos)

        # This comparison is also each side's warm-up.
        compared = photos[: encoder.batch_size]
        expected = _eager_features(model, compared)
        error = np.abs(_our_features(encoder, compared) - expected).max()
        turns = [(_seconds(eager), _seconds(ours)) for _ in range(arguments.repeats)]

    eager_seconds, our_seconds = np.min(turns, axis=0)
    print(
        f"{arguments.backbone} with {arguments.weights or 'random weights'}, {len(photos)} photos, "
        f"on {DEVICE.type} with {torch.get_num_threads()} threads, best of {arguments.repeats}\n"
        f"  eager loop  {len(photos) / eager_seconds:7.1f} photos/s\n"
        f"  storyctl    {len(photos) / our_seconds:7.1f} photos/s\n"
        f"  {eager_seconds / our_seconds:.2f}x as fast\n"
        f"  features of up to {np.abs(expected).max():.1f} differ by at most {error:.1e} "
        f"before storage"
    )
    if not error <= TOLERANCE:
        sys.exit("The features differ, so the speeds do not compare.")


def _pixels(photo: Photo) -> Tensor:
    return PREPROCESS(open_photo(photo.path, smallest_side=2 * SIDE))


@torch.inference_mode()
def _eager_features(model: nn.Module, photos: Sequence[Photo]) -> NDArray[np.float32]:
    return np.stack([model(_pixels(photo)[None].to(DEVICE))[0].cpu().numpy() for photo in photos])


def _our_features(encoder: Encoder, photos: Sequence[Photo]) -> NDArray[np.float32]:
    return encoder.encode([encoder.load(photo) for photo in photos])["visual"].values[:, 0]


def _eager_model(name: str, weights: str) -> nn.Module:
    model = torchvision.models.get_model(name)
    model.load_state_dict(get_weights(weights, None).tensors)
    model.fc = nn.Identity()
    return model.eval().to(DEVICE)


@torch.no_grad()
def _random_weights(name: str, photos: Sequence[Photo], folder: Path) -> str:
    """Save a random network whose activations have the scale of a trained one's."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            # At full gain, fifty random blocks amplify rounding errors as no trained ones do.
            module.weight.uniform_(0.2, 0.6)
            module.bias.normal_(std=0.2)
            module.momentum = None
    model.train()(torch.stack([_pixels(photo) for photo in photos[:8]]))
    save_file(model.state_dict(), path := folder / "random.safetensors")
    return str(path)


def _seconds(job: Callable[[], None]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
