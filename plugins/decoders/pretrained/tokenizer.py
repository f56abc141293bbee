"""A pretrained model's own tokenizer, kept to single sentences of plain text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from storyctl.api import Tokenizer, as_prose, tidy
from storyctl.files.hub import TOKENIZER_FILES
from storyctl.text.sentences import is_abbreviation
from storyctl_plugins.decoders.pretrained.model_choice import (
    PretrainedOptions,
    beyond_fast_search,
    config_of,
    loading_decoder,
    model_class,
    source_of,
)

_CLOSING = re.compile(r"""[.!?。！？]["'”’)]*$""")
_LAST_MARKS = tuple(".!?。！？\"'”’)")
# Line breaks and Markdown have no place in a sentence.
_NOT_PROSE = r"\x00-\x1f*#`"


class HFTokenizer(Tokenizer):
    """A transformers tokenizer as a decoder's.

    `gap` is what the model expects before a sentence's first word. `size` counts its logits.
    Tokens that hold any of the characters in `unwritten` are banned, and so are those that spell
    one of `banned_words`. With `prose`, sentences in VIST's token form are encoded as prose.
    """

    def __init__(
        self,
        inner: Any,
        *,
        end: int,
        size: int,
        gap: str,
        max_tokens: int,
        unwritten: str = "",
        banned_words: Sequence[str] = (),
        prose: bool = False,
    ) -> None:
        self.inner, self._gap, self._max_tokens, self._prose = inner, gap, max_tokens, prose
        self.start, self.end, self.size = end, end, size
        known = min(size, len(inner))
        texts = inner.batch_decode([[token] for token in range(known)])
        specials = {n for n, token in inner.added_tokens_decoder.items() if token.special}
        unwanted = re.compile(f"[{_NOT_PROSE}{re.escape(unwritten)}]")
        words = set(map(str.lower, banned_words))
        unfit = {
            token
            for token, text in enumerate(texts)
            if unwanted.search(text) or text.strip().lower() in words
        }
        self.banned = frozenset(t for t in (*specials, *unfit, *range(known, size)) if t < size)
        self.closers = frozenset(t for t, text in enumerate(texts) if text.endswith(_LAST_MARKS))

    def closes(self, tokens: Sequence[int]) -> bool:
        if tokens[-1] not in self.closers:
            return False
        text = self.decode(tokens)
        is_in_quotes = text.count('"') % 2 or text.count("“") > text.count("”")
        if is_in_quotes or not _CLOSING.search(text):
            return False
        last = text.rpartition(" ")[2].lstrip("\"'“‘(")
        # `3.` may yet become `3.5`. A year ends sentences too often to wait on.
        return not (is_abbreviation(last) or re.fullmatch(r"\D?\d{1,3}\.|.*\.\.\.", last))

    def encode(self, sentence: str) -> list[int]:
        text = self._gap + (as_prose(tidy(sentence)) if self._prose else tidy(sentence))
        return self.ids_of(text)[: self._max_tokens]

    def ids_of(self, text: str) -> list[int]:
        """The ids of any text as it is. A special token's name in it stays plain text."""
        return list(self.inner.encode(text, add_special_tokens=False, split_special_tokens=True))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.inner.decode(list(tokens), clean_up_tokenization_spaces=False)).strip()

    def save(self, folder: Path) -> None:
        """It belongs to the model, which the run names by revision."""


def text_tokenizer(options: PretrainedOptions) -> tuple[Any, int]:
    """The model's own tokenizer, and the number of its logits."""
    from transformers import AutoTokenizer

    source, trust = source_of(options), options.trust_remote_code
    with loading_decoder(source, "a causal language model"):
        model_class(config := config_of(options), trusted=trust)
        if reason := beyond_fast_search(config, with_photos=False):
            raise ValueError(reason)
        inner = AutoTokenizer.from_pretrained(
            source.fetched(TOKENIZER_FILES), trust_remote_code=trust
        )
        if inner.eos_token_id is None:
            raise ValueError("its tokenizer has no end token")
    return inner, config.get_text_config().vocab_size
