"""The part-of-speech taggers that find a sentence's nouns: stanza's, and TextBlob's offline one."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from storyctl.api import StoryctlError, note, warn
from storyctl.errors import first_line
from storyctl.files.hub import before_downloading
from storyctl_plugins.rewards.bleu import Words

Lemmas = list[str | None]
"""For each word of a sentence, its lemma if it is a common noun."""

TaggerName = Literal["auto", "stanza", "textblob"]

# The Penn tags call these nouns. The universal tags, which define entities, do not.
PRONOUNS = frozenset(
    f"{first}{second}"
    for first in ("any", "every", "no", "some")
    for second in ("body", "one", "thing")
) | {"none", "i"}

_PROCESSORS = "tokenize,pos,lemma"
_ANSWER_SECONDS = 4


class Tagger(ABC):
    """The base of taggers, which find a sentence's common nouns and their lemmas."""

    identity: str
    """Names the tagger and its version, in signatures and in the cache."""

    @abstractmethod
    def tag(self, sentences: Sequence[Words]) -> list[Lemmas]:
        """Give each sentence's lemmas. No sentence is empty."""


def choose_tagger(name: TaggerName, stanza_folder: Path | None) -> Tagger:
    """Build the part-of-speech tagger with this name.

    `auto` is stanza where its models can be had. Naming their folder insists on them.
    """
    if name == "textblob":
        return PatternTagger()

    try:
        return StanzaTagger(stanza_folder)
    except StoryctlError as error:
        if name == "stanza" or stanza_folder:
            raise
        warn(f"{error.message} Relevance uses TextBlob's tagger instead. {error.hint}")
    return PatternTagger()


class PatternTagger(Tagger):
    """A part-of-speech tagger that uses TextBlob's rules and needs no download."""

    def __init__(self) -> None:
        self.identity = f"textblob-{version('textblob')}"

    def tag(self, sentences: Sequence[Words]) -> list[Lemmas]:
        return [[_noun_lemma(word, tag) for word, tag in penn_tags(words)] for words in sentences]


def penn_tags(words: Sequence[str]) -> list[tuple[str, str]]:
    from textblob.en import lexicon, parser

    # The parser alone only looks words up. The context rules tell `a man watches` from watches.
    return [(word, tag) for word, tag in lexicon.context.apply(parser.find_tags(list(words)))]


def _noun_lemma(word: str, tag: str) -> str | None:
    from textblob.en import lexicon
    from textblob.en.inflect import singularize

    if tag not in ("NN", "NNS") or word in PRONOUNS or not word[0].isalpha():
        return None
    # The text is in lower case, so a name shows only by being known with a capital alone.
    if word not in lexicon and lexicon.get(word.capitalize()) in ("NNP", "NNPS"):
        return None
    return (singularize(word) or word) if tag == "NNS" else word


class StanzaTagger(Tagger):
    """A part-of-speech tagger that uses stanza's English models.

    It reads them from `folder`. Without one, it uses stanza's own folder and downloads into it.
    """

    def __init__(self, folder: Path | None) -> None:
        try:
            self._pipeline = _pipeline(folder, download=False)
        except Exception as error:
            if folder:
                raise _unavailable(f"{folder} does not hold them: {first_line(error)}") from error
            self._pipeline = _downloaded_pipeline()
        digest = hashlib.sha256()
        for name in ("pos", "lemma"):
            if path := self._pipeline.config.get(f"{name}_model_path"):
                digest.update(Path(path).read_bytes())
        self.identity = f"stanza-{version('stanza')}-{digest.hexdigest()[:8]}"

    def tag(self, sentences: Sequence[Words]) -> list[Lemmas]:
        document = self._pipeline([list(words) for words in sentences])
        return [
            [(w.lemma or w.text).lower() if w.upos == "NOUN" else None for w in sentence.words]
            for sentence in document.sentences
        ]


def _pipeline(folder: Path | None, *, download: bool) -> Any:
    # stanza imports torch, which the other tagger does without.
    import stanza
    from stanza.resources import common

    return stanza.Pipeline(
        "en",
        dir=str(folder or common.DEFAULT_MODEL_DIR),
        processors=_PROCESSORS,
        tokenize_pretokenized=True,
        download_method="reuse_resources" if download else None,
        resources_url=common.DEFAULT_RESOURCES_URL,
        verbose=False,
    )


def _downloaded_pipeline() -> Any:
    from stanza.resources import common

    before_downloading("stanza's English models")
    if not _answers(
        f"{common.DEFAULT_RESOURCES_URL}/resources_{common.DEFAULT_RESOURCES_VERSION}.json"
    ):
        raise _unavailable("they are not installed, and their server does not answer")
    note("Downloading stanza's English models.")
    try:
        return _pipeline(None, download=True)
    except Exception as error:
        raise _unavailable(f"the download failed: {first_line(error)}") from error


def _answers(url: str) -> bool:
    """Whether the address answers in time.

    stanza's own request has no time-out, and a socket's does not cover the name look-up.
    """
    from urllib.request import urlopen

    answered = threading.Event()

    def ask() -> None:
        try:
            urlopen(url, timeout=_ANSWER_SECONDS).close()
        except (OSError, ValueError):
            return
        answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_ANSWER_SECONDS)
    return answered.is_set()


def _unavailable(reason: str) -> StoryctlError:
    return StoryctlError(
        f"stanza's English models cannot be had ({reason}).",
        hint="Get them with: python -c \"import stanza; stanza.download('en')\"",
    )
