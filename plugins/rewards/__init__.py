"""The built-in rewards."""

from storyctl.api import PluginSpec, hookimpl

_REWARDS = (
    ("reco", "Relevance, coherence and expressiveness (Hu et al. 2020)", "reco:Reco"),
    ("relevance", "Overlap with a photo's sentences, weighted to its nouns", "reco:Relevance"),
    ("coherence", "The chance that a sentence follows the one before", "coherence:Coherence"),
    ("expressiveness", "1 - BLEU against the earlier sentences", "reco:Expressiveness"),
    ("grounding", "Agreement of sentence and photo under a CLIP-like model", "grounding:Grounding"),
    ("faithfulness", "Whether what it names is supported", "faithfulness.reward:Faithfulness"),
    ("bleu", "Smoothed sentence BLEU against the story's own sentence", "bleu:Bleu"),
    ("cider", "CIDEr-D with the training data's frequencies", "cider:Cider"),
    ("meteor", "METEOR 1.5 against a photo's sentences", "meteor:Meteor"),
    ("arel", "A network that learns to prefer human sentences (Wang et al. 2018)", "arel:Arel"),
)


@hookimpl
def storyctl_rewards() -> list[PluginSpec]:
    return [PluginSpec(name, summary, f"{__name__}.{target}") for name, summary, target in _REWARDS]
