"""Any timm model as a backbone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from PIL.Image import Resampling
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from storyctl.api import StoryctlError
from storyctl.errors import first_line
from storyctl_plugins.encoders.network import (
    Network,
    Weights,
    does_not_fit,
    get_weights,
    require_fit,
    weights_digest,
)

_PREPROCESSING = ("input_size", "mean", "std", "interpolation", "crop_pct")


def load_timm(
    name: str, weights_name: str | None, revision: str | None, config: Mapping[str, Any]
) -> Network:
    """Load a timm model as a backbone.

    `name` is an architecture with an optional tag, as in `convnext_tiny.fb_in22k`.

    `config` is the `config.json` that came with the weights, and empty if none did.
    """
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
    if weights_name:
        weights = get_weights(weights_name, revision)
    elif published and published.hf_hub_id:
        weights = get_weights(published.hf_hub_id, revision, file_name=published.hf_hub_filename)
    else:
        raise StoryctlError(f"timm has no weights for {name}.", hint="Pass some with --weights.")
    model = _with_weights(name, weights, config)
    inputs = timm.data.resolve_model_data_config(model)
    return Network(
        module=model,
        last_states=partial(_last_states, model),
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
        arguments=dict(config.get("model_args") or {}),
    )


def _last_states(model: Any, pixels: Tensor) -> Tensor:
    states = model.forward_features(pixels)
    return states.permute(0, 3, 1, 2) if getattr(model, "output_fmt", "") == "NHWC" else states


def _with_weights(name: str, weights: Weights, config: Mapping[str, Any]) -> nn.Module:
    import timm

    stated = config.get("pretrained_cfg") or {}
    overlay = {key: stated[key] for key in _PREPROCESSING if key in stated}
    # A count of classes unlike ours makes timm drop the classifier.
    overlay |= {"state_dict": dict(weights.tensors), "custom_load": False, "num_classes": 1}
    arguments = {**(config.get("model_args") or {}), "num_classes": 0}
    try:
        with _loading_reports() as reports:
            model = timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments
            )
    except Exception as error:
        reason = "shapes differ" if "size mismatch" in str(error) else first_line(error)
        raise does_not_fit(weights.source, name, reason.rstrip(":.")) from None
    classifiers = getattr(model, "pretrained_cfg", {}).get("classifier") or ()
    heads = [classifiers] if isinstance(classifiers, str) else classifiers
    in_heads = tuple(f"{head.partition('.')[0]}." for head in heads)
    unexpected = [key for key in reports[-1].unexpected_keys if not key.startswith(in_heads)]
    require_fit(model, weights.source, name, reports[-1].missing_keys, unexpected)
    return model


@contextmanager
def _loading_reports() -> Iterator[list[Any]]:
    """Collect what `load_state_dict` finds amiss in the modules made meanwhile.

    timm keeps that to itself, and leaves layers random when the weights lack them.
    """
    reports: list[Any] = []
    handles = []

    def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
        handles.append(
            parent.register_load_state_dict_post_hook(lambda _, report: reports.append(report))
        )

    handles.append(register_module_module_registration_hook(watch))
    try:
        yield reports
    finally:
        for handle in handles:
            handle.remove()
