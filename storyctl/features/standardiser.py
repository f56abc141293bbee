"""Standardising features by the training photos' statistics, which a run keeps.

Encoders differ a hundredfold in scale, and most of a raw vector is what all photos share. A decoder
that reads such vectors learns to write without them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from storyctl.models.batch import Batch, Stream
from storyctl.models.checkpoints import Checkpoint, read_weights, save_checkpoint
from storyctl.models.device import upload
from storyctl.processes import main_only
from storyctl.storage.encoder import BOXES
from storyctl.storage.runs import Run

# Wider streams are scaled down to the length of one this wide, or they saturate an LSTM's gates.
_WIDEST = 384


@dataclass(frozen=True)
class Standardiser:
    """Each stream's means and scales [2, D]. Other streams are left as they are."""

    statistics: Mapping[str, Tensor]

    @classmethod
    def fit(cls, batches: Iterable[Batch]) -> Self:
        """Take the statistics of these photos' real regions. Boxes stay coordinates."""
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        for batch in batches:
            for name, stream in batch.streams.items():
                rows = stream.values[stream.mask].double()
                if name != BOXES and len(rows):
                    sums[name] = sums[name] + torch.stack([(rows**n).sum(dim=0) for n in range(3)])
        statistics = {}
        for name, (count, total, squares) in sums.items():
            means = total / count
            deviations = (squares / count - means**2).clamp(min=0).sqrt()
            # A feature that hardly varies in these photos must not be blown up in others.
            floor = float(deviations.mean()) / 4 or 1
            scales = deviations.clamp(min=floor) * max(1, len(means) / _WIDEST) ** 0.5
            statistics[name] = torch.stack([means, scales]).float()
        return cls(statistics)

    @classmethod
    def of_run(cls, run: Run) -> Self:
        return cls(read_weights(run.statistics_file) if run.manifest.is_standardised else {})

    @main_only
    def save(self, run: Run) -> None:
        if run.manifest.is_standardised:
            save_checkpoint(run.statistics_file, Checkpoint(step=0), self.statistics)

    def __call__(self, batch: Batch) -> Batch:
        """The batch in standard scores. Padding stays zero."""
        streams = dict(batch.streams)
        for name in streams.keys() & self.statistics.keys():
            values, mask = streams[name].values, streams[name].mask
            means, scales = upload(self.statistics[name], values.device)
            streams[name] = Stream((values - means).div_(scales).mul_(mask[..., None]), mask)
        return replace(batch, streams=streams)
