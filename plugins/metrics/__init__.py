"""The built-in metrics."""

from storyctl.api import PluginSpec, hookimpl

_METRICS = (
    ("bleu", "BLEU-1 to BLEU-4", "standard:Bleu"),
    ("meteor", "METEOR 1.5, with the protocol's settings", "standard:Meteor"),
    ("rouge-l", "ROUGE-L", "standard:RougeL"),
    ("cider", "CIDEr-D", "cider:Cider"),
    ("spice", "SPICE 1.0; needs Java and CoreNLP", "standard:Spice"),
    ("wmd", "Word mover's similarity, exp(-distance)", "wmd:WordMovers"),
    ("bertscore", "BERTScore's F1, with the best reference", "bertscore:BertScore"),
    ("clipscore", "CLIPScore: how well texts match their photos", "clipscore:ClipScore"),
    ("refclipscore", "RefCLIPScore: CLIPScore with references", "clipscore:RefClipScore"),
    ("mbleu", "BLEU of each sentence against its paragraph's others", "diversity:MutualBleu"),
    ("self-cider", "How many different things the sentences say", "diversity:SelfCider"),
    ("rovist-nr", "RoViST's non-redundancy", "redundancy:NonRedundancy"),
    (
        "sentence-order",
        "The chance that neighbouring sentences are in order",
        "order:SentenceOrder",
    ),
    (
        "phrase-grounding",
        "How well noun phrases match the photos' regions",
        "phrases:PhraseGrounding",
    ),
    ("human-distance", "The gap to human stories on those three", "human_distance:HumanDistance"),
    ("judge", "Model-rated quality, or preference against another system", "judge:Judge"),
    ("length", "Mean tokens a story", "diversity:Length"),
    ("distinct", "Distinct n-grams as a share of all", "diversity:Distinct"),
    (
        "repeated-sentences",
        "Share of sentences that repeat one in their story",
        "diversity:RepeatedSentences",
    ),
    (
        "stock-sentences",
        "Share of sentences that the system also wrote for another album",
        "diversity:StockSentences",
    ),
    ("distinct-stories", "Distinct stories as a share of all", "diversity:DistinctStories"),
)


@hookimpl
def storyctl_metrics() -> list[PluginSpec]:
    return [PluginSpec(name, summary, f"{__name__}.{target}") for name, summary, target in _METRICS]
