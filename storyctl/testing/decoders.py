"""The contract checks of decoders and fusions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from storyctl.models.batch import Batch, Sentences, Stream
from storyctl.models.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from storyctl.models.decoder import PLAIN, Decoder, DecoderContext, Policy
from storyctl.models.fusion import Fusion, FusionContext
from storyctl.models.loading import FusionChoice
from storyctl.options import parse_options
from storyctl.storage.encoder import DESCRIPTIONS
from storyctl.testing.toys import FUSED, SHAPE, TEXTS, random_batch, require_close, with_files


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
