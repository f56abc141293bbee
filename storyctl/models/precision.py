"""Whether this machine computes in bfloat16 at full speed."""

import torch

from storyctl.models.device import best_device


def has_bf16() -> bool:
    """Whether the device has bfloat16 instructions. MPS is taken to have none."""
    kind = best_device().type
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # The probe is not public, so it is looked for.
    return kind == "cpu" and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)())
