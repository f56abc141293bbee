"""Timing jobs beside the large matrix products that bound their speed."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from storyctl.models.device import best_device
from storyctl.models.fast.linear import PackedMatmul

DEVICE = best_device()
_SIDE = 2048


def best_times(
    jobs: Mapping[str, Callable[[], object]], repeats: int, work: int
) -> tuple[dict[str, float], float]:
    """Each job's best time, taking turns, and the best rate of large square products.

    The products do about as much `work` as a job, since a short burst is faster than any step.
    """
    square, count = torch.randn(_SIDE, _SIDE, device=DEVICE), round(work / _SIDE**3)
    packed = PackedMatmul(square, None, packed_for=_SIDE)
    ways: list[Callable[[Tensor], Tensor]] = [square.mm, packed]
    fastest = min(ways, key=lambda f: min(_seconds(partial(f, square)) for _ in range(3)))

    def products() -> None:
        for _ in range(count):
            fastest(square)

    best: dict[str, float] = {}
    for _ in range(repeats):
        for name, job in {**jobs, "products": products}.items():
            best[name] = min(best.get(name, np.inf), _seconds(job))
    return best, count * _SIDE**3 / best["products"]


def _seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def print_against_products(seconds: float, work: int, rate: float) -> None:
    print(
        f"  {seconds * rate / work:.2f}x the time of its {2 * work / 1e9:.0f} GFLOP of products "
        f"at {2 * rate / 1e9:.0f} GFLOP/s"
    )
