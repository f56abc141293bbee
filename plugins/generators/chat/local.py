"""Any chat model that transformers can run, through its own `generate`."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from storyctl.api import Photo, SearchOptions, StoryctlError, best_device, note
from storyctl.files.hub import quiet_transformers
from storyctl.files.photos import open_shrunk
from storyctl.text.markup import opens_reasoning
from storyctl_plugins.decoders.pretrained.model_choice import (
    DESCRIPTION_TOKENS,
    ModelOptions,
    config_of,
    load_pretrained,
    loading_decoder,
    photos_that_fit,
    pinned,
    source_of,
)
from storyctl_plugins.decoders.pretrained.processor import Processor, photo_tokens
from storyctl_plugins.generators.chat.answers import Reply, sentences_of
from storyctl_plugins.generators.chat.base import Call, ChatGenerator, Message, PromptOptions

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
_ROLE = "a chat model"


class TransformersOptions(ModelOptions, PromptOptions):
    """A local chat model's settings."""

    tiles: bool = False
    """Shows the model each photo at full size and in parts, at many times the cost."""


class TransformersGenerator(ChatGenerator):
    """A generator that runs any local chat model through transformers' own `generate`.

    Each turn of all a batch's stories is one call. An answer about a whole album is cut at its
    numbers, lines or sentences, whichever are as many as the photos. If no cut fits, the text is
    kept whole and reported as unaligned.
    """

    Options = TransformersOptions
    options: TransformersOptions
    honours = (
        *("method", "beam", "temperature", "top_k", "top_p", "seed"),
        *("max_length", "length_penalty"),
    )
    usual_search: Mapping[str, Any] = {**ChatGenerator.usual_search, "batch_size": 8}

    def __init__(self, options: TransformersOptions) -> None:
        if options.model is None:
            note(f"Model: {DEFAULT_MODEL}, the default. --model names another.")
        options = pinned(options, DEFAULT_MODEL)
        with loading_decoder(source_of(options), _ROLE):
            self._sees = hasattr(config_of(options), "vision_config")
        super().__init__(options, usual_mode="photo" if self._sees else "describe")
        if self._sees:
            self.describer = self.describing_as("transformers")
        elif not self.reads_descriptions:
            raise self._blind()

    def most_photos(self) -> int | None:
        options = self.options
        if self.reads_descriptions:
            return photos_that_fit(options, DESCRIPTION_TOKENS)
        cue = photo_tokens(options, "", tiles=options.tiles, size=options.photo_size)
        return photos_that_fit(options, cue)

    def load(self) -> None:
        with loading_decoder(source_of(self.options), _ROLE):
            self._processor = Processor(self.options, tiles=self.options.tiles, sees=self._sees)
            self._model = load_pretrained(self.options).to(best_device())

    def replies(self, calls: Sequence[Call], search: SearchOptions) -> list[Reply]:
        inputs = self._inputs(calls).to(self._model.device, self._model.dtype)
        # An encoder-decoder's output holds no prompt, only its own start token.
        start = 1 if self._model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        limit = max(call.max_tokens for call in calls)
        self._require_room(start + limit)
        with quiet_transformers(), torch.inference_mode():
            written = self._model.generate(
                **inputs,
                max_new_tokens=limit,
                do_sample=False,
                num_beams=search.width,
                **({"length_penalty": search.length_penalty} if search.width > 1 else {}),
                logits_processor=_draws(calls, search) if search.method == "sample" else None,
                stopping_criteria=self._enough(calls, start) if search.width == 1 else None,
                eos_token_id=self._ends,
                pad_token_id=self._ends[0],
            )
        return list(map(self._reply, calls, written[:, start:].tolist()))

    def _inputs(self, calls: Sequence[Call]) -> Any:
        size = None if self.options.tiles else self.options.photo_size
        opened = cache(lambda photo: open_shrunk(photo.path, size))
        photos = [[p for m in c.messages for p in m.parts if isinstance(p, Photo)] for c in calls]
        if any(photos) and not self._sees:
            raise self._blind()
        with loading_decoder(source_of(self.options), _ROLE):
            texts = [self._processor.render(list(map(self._turn, c.messages))) for c in calls]
            # The model's thoughts then have no opening mark of their own.
            self._opening = "<think>" if opens_reasoning(texts[0]) else ""
            return self._processor(texts, [list(map(opened, row)) for row in photos])

    def _turn(self, message: Message) -> dict[str, Any]:
        defused = self._processor.defused
        if not self._sees:
            return {"role": message.role, "content": defused("".join(map(str, message.parts)))}
        parts = [
            {"type": "image"}
            if isinstance(part, Photo)
            else {"type": "text", "text": defused(part)}
            for part in message.parts
        ]
        return {"role": message.role, "content": parts}

    @cached_property
    def _ends(self) -> list[int]:
        own = self._model.generation_config.eos_token_id
        ends = [*(own if isinstance(own, list) else [own]), self._processor.tokenizer.eos_token_id]
        return [token for token in dict.fromkeys(ends) if token is not None]

    def _enough(self, calls: Sequence[Call], start: int) -> Any:
        """Ends each row at its own limit, or once it has begun a sentence that is not needed."""
        from transformers import StoppingCriteriaList

        def has_enough(call: Call, tokens: list[int]) -> bool:
            expected = call.expected
            is_past = not (expected.is_a_list or expected.is_question) and (
                len(sentences_of(self._decoded(tokens))) > expected.count
            )
            return is_past or len(tokens) >= call.max_tokens

        def criterion(tokens: Tensor, scores: Any, **_: Any) -> Tensor:
            found = list(map(has_enough, calls, tokens[:, start:].tolist()))
            return torch.tensor(found, device=tokens.device)

        return StoppingCriteriaList([criterion])

    def _reply(self, call: Call, tokens: list[int]) -> Reply:
        length = next((n for n, token in enumerate(tokens) if token in self._ends), len(tokens))
        return Reply(
            self._decoded(tokens[: min(length, call.max_tokens)]), length >= call.max_tokens
        )

    def _decoded(self, tokens: list[int]) -> str:
        text = self._processor.tokenizer.decode(tokens, skip_special_tokens=True)
        return f"{self._opening}{text}"

    def _require_room(self, tokens: int) -> None:
        most = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        if most and tokens > most:
            raise StoryctlError(
                f"A prompt and its answer need {tokens:,} tokens, "
                f"and {self.options.model} reads {most:,}.",
                hint="Use --pick N, fewer examples, --mode describe, or a lower --max-length.",
            )

    def _blind(self) -> StoryctlError:
        return StoryctlError(
            f"{self.options.model} reads only text, and cannot be shown photos.",
            hint="Use an image-text model, or show it no photos (for stories, --mode describe).",
        )


def _draws(calls: Sequence[Call], search: SearchOptions) -> Any:
    """Sampling as the likeliest token under Gumbel noise, so that each row has its own seed."""
    import transformers

    randoms = [torch.Generator().manual_seed(call.seed) for call in calls]

    def noise(tokens: Tensor, scores: Tensor) -> Tensor:
        draws = [torch.empty(scores.shape[1]).exponential_(generator=own) for own in randoms]
        return scores - torch.stack(draws).clamp_(min=1e-30).log_().to(scores.device)

    steps: list[Any] = [transformers.TemperatureLogitsWarper(float(search.temperature))]
    steps += [transformers.TopKLogitsWarper(search.top_k)] if search.top_k else []
    steps += [transformers.TopPLogitsWarper(search.top_p)] if search.top_p < 1 else []
    return transformers.LogitsProcessorList([*steps, noise])
