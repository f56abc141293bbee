"""The model behind coherence, which says whether one sentence follows another, and its fitting.

It is fine-tuned on the one training loop, once for each model, data and settings.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from pathlib import Path
from random import Random
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from filelock import FileLock, Timeout
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import (
    Options,
    RewardContext,
    StageOptions,
    Story,
    StoryctlError,
    atomic_path,
    cache_folder,
    fit_module,
    note,
    tally,
    words_of,
)
from storyctl.errors import counted, first_line
from storyctl.files.atomic import cannot_write, lock_folder
from storyctl.files.hub import WEIGHTS_FILE, quiet_transformers
from storyctl.files.manifest import Manifest
from storyctl.models.fast.linear import speed_up_linears
from storyctl.options import LISTED
from storyctl.records import album_of

Negative = Literal["album", "swapped", "scrambled", "truncated"]

FOLLOWS, DOES_NOT = 0, 1
# In a file that names no albums, neighbouring stories often share one.
_NEIGHBOURS = 50
_TRIES = 20

_MOST_TOKENS_AT_ONCE = 2048
# Each further run costs a pass over all gradients, which is worth more padding.
_MOST_PADDING, _MOST_PADDING_IN_FITTING = 96, 512

RECORD = "coherence.json"
_VALIDATION_PAIRS = 1000
_FEWEST_VALIDATIONS = 3
_RATE_WITH_A_HEAD, _RATE_WITHOUT = 2e-5, 1e-4


class Pair(NamedTuple):
    """Two sentences, and a label that says whether the second follows the first."""

    first: str
    second: str
    label: int = FOLLOWS


def balanced_pairs(
    stories: Sequence[Story], negatives: Sequence[Negative], *, seed: int = 0
) -> list[Pair]:
    """Make pairs to fit on, in which positives and negatives alternate.

    Each negative is of a kind drawn from `negatives`.

    Kinds that spoil a sentence itself also cover first sentences, which follow the empty string.
    """
    random = Random(seed)
    spoilers = [kind for kind in negatives if kind in ("scrambled", "truncated")]
    pairs = []
    for index, story in enumerate(stories):
        sentences = [text for text in map(as_pair_text, story.sentences) if text]
        for first, second in zip(["", *sentences], sentences, strict=False):
            if not (kinds := negatives if first else spoilers):
                continue
            wrong = _negative(random.choice(kinds), first, second, stories, index, random)
            if wrong[1] and wrong != (first, second):
                pairs += [Pair(first, second), Pair(*wrong, DOES_NOT)]
    return pairs


def as_pair_text(sentence: str) -> str:
    return " ".join(words_of(sentence))


def _negative(
    kind: Negative, first: str, second: str, stories: Sequence[Story], index: int, random: Random
) -> tuple[str, str]:
    if kind == "album":
        return first, _from_another_album(stories, index, random)
    if kind == "swapped":
        return second, first
    words = second.split()
    # The last mark stays, or its absence would give the negative away.
    stop = [words.pop()] if len(words) > 1 and words[-1] in ".!?" else []
    if kind == "scrambled":
        return first, " ".join(random.sample(words, len(words)) + stop)
    return first, " ".join(words[: random.randrange(len(words))] + stop)


def _from_another_album(stories: Sequence[Story], index: int, random: Random) -> str:
    story = stories[index]
    gap = 0 if story.album else min(_NEIGHBOURS, len(stories) // 4)
    for _ in range(_TRIES):
        other = stories[place := random.randrange(len(stories))]
        is_apart = album_of(other) != album_of(story) and abs(place - index) > gap
        if is_apart and other.sentences and set(other.photo_ids).isdisjoint(story.photo_ids):
            return as_pair_text(random.choice(other.sentences))
    return ""


def weights_digest(folder: Path) -> str:
    with (folder / WEIGHTS_FILE).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


class PairClassifier(nn.Module):
    """A BERT-like model that says whether the second of two sentences follows the first.

    `has_head` is false where the checkpoint had none, so that its head is still random.
    """

    def __init__(self, folder: Path, *, max_pieces: int) -> None:
        super().__init__()
        try:
            with quiet_transformers():
                self._tokenizer, self.model, self.has_head = _load(folder)
        except Exception as error:
            raise StoryctlError(
                f"Cannot use {folder} for coherence: {first_line(error)}",
                hint="Name a BERT-like text encoder, such as google-bert/bert-base-uncased.",
            ) from error
        speed_up_linears(self.model)
        if self.model.config.model_type == "bert":
            # The head reads only the first token, so the last layer need not finish the others.
            last = self.model.bert.encoder.layer[-1].attention.output
            last.register_forward_pre_hook(lambda _, states: tuple(s[:, :1] for s in states))
        positions = getattr(self.model.config, "max_position_embeddings", max_pieces + 2)
        self._max_pieces = min(max_pieces, positions - 2)

    def forward(self, pairs: Sequence[Pair]) -> Tensor:
        """Logits [N, 2], for `follows` first. Pairs of like length run together."""
        encoded = self._tokenizer(
            [pair.first for pair in pairs],
            [pair.second for pair in pairs],
            truncation=True,
            max_length=self._max_pieces,
        )
        lengths = list(map(len, encoded["input_ids"]))
        order = sorted(range(len(pairs)), key=lambda row: -lengths[row])
        logits = []
        padding = _MOST_PADDING_IN_FITTING if self.training else _MOST_PADDING
        for rows in _runs_of_like_length(order, lengths, padding):
            inputs = {
                name: self._padded([values[row] for row in rows], name)
                for name, values in encoded.items()
            }
            logits.append(self.model(**inputs).logits.float())
        return torch.cat(logits)[torch.tensor(order).argsort()]

    def tally_cut(self, pairs: Sequence[Pair]) -> None:
        """Report how many of these pairs `forward` cannot read whole."""
        most = self._max_pieces
        texts = [pair.first for pair in pairs], [pair.second for pair in pairs]
        pieces = self._tokenizer(*texts, truncation=True, max_length=most + 1)["input_ids"]
        happened = f"of sentences ran past the {most} tokens that coherence reads, and got cut"
        tally("cut", sum(len(ids) > most for ids in pieces), "pair", happened)

    def save(self, folder: Path) -> None:
        with quiet_transformers():
            self.model.save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)
        # safetensors makes a private file, which would keep colleagues out.
        (folder / WEIGHTS_FILE).chmod((folder / "config.json").stat().st_mode)

    def _padded(self, rows: list[list[int]], name: str) -> Tensor:
        filler = (self._tokenizer.pad_token_id or 0) if name == "input_ids" else 0
        filled = [row + [filler] * (len(rows[0]) - len(row)) for row in rows]
        return torch.tensor(filled, device=self.model.device)


def _load(folder: Path) -> tuple[Any, Any, bool]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    is_classifier = any("SequenceClassification" in name for name in config.architectures or ())
    cls: Any = transformers.AutoModelForSequenceClassification
    if (
        type(config) in transformers.MODEL_FOR_NEXT_SENTENCE_PREDICTION_MAPPING
        and not is_classifier
    ):
        cls = transformers.AutoModelForNextSentencePrediction
    config.num_labels = 2
    # A new head starts the same every time, whatever the run's seed, since runs share its cache.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model, report = cls.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            # Otherwise a GPU gets kernels from the hub, which may be out of reach.
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return tokenizer, model, not (report["missing_keys"] or report["mismatched_keys"])


def _runs_of_like_length(
    order: list[int], lengths: list[int], most_padding: int
) -> Iterator[list[int]]:
    rows: list[int] = []
    padding = 0
    for row in order:
        width = lengths[rows[0] if rows else row]
        padding += width - lengths[row]
        if rows and (padding > most_padding or width * (len(rows) + 1) > _MOST_TOKENS_AT_ONCE):
            yield rows
            rows, padding = [], 0
        rows.append(row)
    yield rows


class FitOptions(Options):
    """The options for fine-tuning the next-sentence classifier."""

    negatives: Annotated[tuple[Negative, ...], LISTED] = Field(("album",), min_length=1)
    """The kinds of false pair that fitting teaches the model to refuse."""
    rate: float | None = Field(None, gt=0)
    """AdamW's peak rate: by default 2e-5, or 1e-4 for a model with no next-sentence head."""
    epochs: int = Field(3, ge=1)
    """The most epochs of fitting. Validation accuracy picks the weights."""
    steps: int | None = Field(None, ge=1)
    """The most steps of fitting."""
    batch_size: int = Field(32, ge=1)
    """The number of pairs in a batch of fitting."""
    max_pieces: int = Field(128, ge=8)
    """The most tokens in a pair of sentences."""


class Fitted(Manifest):
    """The record that is saved beside a fine-tuned classifier.

    `key` stands for the base model's weights, the pairs and the settings.
    """

    FORMAT: ClassVar[str] = "storyctl-coherence"
    VERSION: ClassVar[int] = 1

    base: str
    key: str
    pairs: int
    steps: int
    accuracy: float | None


def _loss(classifier: PairClassifier, pairs: Sequence[Pair]) -> tuple[Tensor, dict[str, float]]:
    logits = classifier(pairs)
    labels = torch.tensor([pair.label for pair in pairs], device=logits.device)
    accuracy = int((logits.argmax(1) == labels).sum()) / len(pairs)
    return torch.nn.functional.cross_entropy(logits, labels), {"accuracy": accuracy}


def fit(name: str, base: Path, options: FitOptions, context: RewardContext, folder: Path) -> None:
    """Leave the fitted model in `folder`, from there or from the cache if it was fitted before."""
    training, validation = _pairs(context, options.negatives)
    settings = options.model_dump(mode="json", include=set(FitOptions.model_fields))
    content = json.dumps([weights_digest(base), settings, training, validation])
    key = hashlib.sha256(content.encode()).hexdigest()[:16]
    if folder.is_dir() and any(folder.iterdir()):
        if not (folder / RECORD).is_file() or Fitted.read(folder / RECORD).key != key:
            raise StoryctlError(
                f"{folder} holds something other than this coherence model.",
                hint="Name a new folder.",
            )
        return
    whole = options.epochs * ceil(len(training) / options.batch_size)
    steps = min(limit for limit in (whole, options.steps, context.steps) if limit is not None)
    work = cache_folder() / "coherence" / f"{key}-{steps}"
    with _alone_in(work):
        if (work / "model").is_dir():
            note(f"Coherence: {name} was fitted on these stories before.")
        else:
            note(f"Coherence: fitting {name} on {counted(len(training), 'pair')} of sentences.")
            classifier = PairClassifier(base, max_pieces=options.max_pieces)
            accuracy = fit_module(
                classifier,
                partial(_loss, classifier),
                training=training,
                validation=validation,
                options=_schedule(classifier, len(training), options, steps),
                folder=work,
                section="reward.coherence",
            )
            with atomic_path(work / "model") as temporary:
                classifier.save(temporary)
                Fitted(
                    base=name, key=key, pairs=len(training), steps=steps, accuracy=accuracy
                ).write(temporary / RECORD)
        shutil.rmtree(work / "checkpoints", ignore_errors=True)
        with atomic_path(folder) as temporary:
            shutil.copytree(work / "model", temporary)


def _pairs(context: RewardContext, kinds: Sequence[Negative]) -> tuple[list[Pair], list[Pair]]:
    stories: Sequence[Story] = context.stories
    held_out = context.validation
    if not balanced_pairs(held_out, kinds):
        cut = len(stories) - max(2, len(stories) // 10)
        stories, held_out = stories[:cut], stories[cut:]
        note(f"Coherence: validating on the last {counted(len(held_out), 'training story')}.")
    training, validation = balanced_pairs(stories, kinds), balanced_pairs(held_out, kinds)
    if not training or not validation:
        raise StoryctlError(
            "The stories give no pairs of sentences to fit coherence on.",
            hint="It needs stories of two or more sentences, from several albums. "
            "--set reward.coherence.fit=never uses the model as it is.",
        )
    stride = 2 * ceil(len(validation) / _VALIDATION_PAIRS)
    return training, validation[::stride] + validation[1::stride]


def _schedule(
    classifier: PairClassifier, pairs: int, options: FitOptions, steps: int
) -> StageOptions:
    epoch = ceil(pairs / options.batch_size)
    return StageOptions(
        batch_size=options.batch_size,
        rate=options.rate or (_RATE_WITH_A_HEAD if classifier.has_head else _RATE_WITHOUT),
        decay=1,
        warm_up=0.1,
        anneal=True,
        amsgrad=False,
        weight_decay=0.01,
        clip=1,
        epochs=options.epochs,
        steps=steps,
        validate_every=max(1, min(epoch, ceil(steps / _FEWEST_VALIDATIONS))),
        select="accuracy",
    )


@contextmanager
def _alone_in(work: Path) -> Iterator[None]:
    """Lock the folder for the block, so that a second job that needs the same model waits."""
    queue = FileLock(work.with_suffix(".lock"))
    try:
        work.mkdir(parents=True, exist_ok=True)
        queue.acquire(timeout=0)
    except Timeout:
        note("Coherence: waiting for another process that is fitting the same model.")
        queue.acquire()
    except OSError as error:
        raise cannot_write(work, error) from error
    try:
        with lock_folder(work):
            yield
    finally:
        queue.release()
