"""Training any module on the one loop, as a reward does for a model of its own."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from storyctl.storage.runs import TrainingFolder
from storyctl.training.loop import StageLoop
from storyctl.training.loss import Loss, LossOutput, MeanStat, PreparedBatch
from storyctl.training.optimizer_step import make_accelerator
from storyctl.training.settings import StageOptions, TrainOptions
from storyctl.training.stage import Stage

LossFunction = Callable[[Sequence[Any]], tuple[Tensor, Mapping[str, float]]]


def fit_module(
    module: nn.Module,
    loss: LossFunction,
    *,
    training: Sequence[Any],
    validation: Sequence[Any],
    options: StageOptions,
    folder: Path,
    section: str,
) -> float | None:
    """Train `module`, leave its best weights loaded, and return their validation value.

    `loss` gives the mean loss of some items, and any other means to report or to select by.
    Training resumes from the checkpoints in `folder`. `section` is where users find the options.
    """
    stage = Stage(
        name=section.rpartition(".")[2],
        section=section,
        objective=_FunctionLoss(module, loss),
        options=options,
        training=training,
        validation=validation,
    )
    loop = StageLoop(stage, TrainingFolder(folder), make_accelerator(), TrainOptions())
    return loop.run().best_value


class _FunctionLoss(Loss):
    """A plain function of some items, as the loop's loss."""

    def __init__(self, module: nn.Module, function: LossFunction) -> None:
        super().__init__()
        # Checkpoints store the weights under this name.
        self.classifier, self._function = module, function

    @property
    def model(self) -> nn.Module:
        return self.classifier

    def loss(self, batch: Any, items: Sequence[Any], prepared: PreparedBatch) -> LossOutput:
        loss, means = self._function(items)
        named = {"loss": loss.item(), **means}
        stats = {name: MeanStat(mean * len(items), len(items)) for name, mean in named.items()}
        return LossOutput(loss * (len(items) / prepared.counts["items"]), stats)
