"""The built-in encoders."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_encoders() -> list[PluginSpec]:
    return [
        PluginSpec(
            "backbone",
            "One pooled vector a photo, from a torchvision ResNet or a timm or transformers model",
            f"{__name__}.backbone:BackboneEncoder",
        ),
        PluginSpec(
            "arel",
            "Imports AREL's .npy features, one file a photo",
            f"{__name__}.arel:ArelImporter",
        ),
    ]
