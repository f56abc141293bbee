"""The built-in fusion modes (Ilinykh and Dobnik 2020)."""

from storyctl.api import PluginSpec, hookimpl

_FUSIONS = (
    ("max", "Each stream's largest value over the regions", "maximum:Maximum"),
    ("late-attention", "One attention over regions, streams joined", "attention:LateAttention"),
    ("early-attention", "One attention for each stream, then joined", "attention:EarlyAttention"),
    ("linear", "Late attention, then a layer that mixes the streams", "attention:Linear"),
)


@hookimpl
def storyctl_fusions() -> list[PluginSpec]:
    return [PluginSpec(name, summary, f"{__name__}.{target}") for name, summary, target in _FUSIONS]
