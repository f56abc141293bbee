"""Saving LoRA weights as a PEFT adapter or a merged model, which plain transformers loads."""

import json
import logging
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from storyctl.api import Exported, ModelSource, StoryctlError
from storyctl.files.atomic import write_json
from storyctl.files.hub import PROCESSOR_FILES, TOKENIZER_FILES
from storyctl.storage.encoder import copy_weights
from storyctl_plugins.decoders.pretrained.model_choice import (
    PretrainedOptions,
    config_of,
    load_pretrained,
    loading_decoder,
    model_class,
    source_of,
)

_BASE = "base"


def export_lora(
    options: PretrainedOptions,
    weights: Mapping[str, Tensor],
    folder: Path,
    *,
    merge: bool,
    usage: str,
    tiling: Mapping[str, bool] | None = None,
) -> Exported:
    """`usage` is Python that goes on from a loaded `model` and `processor`.

    `tiling` holds the image processor's switches for cutting a photo up, as the run had them.
    """
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    from transformers import AutoProcessor, AutoTokenizer

    if not options.rank:
        raise StoryctlError("This run has no adapter.", hint=f"Use {options.model} itself.")
    source, trust = source_of(options), options.trust_remote_code
    with loading_decoder(source, "the run's base model"):
        config = config_of(options)
        sees = hasattr(config, "vision_config")
        reader = AutoProcessor if sees else AutoTokenizer
        files = source.fetched(TOKENIZER_FILES, *[PROCESSOR_FILES] * sees, weights=False)
        processor = reader.from_pretrained(files, trust_remote_code=trust)
        kind = model_class(config, trusted=trust).__name__
    _save_processor(processor, tiling or {}, folder)
    (_save_merged if merge else _save_adapter)(options, weights, folder)
    base = source.identity if source.revision else source.folder.name
    hub = {"base_model": source.name} if source.revision else {}
    exported = Exported(
        kind=f"{base} with a LoRA adapter merged in" if merge else f"a PEFT adapter for {base}",
        usage=f"from transformers import {kind}, {reader.__name__}\n\n"
        f"model = {kind}.from_pretrained(path)\n"
        f"processor = {reader.__name__}.from_pretrained(path)\n{usage}",
        metadata={"library_name": "transformers" if merge else "peft", **hub},
    )
    if source.revision:
        return exported
    # No hub has this base model, so the folder must hold it, and holds it once.
    if not merge:
        _copy_base(source, folder)
        return replace(exported, options={"model": f"./{_BASE}"})
    # The merged model is the run's new base, under an adapter that adds nothing.
    idle = {name: 0 * weight if ".lora_B." in name else weight for name, weight in weights.items()}
    changes = {"model": "./", "revision": None, "quantise": "none"}
    return replace(exported, options=changes, weights=idle)


def _copy_base(source: ModelSource, folder: Path) -> None:
    """transformers finds it by an index beside the adapter, and storyctl in a folder of its own."""
    copy_weights(source.folder, folder / _BASE, shutil.copyfile)
    for file in [*source.folder.glob("*config.json"), *source.folder.glob("*.py")]:
        if not (folder / file.name).exists() and "processor" not in file.name:
            shutil.copyfile(file, folder / file.name)
    places: dict[str, str] = {}
    for file in source.weight_files():
        with safe_open(file, "pt") as tensors:
            places |= dict.fromkeys(tensors.keys(), f"{_BASE}/{file.name}")
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})


def _save_processor(processor: Any, tiling: Mapping[str, bool], folder: Path) -> None:
    """Save it so that whatever loads it shows the model a photo as training did."""
    for switch, is_on in tiling.items():
        setattr(processor.image_processor, switch, is_on)
    processor.save_pretrained(folder)
    if tiling.get("do_image_splitting") is False and hasattr(
        processor.image_processor, "max_image_size"
    ):
        # llama.cpp ignores the switch, and tiles a photo for SmolVLM unless this size is 0. Its
        # converter takes the size from here, and transformers from the image processor's own file.
        processor.image_processor.save_pretrained(folder)
        settings = json.loads((file := folder / "processor_config.json").read_text("utf-8"))
        settings.pop("image_processor", None)
        write_json(file, settings | {"size": {"longest_edge": 0}})


def _save_adapter(options: PretrainedOptions, weights: Mapping[str, Tensor], folder: Path) -> None:
    from peft import LoraConfig

    source = source_of(options)
    named = {
        name.partition("whole.")[2].replace(".default.", "."): weight.float()
        for name, weight in weights.items()
    }
    LoraConfig(
        r=options.rank,
        lora_alpha=options.alpha,
        target_modules=sorted({name.partition(".lora_")[0] for name in named}),
        base_model_name_or_path=source.name if source.revision else source.folder.name,
        revision=source.revision,
        inference_mode=True,
    ).save_pretrained(str(folder))
    tensors = {f"base_model.model.{name}": weight for name, weight in named.items()}
    (folder / "adapter_model.safetensors").write_bytes(save(tensors, {"format": "pt"}))


def _save_merged(options: PretrainedOptions, weights: Mapping[str, Tensor], folder: Path) -> None:
    """Quantised weights would round the adapter away, so it is merged into the plain ones."""
    from peft import PeftModel

    with (
        TemporaryDirectory() as adapter,
        loading_decoder(source_of(options), "the run's base model"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        _save_adapter(options, weights, Path(adapter))
        whole = load_pretrained(options.model_copy(update={"quantise": "none"}))
        merged = PeftModel.from_pretrained(whole, adapter).merge_and_unload()
    merged.save_pretrained(folder)
