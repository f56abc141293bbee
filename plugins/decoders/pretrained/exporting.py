"""Saving LoRA weights as a PEFT adapter or a merged model, which plain transformers loads."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import save
from torch import Tensor

from storyctl.api import Exported, StoryctlError
from storyctl.files.hub import PROCESSOR_FILES, TOKENIZER_FILES
from storyctl_plugins.decoders.pretrained.model_choice import (
    PretrainedOptions,
    config_of,
    load_pretrained,
    loading_decoder,
    model_class,
    source_of,
)


def export_lora(
    options: PretrainedOptions,
    weights: Mapping[str, Tensor],
    folder: Path,
    *,
    merge: bool,
    usage: str,
) -> Exported:
    """`usage` is Python that goes on from a loaded `model` and `processor`."""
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
    processor.save_pretrained(folder)
    (_save_merged if merge else _save_adapter)(options, weights, folder)
    hub = {"base_model": source.name} if source.revision else {}
    return Exported(
        kind=f"{source.identity} with a LoRA adapter merged in"
        if merge
        else f"a PEFT adapter for {source.identity}",
        usage=f"from transformers import {kind}, {reader.__name__}\n\n"
        f"model = {kind}.from_pretrained(path)\n"
        f"processor = {reader.__name__}.from_pretrained(path)\n{usage}",
        metadata={"library_name": "transformers" if merge else "peft", **hub},
    )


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
        base_model_name_or_path=source.name,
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
