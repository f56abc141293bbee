"""The built-in decoders."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_decoders() -> list[PluginSpec]:
    return [
        PluginSpec(
            "manager-worker",
            "One LSTM sets a goal for each photo, and another writes it (Hu et al. 2020)",
            f"{__name__}.manager_worker:ManagerWorker",
            default_for=("train",),
        ),
        PluginSpec(
            "hierarchical",
            "A discourse LSTM over regions, and a sentence LSTM (Ilinykh and Dobnik 2020)",
            f"{__name__}.hierarchical:Hierarchical",
        ),
        PluginSpec(
            "vlm",
            "A pretrained image-text model, as it is or with LoRA; needs no features",
            f"{__name__}.pretrained.vlm:Vlm",
        ),
        PluginSpec(
            "narrator",
            "A causal language model with LoRA, which reads the photos' descriptions",
            f"{__name__}.pretrained.narrator:Narrator",
        ),
        PluginSpec(
            "prefix-lm",
            "Stored features, through a small network, into a pretrained language model",
            f"{__name__}.pretrained.prefix_lm:PrefixLm",
        ),
        PluginSpec(
            "arel",
            "A GRU reads the photos both ways, and another writes each sentence (Wang et al. 2018)",
            f"{__name__}.arel:Arel",
        ),
        PluginSpec(
            "hsrl",
            "A reimplementation, from a description, of topic-guided HSRL (Huang et al. 2019)",
            f"{__name__}.hsrl:Hsrl",
        ),
    ]
