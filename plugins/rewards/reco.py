"""The composite reward of Hu et al. 2020."""

from storyctl.api import CombinedReward


class Reco(CombinedReward):
    """The sum of the relevance, coherence and expressiveness rewards."""

    parts = ("relevance", "coherence", "expressiveness")
