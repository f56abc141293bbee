"""Pretrained decoders and batches, built without a run."""

import torch

from storyctl.api import Batch, DecoderContext, Photo, Story
from storyctl_plugins.decoders.pretrained.vlm import Vlm


def decoder_of(kind, folder, precision="auto", **settings):
    torch.manual_seed(0)
    options = kind.pinned_options(kind.Options(model=str(folder), **settings))
    tokenizer = kind.fit_tokenizer(options, ())
    return kind(
        options, DecoderContext(tokenizer=tokenizer, streams={}, precision=precision)
    ).eval()


def vlm_of(folder, **settings):
    return decoder_of(Vlm, folder, **settings)


def with_random_adapters(decoder):
    """A new adapter adds nothing, and so would hide a fault."""
    torch.manual_seed(1)
    for name, weight in decoder.named_parameters():
        if ".lora_B." in name:
            torch.nn.init.normal_(weight, std=0.1)
    return decoder


def batch_of(*stories):
    made = [
        Story(id="", sentences=("",) * count, photos=tuple(Photo(str(p), p) for p in paths))
        for paths, count in stories
    ]
    return Batch.of(made, {}, torch.device("cpu"))
