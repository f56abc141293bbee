"""The two METEOR configurations that the field publishes."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class MeteorSettings:
    """METEOR's parameters: what the Java program calls a task, plus its `-norm` flag."""

    name: str
    normalise: bool
    """Split off punctuation and lower-case, rather than only split at spaces."""
    alpha: float
    """The weight of recall; precision has the rest."""
    beta: float
    """The exponent of the fragmentation penalty."""
    gamma: float
    """The largest fragmentation penalty."""
    delta: float
    """The weight of a content word; a function word has the rest."""
    match_weights: tuple[float, float, float, float]
    """Exact, stem, synonym and paraphrase."""


DEFAULT = MeteorSettings(
    name="rank-norm",
    normalise=True,
    alpha=0.85,
    beta=0.2,
    gamma=0.6,
    delta=0.75,
    match_weights=(1.0, 0.6, 0.8, 0.6),
)
"""`-l en -norm`, as pycocoevalcap runs it."""

HTER = MeteorSettings(
    name="hter",
    normalise=False,
    alpha=0.4,
    beta=1.5,
    gamma=0.35,
    delta=0.55,
    match_weights=(1.0, 0.2, 0.6, 0.8),
)
"""`-l en -t hter`, as vist_eval and AREL run it."""
