"""Contract checks for plugin authors. Each raises `AssertionError` and says what was broken."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from storyctl.contracts.encoder import Encoder, Features, StreamShape
from storyctl.contracts.reward import Reward, RewardContext
from storyctl.generation.decoder_loading import FusionChoice
from storyctl.nn.batch import Batch, Stream, distinct_photos
from storyctl.nn.decoder import Decoder, DecoderContext, Sentences
from storyctl.nn.fusion import Fusion, FusionContext
from storyctl.nn.policy import PLAIN, Policy
from storyctl.options import parse_options
from storyctl.records import Photo, Story
from storyctl.rewards.examples import Examples
from storyctl.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint

__all__ = ["check_decoder", "check_encoder", "check_fusion", "check_reward"]

_CPU = torch.device("cpu")
_SHAPE = StreamShape(regions=3, width=8)
_FUSED = ("visual", "language")
_TEXTS = (
    ("we walked to the lake .", "the water was cold", "we went home and we slept ."),
    ("the dog ran .", "it ran to the cold lake and it swam there ."),
    ("home", "we slept", "the dog walked home ."),
)


def check_decoder(
    kind: type[Decoder[Any]], *, fusion: Mapping[str, Any] | None = None, **options: Any
) -> None:
    """Build `kind` with `options` on random features, and test the whole decoder contract.

    `fusion` holds the `name` and the options of an installed fusion, for a decoder that takes one.
    """
    settings = kind.pinned_options(parse_options(kind.Options, options, section="decoder"))
    tokenizer = kind.fit_tokenizer(settings, [sentence for text in _TEXTS for sentence in text])
    fusion = {**kind.defaults.get("fusion", {}), **(fusion or {})}
    shapes = dict.fromkeys((*kind.streams, *(_FUSED if fusion else ())), _SHAPE)
    build = partial(FusionChoice(fusion).build, shapes) if fusion else None
    context = DecoderContext(tokenizer=tokenizer, streams=shapes, fusion=build)
    with TemporaryDirectory() as folder:
        batch = _with_files(_random_batch(shapes), Path(folder))
        _check_built(kind(settings, context).eval(), context, batch)


def _check_built(decoder: Decoder[Any], context: DecoderContext, batch: Batch) -> None:
    kind, settings, tokenizer = type(decoder), decoder.options, decoder.tokenizer
    sentences = [[[*tokenizer.encode(s), tokenizer.end] for s in text] for text in _TEXTS]
    sizes = [sum(map(len, story)) for story in sentences]

    decoder.fit_features([batch])
    expected = decoder.log_probs(batch, sentences)
    if expected.shape != (sum(sizes),) or not expected.isfinite().all():
        raise AssertionError("log_probs must give one finite value a token")
    expected.sum().backward()
    if not any(w.grad is not None and w.grad.any() for w in decoder.parameters()):
        raise AssertionError("log_probs gives no weight a gradient")

    with torch.no_grad():
        alone = [decoder.log_probs(batch.take([row]), [s]) for row, s in enumerate(sentences)]
        _require_close(torch.cat(alone), expected, "batch mates change log_probs")
        _require_close(
            _stepwise(decoder, batch, sentences, copies=1),
            expected,
            "stepwise and teacher-forced probabilities differ",
        )
        _require_close(
            _stepwise(decoder, batch, sentences, copies=2),
            expected,
            "select does not commute with step",
        )
        unused = set(range(tokenizer.size)) - {t for s in chain(*sentences) for t in s}
        policy = Policy(temperature=0.7, banned=tuple(unused), end=tokenizer.end, min_length=1)
        _require_close(
            decoder(batch, sentences, policy).log_probs,
            _stepwise(decoder, batch, sentences, copies=1, policy=policy),
            "log_probs does not follow its policy",
        )
        with TemporaryDirectory() as name:
            folder = Path(name)
            tokenizer.save(folder)
            save_checkpoint(folder / "weights", Checkpoint(step=0), decoder)
            context = replace(context, tokenizer=kind.load_tokenizer(settings, folder))
            reloaded = kind(settings, context).eval()
            load_checkpoint(folder / "weights", reloaded)
        if any(reloaded.tokenizer.encode(s) != tokenizer.encode(s) for t in _TEXTS for s in t):
            raise AssertionError("reloading changes the tokenizer")
        _require_close(
            reloaded.log_probs(batch, sentences), expected, "reloading changes log_probs"
        )


def check_fusion(kind: type[Fusion[Any]], **options: Any) -> None:
    """Build `kind` with `options`, and test it on photos with many, few and no regions."""
    settings = parse_options(kind.Options, options, section="fusion")
    names = getattr(settings, "streams", None) or _FUSED
    context = FusionContext(streams=dict.fromkeys(names, _SHAPE.width), query_width=5)
    fusion, streams = (
        kind(settings, context).eval(),
        _random_batch(dict.fromkeys(names, _SHAPE)).streams,
    )
    photos = torch.tensor([4, 1, 0, 1])
    query = torch.randn(len(photos), context.query_width)

    def fused(change: Callable[[Stream], Stream], rows: Tensor, queries: Tensor) -> Tensor:
        memory = fusion.prepare({name: change(stream) for name, stream in streams.items()})
        return fusion(memory, rows, queries).context

    def with_more_padding(stream: Stream) -> Stream:
        mask = torch.nn.functional.pad(stream.mask, (0, 2))
        values = torch.nn.functional.pad(stream.values, (0, 0, 0, 2))
        return Stream(values.masked_fill(~mask[..., None], 9), mask)

    expected = fused(lambda stream: stream, photos, query)
    if expected.shape != (len(photos), fusion.width) or not expected.isfinite().all():
        raise AssertionError("the context must be finite, and `width` wide")
    if expected.requires_grad:
        expected.sum().backward()
    if not all(w.grad is None or w.grad.isfinite().all() for w in fusion.parameters()):
        raise AssertionError("a photo without regions gives gradients that are not finite")
    _require_close(fused(with_more_padding, photos, query), expected, "padded regions matter")
    alone = fused(lambda s: Stream(s.values[1:2], s.mask[1:2]), torch.tensor([0]), query[1:2])
    _require_close(alone, expected[1:2], "batch mates change the context")


def check_encoder(kind: type[Encoder], photos: Sequence[Path], **options: Any) -> None:
    """Build `kind` with `options`, and test it on two or more photo files."""
    encoder = kind(parse_options(kind.Options, options, section="encoder"))
    loaded = [encoder.load(Photo(path.name, path)) for path in photos]
    together, alone = encoder.encode(loaded), encoder.encode(loaded[-1:])
    rebuilt = kind(encoder.pinned_options())
    if rebuilt.recipe() != encoder.recipe():
        raise AssertionError("pinned_options gives another recipe")
    again = rebuilt.encode(loaded)
    for name, shape in encoder.streams.items():
        values = _real_values(together[name])
        if values.shape != (len(photos), shape.regions, shape.width):
            raise AssertionError(f"the stream {name} has the shape {tuple(values.shape)}")
        _require_close(_real_values(alone[name]), values[-1:], f"batch mates change {name}")
        _require_close(_real_values(again[name]), values, f"one recipe gives two kinds of {name}")


def check_reward(kind: type[Reward], **options: Any) -> None:
    """Build `kind` with `options`, and test it on a few stories, one with an empty sentence."""
    reward = kind(parse_options(kind.Options, options, section="reward"))
    with TemporaryDirectory() as name:
        drawn = partial(_drawn, folder=Path(name))
        _check_values(reward, [replace(s, photos=tuple(map(drawn, s.photos))) for s in _stories()])


def _check_values(reward: Reward, stories: list[Story]) -> None:
    reward.prepare(RewardContext(stories=stories))
    examples = list(map(Examples(stories).of, stories))
    written = [("", *story.sentences[:0:-1]) for story in stories]
    together = torch.tensor(np.asarray(reward.values(examples, written), dtype=float))
    if together.shape != (sum(map(len, written)),) or not together.isfinite().all():
        raise AssertionError("values must give one finite number a sentence")
    alone = [reward.values([e], [story]) for e, story in zip(examples, written, strict=True)]
    _require_close(torch.tensor(np.concatenate(alone)).double(), together, "batch mates matter")


def _stories() -> list[Story]:
    return [
        Story(id=str(row), sentences=text, photos=tuple(Photo(name) for name in names))
        for row, (text, names) in enumerate(zip(_TEXTS, ("abc", "da", "efg"), strict=True))
    ]


def _random_batch(shapes: Mapping[str, StreamShape]) -> Batch:
    """Stories of unequal length that share a photo. One photo has few regions, and one none."""
    stories = _stories()
    count, random = len(distinct_photos(stories)), np.random.default_rng(0)
    features = {}
    for name, shape in shapes.items():
        mask = np.ones((count, shape.regions), bool)
        mask[1, 1:] = mask[4] = False
        values = random.normal(size=(count, shape.regions, shape.width)) * mask[..., None]
        features[name] = Features(values, mask)
    return Batch.of(stories, features, _CPU)


def _with_files(batch: Batch, folder: Path) -> Batch:
    return replace(batch, photos=tuple(_drawn(photo, folder) for photo in batch.photos))


def _drawn(photo: Photo, folder: Path) -> Photo:
    pixels = np.random.default_rng(list(photo.id.encode())).integers(256, size=(32, 48, 3))
    Image.fromarray(pixels.astype(np.uint8)).save(path := folder / f"{photo.id}.png")
    return Photo(photo.id, path)


def _stepwise(
    decoder: Decoder[Any],
    batch: Batch,
    sentences: Sentences,
    *,
    copies: int,
    policy: Policy = PLAIN,
) -> Tensor:
    """Drive the decoder as a search does. With copies, rows are also repeated and reordered."""
    owners = list(range(len(batch)))
    state = decoder.start(batch)
    found: dict[tuple[int, int, int], Tensor] = {}

    def select(rows: list[int]) -> tuple[Any, list[int]]:
        return decoder.select(state, torch.tensor(rows)), [owners[row] for row in rows]

    for position in range(max(map(len, sentences))):
        going_on = [row for row, owner in enumerate(owners) if len(sentences[owner]) > position]
        state, owners = select(going_on * copies)
        state = decoder.next_sentence(state)
        ended: list[tuple[Any, list[int]]] = []
        for step in range(max(len(sentences[owner][position]) for owner in owners)):
            tokens = [[decoder.tokenizer.start, *sentences[o][position]][step] for o in owners]
            logits, state = decoder.step(state, torch.tensor(tokens))
            targets = torch.tensor([sentences[owner][position][step] for owner in owners])
            log_probs = policy.log_probs(logits, targets, torch.full_like(targets, step))
            found |= {(owner, position, step): log_probs[row] for row, owner in enumerate(owners)}
            left = [len(sentences[owner][position]) - step - 1 for owner in owners]
            if rows := [row for row, count in enumerate(left) if not count]:
                ended.append(select(rows))
            if rows := [row for row, count in enumerate(left) if count]:
                state, owners = select(rows[::-1] if copies > 1 else rows)
        state = decoder.join([part for part, _ in ended])
        owners = [owner for _, part_owners in ended for owner in part_owners]
    return torch.stack([found[key] for key in sorted(found)])


def _real_values(features: Features) -> Tensor:
    real = True if features.mask is None else features.mask[..., None]
    return torch.from_numpy(np.where(real, features.values, 0)).float()


def _require_close(found: Tensor, expected: Tensor, fault: str) -> None:
    if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-3, atol=1e-4):
        raise AssertionError(fault)
