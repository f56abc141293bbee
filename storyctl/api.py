"""What plugin authors and Python users import. Every other module but `testing` is internal.

Names load on first use, so importing this module is quick and does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from storyctl.contracts.corpus import Corpus
    from storyctl.contracts.encoder import BOXES, DESCRIPTIONS, Encoder, Features, StreamShape
    from storyctl.contracts.metric import Metric, UndefinedScoreError
    from storyctl.contracts.reader import Reader
    from storyctl.contracts.reward import (
        CombinedReward,
        Example,
        Reward,
        RewardContext,
        RewardOptions,
    )
    from storyctl.contracts.tokenizer import Tokenizer
    from storyctl.errors import BadPhotoError, StoryctlError
    from storyctl.files.photos import open_photo
    from storyctl.hookspecs import PluginSpec, hookimpl
    from storyctl.nn.batch import Batch, Stream
    from storyctl.nn.decoder import Decoder, DecoderContext, Sentences, TeacherForced
    from storyctl.nn.fusion import Fused, Fusion, FusionContext, FusionOptions
    from storyctl.nn.learned_reward import LearnedReward
    from storyctl.nn.policy import PLAIN, Policy
    from storyctl.nn.vocabulary import Vocabulary, VocabularyOptions
    from storyctl.options import Options, added_option
    from storyctl.records import Photo, Story
    from storyctl.reporting import note, progress, warn
    from storyctl.workflows.compare import compare
    from storyctl.workflows.score import score

_HOMES = {
    "BadPhotoError": "errors",
    "BOXES": "contracts.encoder",
    "DESCRIPTIONS": "contracts.encoder",
    "Batch": "nn.batch",
    "CombinedReward": "contracts.reward",
    "Corpus": "contracts.corpus",
    "Decoder": "nn.decoder",
    "DecoderContext": "nn.decoder",
    "Encoder": "contracts.encoder",
    "Example": "contracts.reward",
    "Features": "contracts.encoder",
    "Fused": "nn.fusion",
    "Fusion": "nn.fusion",
    "FusionContext": "nn.fusion",
    "FusionOptions": "nn.fusion",
    "LearnedReward": "nn.learned_reward",
    "Metric": "contracts.metric",
    "Options": "options",
    "PLAIN": "nn.policy",
    "Photo": "records",
    "PluginSpec": "hookspecs",
    "Policy": "nn.policy",
    "Reader": "contracts.reader",
    "Reward": "contracts.reward",
    "RewardContext": "contracts.reward",
    "RewardOptions": "contracts.reward",
    "Sentences": "nn.decoder",
    "Story": "records",
    "StoryctlError": "errors",
    "Stream": "nn.batch",
    "StreamShape": "contracts.encoder",
    "TeacherForced": "nn.decoder",
    "Tokenizer": "contracts.tokenizer",
    "UndefinedScoreError": "contracts.metric",
    "Vocabulary": "nn.vocabulary",
    "VocabularyOptions": "nn.vocabulary",
    "added_option": "options",
    "compare": "workflows.compare",
    "hookimpl": "hookspecs",
    "note": "reporting",
    "open_photo": "files.photos",
    "progress": "reporting",
    "score": "workflows.score",
    "warn": "reporting",
}

__all__ = [
    "BOXES",
    "DESCRIPTIONS",
    "PLAIN",
    "BadPhotoError",
    "Batch",
    "CombinedReward",
    "Corpus",
    "Decoder",
    "DecoderContext",
    "Encoder",
    "Example",
    "Features",
    "Fused",
    "Fusion",
    "FusionContext",
    "FusionOptions",
    "LearnedReward",
    "Metric",
    "Options",
    "Photo",
    "PluginSpec",
    "Policy",
    "Reader",
    "Reward",
    "RewardContext",
    "RewardOptions",
    "Sentences",
    "Story",
    "StoryctlError",
    "Stream",
    "StreamShape",
    "TeacherForced",
    "Tokenizer",
    "UndefinedScoreError",
    "Vocabulary",
    "VocabularyOptions",
    "added_option",
    "compare",
    "hookimpl",
    "note",
    "open_photo",
    "progress",
    "score",
    "warn",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"storyctl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
