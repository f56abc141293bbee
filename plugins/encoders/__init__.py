"""The built-in encoders."""

from dataclasses import replace

from storyctl.api import PluginSpec, hookimpl

_ENCODERS = (
    (
        "backbone",
        "One pooled vector a photo, from a torchvision ResNet or a timm or transformers model",
        "backbone:BackboneEncoder",
    ),
    ("grid", "The cells of any backbone's last feature map, as regions", "backbone:GridEncoder"),
    (
        "regions",
        "A detector's regions with visual and language features; a substitute for DenseCap",
        "regions:RegionsEncoder",
    ),
    (
        "descriptions",
        "One language vector a photo, from its description; needs no pixels",
        "descriptions:DescriptionsEncoder",
    ),
    ("arel", "Imports AREL's .npy features, one file a photo", "arel:ArelImporter"),
    ("densecap", "Imports DenseCap's HDF5 and results.json", "densecap:DenseCapImporter"),
    ("bottom-up", "Imports bottom-up TSV or NPZ features", "bottom_up:BottomUpImporter"),
)


@hookimpl
def storyctl_encoders() -> list[PluginSpec]:
    default, *others = [PluginSpec(n, summary, f"{__name__}.{t}") for n, summary, t in _ENCODERS]
    return [replace(default, default_for=("extract",)), *others]
