"""A causal language model that reads an album's descriptions and tells its story.

The model reads the whole album first. Each description then comes again just before its sentence,
which keeps a small model on the right photo however long the album is:

    Photos: A dog on a beach. A family at a table.
    About: A day out with Rex and Ana.
    Tell the story of these photos.
    [A dog on a beach. Names: Rex, Ana.] We took Rex to the sea.
    [Last: A family at a table. Names: Ana.] Then we all had dinner with Ana.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from storyctl.api import (
    DESCRIPTIONS,
    STOP_WORDS,
    Batch,
    DecoderContext,
    Exportable,
    Exported,
    Photo,
    Tokenizer,
    tidy,
)
from storyctl.files.hub import TOKENIZER_FILES
from storyctl.options import LISTED
from storyctl_plugins.decoders.pretrained.causal import CausalDecoder, Cue, PromptEmbeddings
from storyctl_plugins.decoders.pretrained.exporting import export_lora
from storyctl_plugins.decoders.pretrained.language_model import load_text_model
from storyctl_plugins.decoders.pretrained.model_choice import (
    DESCRIPTION_TOKENS,
    PretrainedOptions,
    photos_that_fit,
    pinned,
    source_of,
)
from storyctl_plugins.decoders.pretrained.tokenizer import HFTokenizer, text_tokenizer

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT = "Tell the story of these photos."
_BRACKETS = str.maketrans("[]", "()")
_WORD = re.compile(r"[^\W\d_]{2,}(?:-[^\W\d_]+)*")
_EXAMPLE = ("A dog on a beach.", "A family at a table.")
_USAGE = """tokenizer = getattr(processor, "tokenizer", processor)

# The album's descriptions come first, and then each one again before its sentence.
text = tokenizer.bos_token or ""
for cue in {cues!r}:
    inputs = tokenizer(text + cue, add_special_tokens=False, return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=30, do_sample=False)
    answer = tokenizer.decode(written[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    sentence = answer.partition("\\n")[0]
    text += cue + sentence
    print(sentence.strip())
"""


class NarratorOptions(PretrainedOptions):
    """The narrator's settings."""

    prompt: str | None = None
    """Replaces "Tell the story of these photos.", which follows the album's descriptions."""
    next_prompt: str | None = None
    """A request that is added to each photo after the first."""
    tone: str | None = None
    """Adds "Make it TONE." to the prompt and to each photo."""
    description_tokens: int = Field(40, ge=1)
    """The most tokens that are kept of a description."""
    prose: bool = True
    """Turns lower-case, tokenised training text into ordinary prose."""
    copy_bonus: float = Field(0.0, ge=0)
    """Is added to the logits of the present description's words, except function words."""
    banned_words: Annotated[tuple[str, ...], LISTED] = ()
    """Words of one token that it never writes, besides square brackets and double quotes."""
    # A journal's keys, which are stored, hold this only where set.
    remind_names: bool = Field(False, exclude_if=lambda value: not value)
    """Shows with each photo the names that the story has yet to use."""


class Narrator(CausalDecoder, Exportable):
    """A decoder that writes a sentence for each photo from the photos' descriptions.

    It takes any causal language model, or the one inside an image-text model. The model reads the
    whole album first, and then each description again just before its sentence. Without the
    frequency penalty, small models repeat themselves.
    """

    Options = NarratorOptions
    options: NarratorOptions
    tokenizer: HFTokenizer
    streams = (DESCRIPTIONS,)
    reads_notes = True
    sampling_options: ClassVar[Sequence[str]] = (
        *("prompt", "next_prompt", "tone"),
        *("banned_words", "copy_bonus", "dtype", "quantise", "trust_remote_code"),
    )
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "mle": {"rate": 5e-4, "batch_size": 4, "amsgrad": False, "clip": 1, "normalise": "tokens"},
        "rl": {"batch_size": 2, "clip": 1, "min_length": 3, "soft_length": 0, "max_length": 40},
        "search": {
            "method": "greedy",
            "min_length": 7,
            "soft_length": 0,
            "max_length": 60,
            "whole_sentences": True,
            "distinct_sentences": True,
            "frequency_penalty": 1.5,
            "batch_size": 32,
        },
    }

    @classmethod
    def pinned_options(cls, options: NarratorOptions) -> NarratorOptions:
        return pinned(options, DEFAULT_MODEL)

    @classmethod
    def check(cls, options: NarratorOptions) -> None:
        source_of(options).fetched(TOKENIZER_FILES, code=options.trust_remote_code)

    @classmethod
    def most_photos(cls, options: NarratorOptions) -> int | None:
        # Each description is read twice.
        return photos_that_fit(options, 2 * DESCRIPTION_TOKENS)

    @classmethod
    def fit_tokenizer(cls, options: NarratorOptions, sentences: Iterable[str]) -> Tokenizer:
        inner, size = text_tokenizer(options)
        # A language model already ends a line after a sentence, so it need not learn to.
        line_break = inner.encode("\n", add_special_tokens=False)
        return HFTokenizer(
            inner,
            end=line_break[0] if len(line_break) == 1 else inner.eos_token_id,
            size=size,
            gap=" ",
            max_tokens=options.max_tokens,
            unwritten='"“”[]',
            banned_words=options.banned_words,
            prose=options.prose,
        )

    @classmethod
    def export(
        cls, options: NarratorOptions, weights: Mapping[str, Tensor], folder: Path, *, merge: bool
    ) -> Exported:
        cues = [_cue_text(options, Cue((0, 1), place), _EXAMPLE) for place in (0, 1)]
        return export_lora(options, weights, folder, merge=merge, usage=_USAGE.format(cues=cues))

    def __init__(
        self,
        options: NarratorOptions,
        context: DecoderContext,
        merged: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__(options, context)
        self.model = load_text_model(options, context, merged)
        self.state_width = self.model.state_width
        start = self.tokenizer.inner.bos_token_id
        self._opening = [] if start is None else [start]

    def cues(self, batch: Batch) -> PromptEmbeddings:
        descriptions = list(map(self._description, batch.photos))

        @cache
        def embed(cue: Cue) -> Tensor:
            names = self._unused_names(cue, descriptions[cue.photo])
            tokens = self.tokenizer.ids_of(_cue_text(self.options, cue, descriptions, names))
            return self.model.embed(tokens if cue.place else self._opening + tokens)

        return PromptEmbeddings(embed, biases=self._biases(descriptions, batch.mask.device))

    def _unused_names(self, cue: Cue, description: str) -> list[str]:
        """The names of the note and of this photo's description that no sentence has had."""
        if not self.options.remind_names:
            return []
        told = set(_WORD.findall(self.tokenizer.decode(cue.told).casefold()))
        names = [*self._names_in(cue.about or ""), *self._names_in(description)]
        return [name for name in dict.fromkeys(names) if name.casefold() not in told]

    def _names_in(self, text: str) -> Iterator[str]:
        """The words with a capital, but for an everyday word that only opens a sentence."""
        for found in _WORD.finditer(text):
            word, before, after = found[0], text[: found.start()].rstrip(), text[found.end() :]
            if not word[0].isupper() or word.lower() in STOP_WORDS:
                continue
            opens = not before or before.endswith((".", "!", "?"))
            is_everyday = len(self.tokenizer.ids_of(f" {word.lower()}")) == 1
            if not (opens and is_everyday) or after.startswith(("'s", "’s")):
                yield word

    def _biases(self, descriptions: Sequence[str], device: torch.device) -> Tensor | None:
        if not self.options.copy_bonus:
            return None
        biases = torch.zeros(len(descriptions), self.tokenizer.size)
        for row, text in enumerate(descriptions):
            words = set(re.findall(r"[^\W\d_]{3,}", text.lower())) - STOP_WORDS
            # A word of several tokens could be begun, and then finished as another.
            spelt = (self.tokenizer.ids_of(f" {word}") for word in words)
            biases[row, [tokens[0] for tokens in spelt if len(tokens) == 1]] = (
                self.options.copy_bonus
            )
        return biases.to(device)

    def _description(self, photo: Photo) -> str:
        """One line in one style, however the description was typed."""
        text = tidy(photo.description or "").translate(_BRACKETS)
        text = text.lower() if text.isupper() else text
        text = self.tokenizer.decode(self.tokenizer.ids_of(text)[: self.options.description_tokens])
        return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "!", "?")))


def _cue_text(
    options: NarratorOptions, cue: Cue, descriptions: Sequence[str], names: Sequence[str] = ()
) -> str:
    wanted = options.tone or cue.tone
    tone = f" Make it {tidy(wanted).rstrip('.')}." if wanted else ""
    last = "Last: " if 0 < cue.place == len(cue.photos) - 1 else ""
    request = f" {tidy(options.next_prompt)}" if options.next_prompt and cue.place else ""
    reminder = f" Names: {', '.join(names)}." if names else ""
    line = f"\n[{last}{descriptions[cue.photo]}{request}{reminder}{tone}]"
    if cue.place:
        return line
    album = " ".join(descriptions[photo] for photo in dict.fromkeys(cue.photos))
    about = f"About: {tidy(cue.about).translate(_BRACKETS).rstrip('.')}.\n" if cue.about else ""
    return f"Photos: {album}\n{about}{tidy(options.prompt or _PROMPT)}{tone}{line}"
