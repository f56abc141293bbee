"""Loading transformers models from a folder, quietly and without running the model's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from storyctl.errors import StoryctlError, first_line, name_some
from storyctl.files.hub import ModelSource, quiet_transformers
from storyctl.models.fast.linear import speed_up_linears


@contextmanager
def loading_model(name: str, role: str, *, hint: str) -> Iterator[None]:
    """Report any failure in the block as `name` being unfit for `role`."""
    try:
        with quiet_transformers():
            yield
    except StoryctlError:
        raise
    except Exception as error:
        reason = first_line(error).rstrip(".")
        if "trust_remote_code" in str(error):
            reason = "it needs code of its own, which is not run"
        raise StoryctlError(f"{name} does not load as {role}: {reason}.", hint=hint) from error


def load_frozen(kind: Any, source: ModelSource, **choices: Any) -> Any:
    """Load a model for inference with `kind.from_pretrained`, refusing weights that lack layers."""
    settings = {"dtype": torch.float32, "trust_remote_code": False} | choices
    # Otherwise a GPU gets kernels from the hub, which a machine without a network cannot reach.
    settings["use_kernels"] = False
    model, report = kind.from_pretrained(
        source.folder, use_safetensors=True, output_loading_info=True, **settings
    )
    # No caller reads a text encoder's pooler, and checkpoints often leave it out.
    if lacking := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {name_some(lacking, most=2)}")
    speed_up_linears(model)
    return model.eval().requires_grad_(False)
