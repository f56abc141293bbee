"""Whether this machine computes in bfloat16 at full speed."""

import torch


def has_bf16() -> bool:
    """Whether the GPU, or without one the processor, has bfloat16 instructions."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # The probe is not public, so it is looked for.
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)())
