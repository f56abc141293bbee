"""Fine-tuning the classifier on the one training loop, once for each model, data and settings."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from pathlib import Path
from typing import Annotated, ClassVar

import torch
from filelock import FileLock, Timeout
from pydantic import Field
from torch import Tensor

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
)
from storyctl.errors import counted
from storyctl.files.atomic import cannot_write, lock_folder
from storyctl.files.manifest import Manifest
from storyctl.options import LISTED
from storyctl_plugins.rewards.next_sentence.classifier import PairClassifier, weights_digest
from storyctl_plugins.rewards.next_sentence.pairs import Negative, Pair, balanced_pairs

RECORD = "coherence.json"
_VALIDATION_PAIRS = 1000
_FEWEST_VALIDATIONS = 3
_RATE_WITH_A_HEAD, _RATE_WITHOUT = 2e-5, 1e-4


class FitOptions(Options):
    """The options for fine-tuning the next-sentence classifier.

    `rate` is 2e-5 for a model that has a next-sentence head, and else 1e-4.
    """

    negatives: Annotated[tuple[Negative, ...], LISTED] = Field(("album",), min_length=1)
    rate: float | None = Field(None, gt=0)
    epochs: int = Field(3, ge=1)
    steps: int | None = Field(None, ge=1)
    batch_size: int = Field(32, ge=1)
    max_pieces: int = Field(128, ge=8)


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
