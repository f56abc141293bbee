"""Choosing the tagger."""

from pathlib import Path
from typing import Literal

from storyctl.api import StoryctlError, warn
from storyctl_plugins.rewards.entities.pattern_tagger import PatternTagger
from storyctl_plugins.rewards.entities.tagger import Tagger

TaggerName = Literal["auto", "stanza", "textblob"]


def choose_tagger(name: TaggerName, stanza_folder: Path | None) -> Tagger:
    """Build the part-of-speech tagger with this name.

    `auto` is stanza where its models can be had. Naming their folder insists on them.
    """
    if name == "textblob":
        return PatternTagger()
    from storyctl_plugins.rewards.entities.stanza_tagger import StanzaTagger

    try:
        return StanzaTagger(stanza_folder)
    except StoryctlError as error:
        if name == "stanza" or stanza_folder:
            raise
        warn(f"{error.message} Relevance uses TextBlob's tagger instead. {error.hint}")
    return PatternTagger()
