"""The named protocols: what an item is, how its text is prepared, and which METEOR scores it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from storyctl.errors import StoryctlError

STANDARD_METRICS = ("bleu", "meteor", "rouge-l", "cider")

_TITLES = {
    name.lower(): name
    for name in (
        *("METEOR", "ROUGE-L", "CIDEr", "SPICE", "WMD", "mBLEU", "self-CIDEr", "RoViST-NR"),
        *("BERTScore", "CLIPScore", "RefCLIPScore"),
    )
} | {"judge": "Judge (model-rated)"}


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A named set of rules for grouping, tokenising and scoring stories.

    `unit` is what one prediction answers for. `per_photo` then scores its sentences singly.
    """

    name: str
    unit: Literal["album", "sequence", "photo"]
    tokenisation: str
    hter: bool
    meteor_is_mean: bool = False
    per_photo: bool = False
    reference_sentences: int | None = None
    metrics: tuple[str, ...] = STANDARD_METRICS

    @property
    def meteor(self) -> str:
        """METEOR's settings, as signatures name them."""
        task = "hter" if self.hter else "default-norm"
        return f"{task}-mean" if self.meteor_is_mean else task

    @property
    def item_noun(self) -> str:
        return "sentence" if self.per_photo else self.unit


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(name="vist-album", unit="album", tokenisation="vist", hter=True),
        Protocol(name="vist-sequence", unit="sequence", tokenisation="vist-ascii", hter=True),
        Protocol(
            name="vist-challenge",
            unit="sequence",
            tokenisation="vist-ascii",
            hter=True,
            meteor_is_mean=True,
            metrics=("meteor",),
        ),
        Protocol(name="coco", unit="photo", tokenisation="ptb", hter=False),
        Protocol(
            name="paragraph",
            unit="photo",
            tokenisation="paragraph",
            hter=False,
            reference_sentences=6,
        ),
        Protocol(name="paragraph-uncut", unit="photo", tokenisation="paragraph", hter=False),
        Protocol(name="per-photo", unit="sequence", tokenisation="ptb", hter=False, per_photo=True),
    )
}


def protocol_named(name: str) -> Protocol:
    return PROTOCOLS[one_of(name, PROTOCOLS, "protocol")]


def one_of(spelling: str, known: Collection[str], noun: str) -> str:
    name = spelling.strip().lower().replace("_", "-").replace("ization", "isation")
    if name not in known:
        raise StoryctlError(
            f"There is no {noun} named {spelling}.", hint=f"Choose from: {', '.join(known)}."
        )
    return name


def title(score: str) -> str:
    """A score's name as papers print it."""
    return score.upper() if score.startswith("bleu-") else _TITLES.get(score, score)
