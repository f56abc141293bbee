"""Matrix products on the fastest library that torch has for the device."""

from functools import cache

import torch
from torch import Tensor

_ONEDNN_OPERATORS = (
    "_linear_pointwise",
    "_reorder_linear_weight",
    "_convolution_pointwise",
    "_convolution_pointwise_",
    "_reorder_convolution_weight",
)


def uses_onednn(tensor: Tensor) -> bool:
    """Whether to call oneDNN directly. `torch.backends.mkldnn.enabled = False` turns it off."""
    on_cpu = tensor.device.type == "cpu" and tensor.dtype == torch.float32
    return on_cpu and torch.backends.mkldnn.enabled and _has_onednn()


@cache
def _has_onednn() -> bool:
    # These are the operators that torch.compile emits. They are not public, so they are looked for.
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return (
        is_x86
        and torch.backends.mkldnn.is_available()
        and all(hasattr(torch.ops.mkldnn, name) for name in _ONEDNN_OPERATORS)
    )
