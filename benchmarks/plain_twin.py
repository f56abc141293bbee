"""The example plugin's plain manager-worker, with the built-in one's weights.

It is the peer of the training benchmark, and the judge of the built-in decoder in the tests.
"""

from collections.abc import Mapping

import torch
from storyctl_example.plain_manager_worker import PlainManagerWorker, PlainOptions
from torch import Tensor

from storyctl.api import DecoderContext, StreamShape
from storyctl_plugins.decoders.manager_worker import ManagerWorker


def plain_twin(decoder: ManagerWorker) -> PlainManagerWorker:
    options = PlainOptions(**decoder.options.model_dump(include={*PlainOptions.model_fields}))
    streams = {"visual": StreamShape(1, len(decoder.from_photo.weight))}
    plain = PlainManagerWorker(
        options, DecoderContext(tokenizer=decoder.tokenizer, streams=streams)
    )
    # A cell's second bias is redundant, and the built-in decoder has none.
    unused = {f"{cell}.bias_hh": torch.zeros(4 * options.hidden) for cell in ("manager", "worker")}
    plain.load_state_dict(in_plain_layout(decoder.state_dict()) | unused)
    return plain.to(decoder.output.weight.device).train(decoder.training)


def in_plain_layout(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The built-in decoder's weights, or their gradients, under the plain model's names."""
    width = len(tensors["worker.weight"])
    gates = 4 * width

    def for_cell(*inputs: Tensor) -> Tensor:
        input_gate, forget_gate, output_gate, candidate = torch.cat(inputs).chunk(4, dim=-1)
        return torch.cat([input_gate, forget_gate, candidate, output_gate], dim=-1).t()

    story_gates, story_start = tensors["from_story.weight"].split(gates, dim=1)
    photo_manager, photo_worker, photo_start = tensors["from_photo.weight"].split(gates, dim=1)
    goal_gates, goal_start = tensors["from_goal.weight"].split(gates, dim=1)
    last_worker, last_goal = tensors["manager.weight"].split(width)
    return {
        "manager_start.weight": story_start.t(),
        "manager_start.bias": tensors["from_story.bias"][gates:],
        "manager.weight_ih": for_cell(story_gates, photo_manager, last_worker),
        "manager.weight_hh": for_cell(last_goal),
        "manager.bias_ih": for_cell(tensors["from_story.bias"][:gates]),
        "worker_start.weight": torch.cat([photo_start, goal_start]).t(),
        "worker_start.bias": tensors["from_goal.bias"][gates:],
        "worker.weight_ih": for_cell(tensors["from_word.weight"], photo_worker, goal_gates),
        "worker.weight_hh": for_cell(tensors["worker.weight"]),
        "worker.bias_ih": for_cell(tensors["from_goal.bias"][:gates]),
        "embedding.weight": tensors["embedding.weight"],
        "output.weight": tensors["output.weight"].t(),
    }
