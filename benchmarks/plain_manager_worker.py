"""The manager-worker as one would first write it: a cell call a token, and padded sentences.

It is the peer of the training benchmark, and the judge of the real decoder in the tests.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from storyctl.api import Sentences


class PlainManagerWorker(nn.Module):
    def __init__(
        self, features: int, vocabulary: int, embedding: int, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.manager_start = nn.Linear(features, hidden)
        self.manager = nn.LSTMCell(2 * features + hidden, hidden)
        self.worker_start = nn.Linear(features + hidden, hidden)
        self.worker = nn.LSTMCell(embedding + features + hidden, hidden)
        self.embedding = nn.Embedding(vocabulary, embedding)
        self.output = nn.Linear(hidden, vocabulary, bias=False)
        self.dropout = nn.Dropout(dropout)
        # A cell's second bias is redundant, and the real decoder has none.
        for cell in (self.manager, self.worker):
            cell.bias_hh.requires_grad_(False).zero_()

    def forward(self, photos: Tensor, sentences: Sentences, start: int) -> Tensor:
        """The loss, for `photos` [B, S, D] and S sentences a story."""
        mean = photos.mean(dim=1)
        goal = self.manager_start(mean).tanh()
        manager_cell, ended = torch.zeros_like(goal), torch.zeros_like(goal)
        total = photos.new_zeros(())
        for position, photo in enumerate(photos.unbind(dim=1)):
            manager_input = torch.cat([mean, photo, ended], dim=1)
            goal, manager_cell = self.manager(manager_input, (goal, manager_cell))
            rows = [torch.tensor([start, *story[position]]) for story in sentences]
            tokens = pad_sequence(rows, padding_value=-1).to(photos.device)
            words = self.dropout(self.embedding(tokens[:-1].clamp(min=0)))
            hidden = self.worker_start(torch.cat([photo, goal], dim=1)).tanh()
            cell, states = torch.zeros_like(hidden), []
            for word, target in zip(words, tokens[1:], strict=True):
                hidden, cell = self.worker(torch.cat([word, photo, goal], dim=1), (hidden, cell))
                ended = torch.where(target[:, None] >= 0, hidden, ended)
                states.append(hidden)
            logits = self.output(self.dropout(torch.cat(states).tanh()))
            total = total + nn.functional.cross_entropy(
                logits, tokens[1:].flatten(), ignore_index=-1, reduction="sum"
            )
        return total / photos.shape[:2].numel()


def in_plain_layout(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The real decoder's weights, or their gradients, under the plain model's names."""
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
