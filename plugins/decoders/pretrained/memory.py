"""Estimates of the memory that a pretrained model needs, so that too little is a clear error."""

from typing import Any

import psutil
import torch

from storyctl.api import StoryctlError, best_device
from storyctl.files.text import job_limits

_HEADROOM = 1.2
# A trained weight has a gradient and up to three of Adam's moments, all in float32.
_OPTIMISER_BYTES = 16
# The logits, their log-softmax and its gradient are alive together, in float32.
_LOGIT_BYTES = 12


def require_room_for_weights(name: str, size: float) -> None:
    """`size` is in bytes."""
    if (needed := size * _HEADROOM) > (free := free_memory()):
        raise StoryctlError(
            f"{name} is too large: its weights need about {_gb(needed)}, "
            f"and the {best_device().type} has {_gb(free)} free.",
            hint="Choose a smaller model, quantise it with --set decoder.quantise=4bit, or use a "
            "machine with more memory.",
        )


class StepMemory:
    """The memory of a training step beyond the weights: activations, logits and optimiser state."""

    def __init__(self, name: str, whole: Any, *, checkpointing: bool) -> None:
        self._name, self._checkpointing = name, checkpointing
        self._config, self._itemsize = whole.config.get_text_config(), whole.dtype.itemsize
        trained = sum(weight.numel() for weight in whole.parameters() if weight.requires_grad)
        self._optimiser, self._granted = trained * _OPTIMISER_BYTES, 0.0

    def activations(self, rows: int, length: int) -> int:
        """The bytes that the layers keep for the backward pass."""
        config = self._config
        width, layers = config.hidden_size, config.num_hidden_layers
        inner = getattr(config, "intermediate_size", None)
        per_token = 8 * width + 3 * (inner if isinstance(inner, int) else 4 * width)
        # Fused attention never holds its table of scores.
        if config._attn_implementation not in ("sdpa", "flash_attention_2"):
            per_token += config.num_attention_heads * length
        kept = per_token + width * layers if self._checkpointing else per_token * layers
        return int(rows * length * kept * self._itemsize)

    def require_room(self, rows: int, length: int, targets: int) -> None:
        """Refuse a batch of `rows` sequences, with `targets` tokens to predict, that cannot fit."""
        activations = (
            self.activations(rows, length) + targets * self._config.vocab_size * _LOGIT_BYTES
        )
        # What an earlier step took is either free again or kept by the allocator for this one.
        if (needed := (activations + self._optimiser) * _HEADROOM) <= self._granted:
            return
        if needed - self._granted > (free := free_memory()):
            checkpoint = "" if self._checkpointing else ", or --set decoder.checkpointing=true"
            raise StoryctlError(
                f"A training step of {self._name} on {rows} × {length:,} tokens needs about "
                f"{_gb(activations)} for activations and {_gb(self._optimiser)} for the optimiser, "
                f"and the {best_device().type} has {_gb(free + self._granted)} free.",
                hint=f"Take each batch in parts with mle.accumulate or rl.accumulate{checkpoint}.",
            )
        self._granted = needed


def free_memory() -> int:
    """The bytes that this process may still take, on CUDA if it is used. MPS shares the CPU's."""
    if best_device().type == "cuda":
        return torch.cuda.mem_get_info()[0]
    used = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(cap - used for cap in job_limits())]))


def _gb(size: float) -> str:
    return f"{size / 1e9:.1f} GB"
