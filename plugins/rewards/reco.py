"""The composite reward of Hu et al. 2020."""

from storyctl.api import CombinedReward


class Reco(CombinedReward):
    parts = ("relevance", "coherence", "expressiveness")
