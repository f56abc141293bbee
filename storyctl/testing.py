"""Contract checks for plugin authors. Each raises `AssertionError` and says what was broken."""

import json
from collections import Counter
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
from torch import Tensor, nn

from storyctl.data.dataset import Reader
from storyctl.generation.generator import Generator, Request
from storyctl.generation.loading import search_for
from storyctl.generation.requests import require_answers
from storyctl.models.batch import Batch, Sentences, Stream, distinct_photos
from storyctl.models.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from storyctl.models.decoder import PLAIN, Decoder, DecoderContext, Policy
from storyctl.models.fusion import Fusion, FusionContext
from storyctl.models.loading import FusionChoice
from storyctl.models.vocabulary import VocabularyOptions
from storyctl.options import parse_options
from storyctl.records import Floats, Photo, Story
from storyctl.rewards import Example, Examples, Reward, RewardContext, WeightedReward
from storyctl.scoring.metric import Metric
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.search.settings import SearchOptions
from storyctl.storage.encoder import DESCRIPTIONS, Encoder, Features, StreamShape
from storyctl.training.objective import Objective, ObjectiveContext
from storyctl.training.settings import STAGE_OPTIONS

__all__ = [
    "check_decoder",
    "check_encoder",
    "check_fusion",
    "check_generator",
    "check_metric",
    "check_objective",
    "check_reader",
    "check_reward",
]

CPU = torch.device("cpu")
SHAPE = StreamShape(regions=3, width=8)
FUSED = ("visual", "language")
TEXTS = (
    ("we walked to the lake .", "the water was cold", "we went home and we slept ."),
    ("the dog ran .", "it ran to the cold lake and it swam there ."),
    ("home", "we slept", "the dog walked home ."),
)


def check_reader(kind: type[Reader], dataset: Path) -> None:
    """Test `kind` on a dataset in its format."""
    with TemporaryDirectory() as empty:
        if not kind.detect(dataset) or kind.detect(Path(empty)):
            raise AssertionError("detect must recognise the dataset, and not an empty folder")
    stories = list(kind().read(dataset))
    if not stories or not all(isinstance(story, Story) for story in stories):
        raise AssertionError("read must give Story records")
    if len({story.id for story in stories}) < len(stories):
        raise AssertionError("two stories share an id")
    if any(len(s.photos) > 1 and len(s.sentences) not in (0, len(s.photos)) for s in stories):
        raise AssertionError("a story must have one sentence for each photo")
    if list(kind().read(dataset)) != stories:
        raise AssertionError("reading again gives other stories")


def check_encoder(kind: type[Encoder], photos: Sequence[Path], **options: Any) -> None:
    """Build `kind` with `options`, and test it on two or more photo files."""
    encoder = kind(parse_options(kind.Options, options, section="encoder"))
    loaded = [
        encoder.load(Photo(path.name, path, f"A photo named {path.stem}.")) for path in photos
    ]
    together, alone = encoder.encode(loaded), encoder.encode(loaded[-1:])
    rebuilt = kind(encoder.pinned_options())
    if rebuilt.recipe() != encoder.recipe():
        raise AssertionError("pinned_options gives another recipe")
    again = rebuilt.encode(loaded)
    for name, shape in encoder.streams.items():
        values = _real_values(together[name])
        if values.shape != (len(photos), shape.regions, shape.width):
            raise AssertionError(f"the stream {name} has the shape {tuple(values.shape)}")
        require_close(_real_values(alone[name]), values[-1:], f"batch mates change {name}")
        require_close(_real_values(again[name]), values, f"one recipe gives two kinds of {name}")


def _real_values(features: Features) -> Tensor:
    real = True if features.mask is None else features.mask[..., None]
    return torch.from_numpy(np.where(real, features.values, 0)).float()


def check_decoder(
    kind: type[Decoder[Any]], *, fusion: Mapping[str, Any] | None = None, **options: Any
) -> None:
    """Build `kind` with `options` on random features, and test the whole decoder contract.

    `fusion` holds the `name` and the options of an installed fusion, for a decoder that takes one.
    """
    settings = kind.pinned_options(parse_options(kind.Options, options, section="decoder"))
    tokenizer = kind.fit_tokenizer(settings, [sentence for text in TEXTS for sentence in text])
    fusion = {**kind.defaults.get("fusion", {}), **(fusion or {})}
    names = (*kind.streams, *(FUSED if fusion else ()))
    shapes = {name: SHAPE for name in names if name != DESCRIPTIONS}
    build = partial(FusionChoice(fusion).build, shapes) if fusion else None
    context = DecoderContext(tokenizer=tokenizer, streams=shapes, fusion=build)
    with TemporaryDirectory() as folder:
        batch = with_files(random_batch(shapes), Path(folder))
        _check_built(kind(settings, context).eval(), context, batch)


def _check_built(decoder: Decoder[Any], context: DecoderContext, batch: Batch) -> None:
    kind, settings, tokenizer = type(decoder), decoder.options, decoder.tokenizer
    sentences = [[[*tokenizer.encode(s), tokenizer.end] for s in text] for text in TEXTS]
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
        require_close(torch.cat(alone), expected, "batch mates change log_probs")
        require_close(
            _stepwise(decoder, batch, sentences, copies=1),
            expected,
            "stepwise and teacher-forced probabilities differ",
        )
        require_close(
            _stepwise(decoder, batch, sentences, copies=2),
            expected,
            "select does not commute with step",
        )
        unused = set(range(tokenizer.size)) - {t for s in chain(*sentences) for t in s}
        policy = Policy(temperature=0.7, banned=tuple(unused), end=tokenizer.end, min_length=1)
        require_close(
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
        if any(reloaded.tokenizer.encode(s) != tokenizer.encode(s) for t in TEXTS for s in t):
            raise AssertionError("reloading changes the tokenizer")
        require_close(reloaded.log_probs(batch, sentences), expected, "reloading changes log_probs")


def check_fusion(kind: type[Fusion[Any]], **options: Any) -> None:
    """Build `kind` with `options`, and test it on photos with many, few and no regions."""
    settings = parse_options(kind.Options, options, section="fusion")
    names = getattr(settings, "streams", None) or FUSED
    context = FusionContext(streams=dict.fromkeys(names, SHAPE.width), query_width=5)
    fusion, streams = (
        kind(settings, context).eval(),
        random_batch(dict.fromkeys(names, SHAPE)).streams,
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
    require_close(fused(with_more_padding, photos, query), expected, "padded regions matter")
    alone = fused(lambda s: Stream(s.values[1:2], s.mask[1:2]), torch.tensor([0]), query[1:2])
    require_close(alone, expected[1:2], "batch mates change the context")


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


def check_generator(
    kind: type[Generator], *, search: Mapping[str, Any] | None = None, **options: Any
) -> None:
    """Build `kind` with `options`, and test it on two stories and a paragraph.

    `search` holds settings that it honours, such as a `max_length` that keeps the test short.
    """
    generator = kind(parse_options(kind.Options, options, section="generator"))
    if unknown := set(generator.honours) - SearchOptions.model_fields.keys():
        raise AssertionError(f"honours names {min(unknown)}, which is no search setting")
    try:
        json.dumps(dict(generator.record()))
    except TypeError as error:
        raise AssertionError("record must give JSON values") from error
    settings = search_for(generator, search or {})
    with TemporaryDirectory() as folder:
        a, b, c = photos = [drawn(Photo(name), Path(folder)) for name in "abc"]
        requests = [
            Request(id="long", photos=(a, b, c), sentences=3),
            Request(id="short", photos=(b, a), sentences=2),
            Request(id="paragraph", photos=(c,), sentences=2),
        ]
        with generator.reading(photos) as bad:
            if bad:
                raise AssertionError(f"reading refuses a sound photo: {next(iter(bad.values()))}")
            generator.load()
            together = generator.generate(requests, settings)
            alone = generator.generate(requests[1:2], settings)
    try:
        require_answers(requests, together)
    except ValueError as error:
        raise AssertionError(str(error)) from None
    if not all(isinstance(text, str) for answer in together for text in answer.sentences):
        raise AssertionError("every sentence must be a string")
    if alone[0].sentences != together[1].sentences:
        raise AssertionError("batch mates, or an earlier call, change a text")


def check_objective(kind: type[Objective], **options: Any) -> None:
    """Build `kind` with `options` on a tiny decoder, and test the objective contract."""
    if not issubclass(kind.Options, base := STAGE_OPTIONS[kind.stage]):
        raise AssertionError(f"its Options must be built on {base.__name__}")
    settings = parse_options(kind.Options, {**kind.defaults, **options}, section=kind.stage)
    tokenizer = _Bigrams.fit_tokenizer(VocabularyOptions(), [s for text in TEXTS for s in text])
    decoder = _Bigrams(None, DecoderContext(tokenizer=tokenizer, streams={"visual": SHAPE}))
    stories, batch = toy_stories(), random_batch({"visual": SHAPE})
    length = WeightedReward(name="length", weight=1, reward=_Length())
    rewards = [length] if kind.stage == "rl" else []
    kind.check(settings, decoder)
    objective = kind(settings, ObjectiveContext(decoder=decoder, stories=stories, rewards=rewards))
    objective.train().begin_step(0, 0.0)

    def gradient(*parts: list[int]) -> Tensor:
        pieces = [(batch.take(rows), [stories[row] for row in rows]) for rows in parts]
        with torch.no_grad():
            prepared = [objective.prepare(*piece) for piece in pieces]
        counts = sum((Counter(part.counts) for part in prepared), Counter())
        pairs = zip(pieces, prepared, strict=True)
        loss = torch.stack([objective(*p, own._replace(counts=counts)).loss for p, own in pairs])
        if loss.shape != (len(parts),) or not loss.isfinite().all() or not loss.requires_grad:
            raise AssertionError("the loss must be one finite number, with a gradient")
        return torch.autograd.grad(loss.sum(), decoder.table.weight, materialize_grads=True)[0]

    if not (whole := gradient([0, 1, 2])).any():
        raise AssertionError("the loss gives the decoder no gradient")
    require_close(
        gradient([0, 2], [1]),
        whole,
        "a batch in parts gives another gradient: divide by the prepared counts",
    )
    with torch.no_grad():
        if "loss" not in objective.eval()(batch, stories).stats:
            raise AssertionError("validation must report a stat named loss")


class _Length(Reward):
    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[int]:
        return [len(sentence.split()) for story in stories for sentence in story]


class _Bigrams(Decoder[None]):
    """The smallest decoder: each token's logits depend on the one before alone."""

    def __init__(self, options: Any, context: DecoderContext) -> None:
        super().__init__(options, context)
        size, random = context.tokenizer.size, torch.Generator().manual_seed(0)
        self.table = nn.Embedding(size, size, _weight=torch.randn(size, size, generator=random))

    def log_probs(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> Tensor:
        rows = [
            (before, token, step)
            for story in sentences
            for sentence in story
            for step, (before, token) in enumerate(
                zip([self.tokenizer.start, *sentence], sentence, strict=False)
            )
        ]
        inputs, targets, steps = torch.tensor(rows).unbind(dim=1)
        return policy.log_probs(self.table(inputs), targets, steps)

    def start(self, batch: Batch) -> None:
        return None

    def next_sentence(self, state: None) -> None:
        return None

    def step(self, state: None, tokens: Tensor) -> tuple[Tensor, None]:
        return self.table(tokens), None

    def select(self, state: None, rows: Tensor) -> None:
        return None

    def join(self, states: Sequence[None]) -> None:
        return None


def check_reward(kind: type[Reward], **options: Any) -> None:
    """Build `kind` with `options`, and test it on a few stories, one with an empty sentence."""
    reward = kind(parse_options(kind.Options, options, section="reward"))
    with TemporaryDirectory() as name:
        draw = partial(drawn, folder=Path(name))
        _check_values(
            reward, [replace(s, photos=tuple(map(draw, s.photos))) for s in toy_stories()]
        )


def _check_values(reward: Reward, stories: list[Story]) -> None:
    reward.prepare(RewardContext(stories=stories))
    examples = list(map(Examples(stories).of, stories))
    written = [("", *story.sentences[:0:-1]) for story in stories]
    together = torch.tensor(np.asarray(reward.values(examples, written), dtype=float))
    if together.shape != (sum(map(len, written)),) or not together.isfinite().all():
        raise AssertionError("values must give one finite number a sentence")
    alone = [reward.values([e], [story]) for e, story in zip(examples, written, strict=True)]
    require_close(torch.tensor(np.concatenate(alone)).double(), together, "batch mates matter")


def check_metric(kind: type[Metric], **options: Any) -> None:
    """Build `kind` with `options`, and test it on a few stories, of which one is empty."""
    metric, stories = kind(parse_options(kind.Options, options, section="metric")), toy_stories()
    references = ReferenceSet(stories, PROTOCOLS["vist-sequence"], verbatim=False)
    written = {story.id: replace(story, sentences=story.sentences[::-1]) for story in stories}
    written[stories[0].id] = replace(stories[0], sentences=("",))
    corpus = references.corpus(written, whole=True)[0]
    rows = np.asarray(metric.statistics(corpus), dtype=float)
    if rows.shape[:1] != (len(stories),) or rows.ndim > 2 or not np.isfinite(rows).all():
        raise AssertionError("statistics must give one row of finite numbers for each item")

    def scores(totals: Floats, count: Any) -> Floats:
        found = metric.aggregate(totals, np.asarray(count, dtype=float))
        return np.stack(list(found.values()) if isinstance(found, Mapping) else [found], axis=-1)

    totals = rows.reshape(len(stories), -1).sum(axis=0)
    once, twice = scores(totals, len(stories)), scores(np.stack([totals] * 2), [len(stories)] * 2)
    if twice.shape != (2, len(once)) or not np.allclose(twice, once, equal_nan=True):
        raise AssertionError("aggregate must keep the leading axes: index with totals[..., k]")


def toy_stories() -> list[Story]:
    return [
        Story(id=str(row), sentences=text, photos=tuple(Photo(name) for name in names))
        for row, (text, names) in enumerate(zip(TEXTS, ("abc", "da", "efg"), strict=True))
    ]


def random_batch(shapes: Mapping[str, StreamShape]) -> Batch:
    """Stories of unequal length that share a photo. One photo has few regions, and one none."""
    stories = toy_stories()
    count, random = len(distinct_photos(stories)), np.random.default_rng(0)
    features = {}
    for name, shape in shapes.items():
        mask = np.ones((count, shape.regions), bool)
        mask[1, 1:] = mask[4] = False
        values = random.normal(size=(count, shape.regions, shape.width)) * mask[..., None]
        features[name] = Features(values, mask)
    return Batch.of(stories, features, CPU)


def with_files(batch: Batch, folder: Path) -> Batch:
    return replace(batch, photos=tuple(drawn(photo, folder) for photo in batch.photos))


def drawn(photo: Photo, folder: Path) -> Photo:
    pixels = np.random.default_rng(list(photo.id.encode())).integers(256, size=(32, 48, 3))
    Image.fromarray(pixels.astype(np.uint8)).save(path := folder / f"{photo.id}.png")
    return Photo(photo.id, path, f"A picture of the letter {photo.id}.")


def require_close(found: Tensor, expected: Tensor, fault: str) -> None:
    if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-3, atol=1e-4):
        raise AssertionError(fault)
