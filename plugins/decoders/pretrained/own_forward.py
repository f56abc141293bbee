"""Teacher forcing and the token search through a model's own forward pass.

This suits any image-text model: Qwen-VL's positions, Gemma 3's attention within a photo and LFM2's
convolutions are all left to transformers. Each sentence reads its story again from the start, so it
is slower than driving the language model by embeddings.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from storyctl.api import Batch, Photo, Policy, Sentences, TeacherForced
from storyctl.files.hub import quiet_transformers
from storyctl_plugins.decoders.pretrained.causal import Cue, Turn, turns_of
from storyctl_plugins.decoders.pretrained.language_model import LanguageModel, cache_keyword
from storyctl_plugins.decoders.pretrained.processor import Processor

# Stands for a sentence while the processor lays a chat out. It never reaches the model.
_SLOT = "<|storyctl_sentence|>"


class _Story(NamedTuple):
    """A story's cues, and the tokens of the sentences that it has begun."""

    cues: tuple[Cue, ...]
    sentences: tuple[tuple[int, ...], ...] = ()


class _Read(NamedTuple):
    """What the model has made of some stories so far. `positions` are the last token's."""

    cache: Any
    attention_mask: Tensor
    positions: Tensor | None
    logits: Tensor


@dataclass(frozen=True)
class OwnState:
    """The search state. `rows` are the stories' rows in `read`, which lasts for one sentence."""

    image_of: Callable[[int], Any]
    stories: Sequence[_Story]
    read: _Read | None = None
    rows: Tensor | None = None
    is_cued: bool = False


class OwnForward:
    """The methods of a decoder, for a `model` whose chats `texts` lays out by note and tone."""

    def __init__(
        self,
        model: LanguageModel,
        processor: Processor,
        texts: Callable[[str | None, str | None], dict[Turn, str]],
        open_image: Callable[[Photo], Any],
    ) -> None:
        self._model, self._processor, self._open_image = model, processor, open_image
        self._texts = texts
        processor.tokenizer.add_tokens([_SLOT], special_tokens=True)
        self._slot = processor.tokenizer.convert_tokens_to_ids(_SLOT)

    def forward(self, batch: Batch, sentences: Sentences, policy: Policy) -> TeacherForced:
        state, whole = self.start(batch), self._model.whole
        stories = [
            story._replace(sentences=tuple(tuple(sentence[:-1]) for sentence in told))
            for story, told in zip(state.stories, sentences, strict=True)
        ]
        inputs, starts = self._inputs(stories, state.image_of, "right")
        table = [
            (row, start - 1 + step, step, token)
            for row, told in enumerate(sentences)
            for start, sentence in zip(starts[row], told, strict=True)
            for step, token in enumerate(sentence)
        ]
        rows, places, steps, targets = batch.photo_rows.new_tensor(table).unbind(dim=1)
        if torch.is_grad_enabled():
            self._model.memory.require_room(*inputs["input_ids"].shape, len(table))
        states = []

        def only_targets(head: Any, arguments: tuple[Tensor]) -> tuple[Tensor]:
            states.append(arguments[0][rows, places])
            return (states[0][None],)

        with whole.get_output_embeddings().register_forward_pre_hook(only_targets):
            logits = whole(**inputs, use_cache=False).logits[0]
        return TeacherForced(
            policy.log_probs(logits, targets, steps), states=states[0].detach().float()
        )

    def start(self, batch: Batch) -> OwnState:
        image_of = cache(lambda row: self._open_image(batch.photos[row]))
        return OwnState(image_of, [_Story(tuple(cues)) for cues in turns_of(batch)])

    def next_sentence(self, state: OwnState) -> OwnState:
        stories = [story._replace(sentences=(*story.sentences, ())) for story in state.stories]
        numbers = {story: number for number, story in enumerate(dict.fromkeys(stories))}
        inputs, whole = self._inputs(list(numbers), state.image_of, "left")[0], self._model.whole
        reads = []

        def keep(model: Any, arguments: Any, given: dict[str, Any], output: Any) -> None:
            positions = given.get("position_ids")
            last = None if positions is None else positions[..., -1:]
            cache = getattr(output, cache_keyword())
            reads.append(_Read(cache, inputs["attention_mask"], last, output.logits[:, -1]))

        # Only `generate` knows each family's positions under padding, and its kind of cache.
        with whole.register_forward_hook(keep, with_kwargs=True), quiet_transformers():
            whole.generate(
                **inputs,
                max_new_tokens=1,
                do_sample=False,
                num_beams=1,
                use_cache=True,
                cache_implementation="dynamic",
            )
        rows = inputs["input_ids"].new_tensor([numbers[story] for story in stories])
        return OwnState(state.image_of, stories, reads[-1], rows, is_cued=True)

    def step(self, state: OwnState, tokens: Tensor) -> tuple[Tensor, OwnState]:
        read, rows = state.read, state.rows
        if read is None or rows is None:
            raise ValueError("a sentence must be begun with next_sentence")
        if state.is_cued:
            return read.logits[rows].float(), replace(state, is_cued=False)
        # The model changes its cache in place, and another state may share this one.
        own = deepcopy(read.cache)
        own.reorder_cache(rows)
        attention_mask = pad(read.attention_mask[rows], (0, 1), value=1)
        positions = None if read.positions is None else read.positions[..., rows, :] + 1
        logits = self._model.whole(
            input_ids=tokens[:, None],
            attention_mask=attention_mask,
            position_ids=positions,
            use_cache=True,
            **{cache_keyword(): own},
        ).logits[:, -1]
        stories = [
            story._replace(sentences=(*story.sentences[:-1], (*story.sentences[-1], token)))
            for story, token in zip(state.stories, tokens.tolist(), strict=True)
        ]
        read, rows = _Read(own, attention_mask, positions, logits), torch.arange(len(rows)).to(rows)
        return logits.float(), OwnState(state.image_of, stories, read, rows)

    def select(self, state: OwnState, rows: Tensor) -> OwnState:
        stories = [state.stories[row] for row in rows.tolist()]
        return replace(
            state, stories=stories, rows=None if state.rows is None else state.rows[rows]
        )

    def join(self, states: Sequence[OwnState]) -> OwnState:
        return OwnState(states[0].image_of, [story for s in states for story in s.stories])

    def _text(self, cue: Cue) -> str:
        return "" if cue.turn == "next-sentence" else self._texts(cue.about, cue.tone)[cue.turn]

    def _inputs(
        self, stories: Sequence[_Story], image_of: Callable[[int], Any], side: Any
    ) -> tuple[Any, list[list[int]]]:
        """The model's inputs, padded on `side`, and where each sentence starts in its story.

        Sentences go in as tokens, since their text might be tokenised in another way.
        """
        begun = [story.cues[: len(story.sentences)] for story in stories]
        inputs = self._processor(
            ["".join(self._text(cue) + _SLOT for cue in cues) for cues in begun],
            [[image_of(c.photo) for c in cues if c.turn != "next-sentence"] for cues in begun],
        )
        ids, sources, tokens, starts = inputs["input_ids"], [], [], []
        for row, story in enumerate(stories):
            repeats, is_slot = inputs["attention_mask"][row].long().clone(), ids[row] == self._slot
            repeats[is_slot] = repeats.new_tensor(list(map(len, story.sentences)))
            sources.append(torch.arange(len(repeats)).repeat_interleave(repeats))
            tokens.append(ids[row, sources[-1]])
            tokens[-1][is_slot[sources[-1]]] = ids.new_tensor(sum(story.sentences, ()))
            starts.append((repeats.cumsum(dim=0) - repeats)[is_slot].tolist())
        for name, value in list(inputs.items()):
            # Whatever else has a value for each token, such as its kind, is laid out alike.
            if isinstance(value, Tensor) and value.shape[:2] == ids.shape and "pixel" not in name:
                parts = [own[source] for own, source in zip(value, sources, strict=True)]
                inputs[name] = pad_sequence(parts, batch_first=True, padding_side=side)
        filler = self._processor.tokenizer.pad_token_id
        inputs["input_ids"] = pad_sequence(tokens, True, filler, padding_side=side)
        self._model.require_room(inputs["input_ids"].shape[1])
        return inputs.to(self._model.whole.device, self._model.whole.dtype), starts
