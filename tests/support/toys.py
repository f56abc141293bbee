"""A toy dataset and toy plugins, small enough to train in a test."""

import json
import socket
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from storyctl.api import (
    PLAIN,
    Batch,
    Decoder,
    DecoderContext,
    Encoder,
    Features,
    Options,
    Photo,
    Story,
    StreamShape,
    VocabularyOptions,
    open_photo,
)
from storyctl.models.batch import distinct_photos
from storyctl.models.vocabulary import Vocabulary
from storyctl_plugins.decoders.manager_worker import ManagerWorker, ManagerWorkerOptions

SENTENCES = {
    "red": "a red rose grew by the wall .",
    "green": "the grass was long and green .",
    "blue": "we swam under a blue sky .",
    "yellow": "a yellow sun came up early .",
    "white": "white snow fell all night long .",
}
SETTINGS = """
[encoder]
name = "colour"
[decoder]
hidden = 32
embedding = 16
[mle]
rate = 0.02
batch_size = 8
patience = 10
# An untrained model writes up to these limits, and the toy sentences have at most 8 tokens.
[search]
max_length = 10
# Two toy sentences begin with the same word.
block_ngrams = 0
[rl]
max_length = 10
"""


def write_workspace(folder, *, splits=("train", "train", "train", "val", "test")):
    """Sixty stories of two or three plain photos, where the colour decides the sentence."""
    (folder / "data").mkdir(parents=True)
    for colour in SENTENCES:
        Image.new("RGB", (16, 16), colour).save(folder / "data" / f"{colour}.png")
    records = [
        {
            "id": number,
            "album": f"album-{number // 2}",
            "split": splits[number // 2 % len(splits)],
            "photos": [f"{colour}.png" for colour in colours[: 2 + number % 2]],
            "sentences": [SENTENCES[colour] for colour in colours[: 2 + number % 2]],
        }
        for number, colours in enumerate(permutations(SENTENCES, 3))
    ]
    (folder / "data" / "stories.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    (folder / "storyctl.toml").write_text(SETTINGS)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def log_events(run, kind=None):
    lines = [json.loads(line) for line in (Path(run) / "log.jsonl").read_text().splitlines()]
    assert lines[0] == {"format": "storyctl-log", "version": 1}
    return [line for line in lines[1:] if kind in (None, line["event"])]


class ColourOptions(Options):
    scale: float = 2.0


class ColourEncoder(Encoder):
    Options = ColourOptions

    @property
    def streams(self):
        return {"visual": StreamShape(regions=1, width=3)}

    def recipe(self):
        return {"scale": self.options.scale}

    def load(self, photo):
        return (np.asarray(open_photo(photo.path)).mean(axis=(0, 1)) / 128 - 1) * self.options.scale

    def encode(self, loaded):
        return {"visual": Features(np.stack(loaded)[:, None])}


@dataclass(frozen=True)
class Cache:
    """Keys and values [layer, 2, N, head, T, D], left-padded where `seen` [N, T] is false."""

    photos: torch.Tensor
    memory: torch.Tensor
    seen: torch.Tensor
    position: int = 0


class TinyTransformer(Decoder):
    """A random GPT-2 with tied weights and a key-value cache, shown one photo a sentence."""

    def __init__(self, options, context):
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__(options, context)
        sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": self.tokenizer.size}
        config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=1, initializer_range=0.3)
        self.model = GPT2LMHeadModel(config)
        self.mapping = torch.nn.Linear(context.streams["visual"].width, 16)

    def _photos(self, batch):
        return self.mapping(batch.streams["visual"].mean())[batch.photo_rows]

    def log_probs(self, batch, sentences, policy=PLAIN):
        found = []
        for photos, story in zip(self._photos(batch), sentences, strict=True):
            parts, targets = [], []
            for photo, sentence in zip(photos, story, strict=False):
                words = torch.tensor([self.tokenizer.start, *sentence[:-1]])
                parts += [photo[None], self.model.transformer.wte(words)]
                targets += [-1, *sentence]
            targets = torch.tensor(targets)
            logits = self.model(inputs_embeds=torch.cat(parts)[None]).logits[0]
            steps = torch.cat([torch.arange(len(sentence)) for sentence in story])
            found.append(policy.log_probs(logits[targets >= 0], targets[targets >= 0], steps))
        return torch.cat(found)

    def start(self, batch):
        memory = torch.zeros(2, 2, len(batch), 2, 0, 8)
        return Cache(self._photos(batch), memory, torch.zeros(len(batch), 0, dtype=torch.bool))

    def next_sentence(self, state):
        _, state = self._read(state, state.photos[:, state.position])
        return replace(state, position=state.position + 1)

    def step(self, state, tokens):
        return self._read(state, self.model.transformer.wte(tokens))

    def _read(self, state, embedded):
        from transformers import DynamicCache

        from storyctl_plugins.decoders.pretrained.language_model import cache_keyword

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(state.memory):
            cache.update(keys, values, layer)
        seen = torch.nn.functional.pad(state.seen, (0, 1), value=True)
        logits = self.model(
            inputs_embeds=embedded[:, None],
            attention_mask=seen,
            position_ids=state.seen.sum(dim=1, keepdim=True),
            **{cache_keyword(): cache},
        ).logits
        memory = torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])
        return logits[:, 0], replace(state, memory=memory, seen=seen)

    def select(self, state, rows):
        return Cache(state.photos[rows], state.memory[:, :, rows], state.seen[rows], state.position)

    def join(self, states):
        pad = torch.nn.functional.pad
        gaps = [max(s.seen.shape[1] for s in states) - state.seen.shape[1] for state in states]
        pairs = list(zip(states, gaps, strict=True))
        return Cache(
            torch.cat([state.photos for state in states]),
            torch.cat([pad(state.memory, (0, 0, gap, 0)) for state, gap in pairs], dim=2),
            torch.cat([pad(state.seen, (gap, 0)) for state, gap in pairs]),
            states[0].position,
        )


def context_of(words, width=6):
    return DecoderContext(tokenizer=Vocabulary(words), streams={"visual": StreamShape(1, width)})


def random_manager_worker(words, *, seed=0, **options):
    torch.manual_seed(seed)
    settings = {"hidden": 12, "embedding": 7, "init_range": 1.0} | options
    return ManagerWorker(ManagerWorkerOptions(**settings), context_of(words)).eval()


def random_transformer(words, *, seed=0):
    torch.manual_seed(seed)
    return TinyTransformer(VocabularyOptions(), context_of(words)).eval()


def random_batch(sentence_counts, width=6, device="cpu"):
    stories = [
        Story(
            id=str(row),
            sentences=("",) * count,
            photos=tuple(Photo(f"{row}/{place}") for place in range(count)),
        )
        for row, count in enumerate(sentence_counts)
    ]
    values = np.random.default_rng(0).normal(size=(len(distinct_photos(stories)), 1, width))
    return Batch.of(stories, {"visual": Features(values)}, torch.device(device))
