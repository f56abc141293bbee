"""Stories as one would first write them: transformers' `generate`, with all the photos so far.

It is the peer of the pretrained benchmark, and the judge of the `vlm` decoder in the tests.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from storyctl.api import open_photo
from storyctl.search.settings import SearchOptions
from storyctl_plugins.decoders.pretrained.processor import answer, question
from storyctl_plugins.decoders.pretrained.vlm import Vlm


def generate_stories(
    decoder: Vlm, photos: Sequence[Path], options: SearchOptions, *, count: int
) -> list[tuple[str, ...]]:
    """`count` stories in one batch. Of `decoder` it takes the model, the prompts and the rules."""
    processor, prompts = decoder.processor, decoder.options.prompts
    processor.tokenizer.padding_side = "left"
    chats: list[list[dict[str, Any]]] = [[] for _ in range(count)]
    stories: list[tuple[str, ...]] = [()] * count
    for place in range(len(photos)):
        for chat in chats:
            chat.append(question(prompts["next-photo" if place else "story"]))
        inputs = processor(
            text=[
                processor.apply_chat_template(chat, add_generation_prompt=True) for chat in chats
            ],
            images=[[open_photo(path) for path in photos[: place + 1]]] * count,
            padding=True,
            return_tensors="pt",
            **decoder.tiling,
        )
        for row, text in enumerate(_sentences(decoder, inputs, options)):
            chats[row].append(answer(text))
            stories[row] += (text,)
    return stories


def _sentences(decoder: Vlm, inputs: Any, options: SearchOptions) -> list[str]:
    tokenizer, model, start = decoder.tokenizer, decoder.model.whole, inputs["input_ids"].shape[1]

    def end_at_the_full_stop(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for row, written in enumerate(tokens[:, start:].tolist()):
            if len(written) + 1 < options.min_length:
                scores[row, sorted(tokenizer.closers)] = -torch.inf
            is_whole = len(written) >= options.min_length and tokenizer.closes(written)
            scores[row, tokenizer.end] = 1e4 if is_whole else -torch.inf
        return scores

    written = model.generate(
        **inputs.to(model.device),
        do_sample=options.method == "sample",
        top_k=None,
        max_new_tokens=options.max_length,
        eos_token_id=tokenizer.end,
        suppress_tokens=sorted(tokenizer.banned - {tokenizer.end}),
        logits_processor=[end_at_the_full_stop],
    )
    texts = decoder.processor.batch_decode(written[:, start:], skip_special_tokens=True)
    return [text.strip() for text in texts]
