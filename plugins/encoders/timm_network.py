"""Any timm model as a backbone."""

from PIL.Image import Resampling

from storyctl.api import StoryctlError
from storyctl.errors import first_line

from .network import Network
from .weights import does_not_fit, get_weights, weights_digest


def load_timm(name: str, weights_name: str | None, revision: str | None) -> Network:
    """`name` is an architecture with an optional tag, as in `convnext_tiny.fb_in22k`."""
    import timm

    if not timm.is_model(name):
        raise StoryctlError(
            f"There is no backbone named {name}.",
            hint="Use a torchvision ResNet (resnet50), a timm model (convnext_tiny), or a "
            "transformers model by its hub name (facebook/dinov2-small) or its folder.",
        )
    try:
        published = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise StoryctlError(first_line(error), hint="Check the tag after the dot.") from None
    source = weights_name or (published and published.hf_hub_id)
    if not source:
        raise StoryctlError(f"timm has no weights for {name}.", hint="Pass some with --weights.")
    weights = get_weights(source, revision)
    try:
        overlay = {"state_dict": weights.tensors, "custom_load": False}
        model = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0
        )
    except (RuntimeError, KeyError, ValueError) as error:
        raise does_not_fit(weights.source, name, first_line(error).rstrip(":.")) from None
    inputs = timm.data.resolve_model_data_config(model)
    return Network(
        module=model,
        architecture=f"timm/{name.partition('.')[0]}",
        weights=weights.source,
        digest=weights_digest(model.state_dict()),
        revision=weights.revision,
        pooling="pre-logits",
        size=inputs["input_size"][-1],
        mean=tuple(inputs["mean"]),
        std=tuple(inputs["std"]),
        resampling=Resampling[inputs["interpolation"].upper()],
        crop_fraction=inputs["crop_pct"],
    )
