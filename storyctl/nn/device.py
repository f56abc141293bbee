"""Chooses the device for models outside of training, which leaves that choice to accelerate."""

import torch


def best_device() -> torch.device:
    """CUDA when it is available. `CUDA_VISIBLE_DEVICES=` (empty) forces the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
