"""The hooks. Every storyctl command imports this module, so it imports nothing heavy."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_encoders() -> list[PluginSpec]:
    return [PluginSpec("palette", "The colours of a grid", "storyctl_example.palette:Palette")]


@hookimpl
def storyctl_fusions() -> list[PluginSpec]:
    return [PluginSpec("dot", "Dot-product attention", "storyctl_example.dot:DotAttention")]


@hookimpl
def storyctl_decoders() -> list[PluginSpec]:
    plain = "storyctl_example.plain_manager_worker:PlainManagerWorker"
    return [
        PluginSpec("plain-manager-worker", "The manager-worker in plain torch", plain),
        PluginSpec("gru", "One GRU through the whole story", "storyctl_example.gru:Gru"),
    ]


@hookimpl
def storyctl_rewards() -> list[PluginSpec]:
    return [PluginSpec("variety", "The share of new words", "storyctl_example.variety:Variety")]


@hookimpl
def storyctl_generators() -> list[PluginSpec]:
    return [PluginSpec("template", "Descriptions in a row", "storyctl_example.template:Template")]


@hookimpl
def storyctl_objectives() -> list[PluginSpec]:
    return [PluginSpec("focal", "The focal loss", "storyctl_example.focal:Focal")]


@hookimpl
def storyctl_metrics() -> list[PluginSpec]:
    target = "storyctl_example.word_precision:WordPrecision"
    return [PluginSpec("word-precision", "The share of words that the references have", target)]
