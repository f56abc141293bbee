"""Sharing a batch among a CPU's cores by photo, not by layer.

torch's own threads meet after each of hundreds of layers. That scales poorly, and collapses when
another job takes one of the cores. Workers that each take some photos meet once a batch.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

PHOTOS_A_WORKER = 16
# Each worker holds its own activations, so further cores join these workers' teams instead.
_MOST_WORKERS = 16


def worker_count() -> int:
    return min(torch.get_num_threads(), _MOST_WORKERS)


def map_photos(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """Compute `function(batch)` in parallel, for a function that treats each photo by itself."""
    parts = batch.tensor_split(min(worker_count(), len(batch)))
    if len(parts) == 1:
        return function(batch)
    threads = torch.get_num_threads()

    def work(part: Tensor) -> Tensor:
        # A thread's first query resets its count to the process's, so it has to come first.
        torch.get_num_threads()
        torch.set_num_threads(threads // len(parts))
        return function(part)

    try:
        with ThreadPoolExecutor(len(parts)) as pool:
            return torch.cat(list(pool.map(work, parts)))
    finally:
        torch.set_num_threads(threads)
