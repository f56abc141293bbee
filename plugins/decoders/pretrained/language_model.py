"""A frozen language model under LoRA adapters, driven by embeddings."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from storyctl.api import StoryctlError
from storyctl_plugins.decoders.pretrained.lora import add_adapters
from storyctl_plugins.decoders.pretrained.model_choice import PretrainedOptions

KVCache = Sequence[tuple[Tensor, Tensor]]
"""Each layer's keys and values [N, head, T, width]."""

_LENGTH_STEP = 8


class LanguageModel(nn.Module):
    """A frozen language model with adapters, which alone are saved in checkpoints."""

    def __init__(self, whole: Any, options: PretrainedOptions) -> None:
        super().__init__()
        self.whole, self._name = whole, options.model
        self._config = whole.config.get_text_config()
        self.width: int = whole.get_input_embeddings().embedding_dim
        self.state_width: int = whole.get_output_embeddings().in_features
        limits = (
            getattr(self._config, k, None) for k in ("max_position_embeddings", "sliding_window")
        )
        self._most_tokens = min(filter(None, limits), default=torch.inf)
        if options.rank:
            add_adapters(self.body, rank=options.rank, alpha=options.alpha)
        self.register_state_dict_post_hook(_drop_frozen)
        self.register_load_state_dict_post_hook(_excuse_frozen)

    @property
    def body(self) -> Any:
        return self.whole.get_decoder()

    def train(self, mode: bool = True) -> Self:
        # The frozen model's own dropout would only add noise, and slow attention down.
        return super().train(False)

    def embed(self, tokens: Tensor | Sequence[int]) -> Tensor:
        ids = torch.as_tensor(tokens, dtype=torch.long, device=self.whole.device)
        return self.whole.get_input_embeddings()(ids)

    def logits(self, states: Tensor) -> Tensor:
        head = self.whole.get_output_embeddings()
        logits = head(states.to(head.weight.dtype)).float()
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits = (logits / cap).tanh() * cap
        scale = getattr(self._config, "logit_scale", 1) / getattr(self._config, "logits_scaling", 1)
        return logits if scale == 1 else logits * scale

    def forward(self, embedded: Tensor) -> Tensor:
        """The states [N, T, D] of whole sequences. Padding goes on the right, out of sight."""
        self._require_room(length := embedded.shape[1])
        if embedded.dtype == torch.bfloat16 and length + _LENGTH_STEP <= self._most_tokens:
            # oneDNN compiles its bfloat16 products anew for each length that it meets.
            embedded = nn.functional.pad(embedded, (0, 0, 0, -length % _LENGTH_STEP))
        return self.body(inputs_embeds=embedded, use_cache=False).last_hidden_state[:, :length]

    def forward_cached(
        self, embedded: Tensor, layers: KVCache, attention_mask: Tensor
    ) -> tuple[Tensor, KVCache]:
        """`attention_mask` marks the real tokens among those of `layers` and then of `embedded`."""
        from transformers import DynamicCache

        self._require_room(attention_mask.shape[1])
        cache = DynamicCache()
        for number, (keys, values) in enumerate(layers):
            # Updating with the tensors themselves would copy them.
            cache.update(keys[:, :, :0], values[:, :, :0], number)
            layer: Any = cache.layers[number]
            layer.keys, layer.values = keys, values
        states = self.body(
            inputs_embeds=embedded,
            attention_mask=attention_mask,
            position_ids=(attention_mask.cumsum(dim=1) - 1).clamp(min=0)[:, -embedded.shape[1] :],
            cache=cache,
            use_cache=True,
        ).last_hidden_state
        filled: Any = cache.layers
        return states, [(layer.keys, layer.values) for layer in filled]

    @torch.no_grad()
    def require_same(self, embedded: Tensor, expected: Tensor) -> None:
        """Refuse a model whose own logits [T, V] for `embedded` [T, D] differ from ours."""
        attention_mask = torch.ones(1, len(embedded), dtype=torch.bool, device=embedded.device)
        layers = self.forward_cached(embedded[None, :-1], (), attention_mask[:, :-1])[1]
        found = self.logits(
            self.forward_cached(embedded[None, -1:], layers, attention_mask)[0][0, -1]
        )
        tolerance = 1e-3 if embedded.dtype == torch.float32 else 0.1
        if not (found - expected[-1]).norm() <= tolerance * expected[-1].float().norm():
            raise StoryctlError(
                f"{self._name} is not supported: it does more than read embeddings left to right.",
                hint="Choose a model of the kind of SmolVLM, LLaVA, GPT-2 or Llama.",
            )

    def _require_room(self, tokens: int) -> None:
        if tokens > self._most_tokens:
            raise StoryctlError(
                f"A story has outgrown the {self._most_tokens:,} tokens that {self._name} reads.",
                hint="Use fewer photos in one story, or a model with a longer context.",
            )


def _drop_frozen(module: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for key in [key for key in state if key.startswith(prefix) and ".lora_" not in key]:
        del state[key]


def _excuse_frozen(module: nn.Module, report: Any) -> None:
    report.missing_keys[:] = [k for k in report.missing_keys if "whole." not in k or ".lora_" in k]
