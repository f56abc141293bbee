"""stanza's English tagger and lemmatiser."""

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import stanza
from stanza.resources import common

from storyctl.api import StoryctlError, note
from storyctl.errors import first_line
from storyctl.files.hub.downloads import before_downloading
from storyctl_plugins.rewards.entities.tagger import Lemmas, Tagger
from storyctl_plugins.rewards.overlap import Words

_PROCESSORS = "tokenize,pos,lemma"
_ANSWER_SECONDS = 4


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
        self.identity = f"stanza-{stanza.__version__}-{digest.hexdigest()[:8]}"

    def tag(self, sentences: Sequence[Words]) -> list[Lemmas]:
        document = self._pipeline([list(words) for words in sentences])
        return [
            [(w.lemma or w.text).lower() if w.upos == "NOUN" else None for w in sentence.words]
            for sentence in document.sentences
        ]


def _pipeline(folder: Path | None, *, download: bool) -> Any:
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
