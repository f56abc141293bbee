"""What plugin authors and Python users import. Every other module but `testing` is internal.

Names load on first use, so importing this module is quick and does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from storyctl.contracts.corpus import Corpus, Item, Passage
    from storyctl.contracts.encoder import (
        BOXES,
        DESCRIPTIONS,
        Encoder,
        Features,
        StreamShape,
        unknown_recipe,
    )
    from storyctl.contracts.metric import Floats, Metric, UndefinedScoreError, tally
    from storyctl.contracts.reader import Reader
    from storyctl.contracts.reward import (
        CombinedReward,
        Example,
        Reward,
        RewardContext,
        RewardOptions,
    )
    from storyctl.contracts.tokenizer import Tokenizer
    from storyctl.data.photo_files import find_photos
    from storyctl.data.table_files import has_tables
    from storyctl.data.tables import read_tables
    from storyctl.errors import BadPhotoError, StoryctlError, counted, first_line, name_some
    from storyctl.evaluation.compare.results import Comparison
    from storyctl.evaluation.documents import ReferenceDocuments
    from storyctl.evaluation.other_system import OtherSystem
    from storyctl.files.atomic import atomic_path, cannot_write, lock_folder
    from storyctl.files.cache import cache_folder
    from storyctl.files.photo_search import PHOTO_SUFFIXES, PhotoFinder, files_below, photos_by_stem
    from storyctl.files.photos import open_photo
    from storyctl.files.shrunk import open_shrunk
    from storyctl.files.text import cannot_read, read_json, read_json_lines, read_text, split_lines
    from storyctl.formats.columns import plain_name
    from storyctl.formats.csv_tables import cell_number, parse_table
    from storyctl.formats.fields import Fields, canonical_split
    from storyctl.formats.jsonl import is_story_line, parse_story_lines
    from storyctl.formats.stanford import with_splits
    from storyctl.formats.vist import parse_vist
    from storyctl.generation.decoder_generator import DecoderGenerator, RunGenerator
    from storyctl.generation.generator import Generation, Generator, Request, StepwiseGenerator
    from storyctl.generation.questions import Question, Respondent
    from storyctl.hookspecs import PluginSpec, hookimpl
    from storyctl.hub.downloads import before_downloading
    from storyctl.hub.fetch import (
        hub_file,
        optional_hub_file,
        quiet_transformers,
        require_hub,
        revision_of,
    )
    from storyctl.hub.models import (
        PROCESSOR_FILES,
        TOKENIZER_FILES,
        WEIGHTS_FILE,
        ModelSource,
        find_model,
        is_local,
    )
    from storyctl.nn.batch import Batch, Stream, story_means
    from storyctl.nn.cross_entropy import target_log_probs
    from storyctl.nn.decoder import Decoder, DecoderContext, Sentences, TeacherForced
    from storyctl.nn.device import best_device, upload
    from storyctl.nn.exporting import Exportable, Exported
    from storyctl.nn.fusion import Fused, Fusion, FusionContext, FusionOptions
    from storyctl.nn.learned_reward import LearnedReward
    from storyctl.nn.linear import (
        Affine,
        PackedMatmul,
        autocast_dtype,
        speed_up_linears,
        uses_onednn,
    )
    from storyctl.nn.lstm import lstm_cell, packed_gru, packed_lstm
    from storyctl.nn.packing import pack_sentences, pack_sequences
    from storyctl.nn.photo_cache import PhotoCache
    from storyctl.nn.policy import PLAIN, Policy
    from storyctl.nn.precision import has_bf16
    from storyctl.nn.pretrained import load_frozen, loading_model
    from storyctl.nn.projected_fusion import ProjectedFusion, ProjectedOptions
    from storyctl.nn.recurrent_decoder import RowDecoder, RowState
    from storyctl.nn.vocabulary import Vocabulary, VocabularyOptions
    from storyctl.options import LISTED, Options, added_option, parse_options
    from storyctl.records import Photo, Story, album_of
    from storyctl.reporting import note, progress, warn
    from storyctl.rewards.examples import Examples, photos_by_sentence
    from storyctl.rewards.mix import WeightedReward, standardised_sum
    from storyctl.scoring.bleu import bleu_scores, bleu_statistics
    from storyctl.scoring.cider import cider_scores, require_documents
    from storyctl.scoring.meteor import meteor_scorer
    from storyctl.scoring.ngrams import MAX_ORDER, NgramTable, ngrams_of
    from storyctl.scoring.protocols import PROTOCOLS
    from storyctl.scoring.reference import spice
    from storyctl.search.settings import SearchOptions
    from storyctl.storage.features import StoredFeatures
    from storyctl.storage.journal import Journal, current_journal
    from storyctl.storage.manifest import Manifest
    from storyctl.storage.predictions import Predictions
    from storyctl.storage.stamps import stamp_of
    from storyctl.text.abbreviations import is_abbreviation
    from storyctl.text.markup import without_markup
    from storyctl.text.preparation import sentences_of, tidy
    from storyctl.text.prose import as_prose
    from storyctl.text.sentences import split_sentences
    from storyctl.text.stop_words import STOP_WORDS
    from storyctl.text.words import words_of
    from storyctl.training.collapse import text_stats
    from storyctl.training.fitting import fit_module
    from storyctl.training.loss import LossOutput, MeanStat, PreparedBatch
    from storyctl.training.objective import Objective, ObjectiveContext
    from storyctl.training.rollouts import (
        Rollout,
        Sampler,
        StartingPolicy,
        weighted_sum,
        without_dropout,
    )
    from storyctl.training.settings import RlOptions, StageName, StageOptions
    from storyctl.workflows.compare import compare
    from storyctl.workflows.export.command import Export, export
    from storyctl.workflows.extract import Extraction, extract
    from storyctl.workflows.sample import sample
    from storyctl.workflows.score import ScoreResult, score
    from storyctl.workflows.storyteller import Storyteller, load
    from storyctl.workflows.train.command import train
    from storyctl.workflows.train.run import Training

_HOMES = {
    "Corpus": "contracts.corpus",
    "Item": "contracts.corpus",
    "Passage": "contracts.corpus",
    "BOXES": "contracts.encoder",
    "DESCRIPTIONS": "contracts.encoder",
    "Encoder": "contracts.encoder",
    "Features": "contracts.encoder",
    "StreamShape": "contracts.encoder",
    "unknown_recipe": "contracts.encoder",
    "Floats": "contracts.metric",
    "Metric": "contracts.metric",
    "UndefinedScoreError": "contracts.metric",
    "tally": "contracts.metric",
    "Reader": "contracts.reader",
    "CombinedReward": "contracts.reward",
    "Example": "contracts.reward",
    "Reward": "contracts.reward",
    "RewardContext": "contracts.reward",
    "RewardOptions": "contracts.reward",
    "Tokenizer": "contracts.tokenizer",
    "find_photos": "data.photo_files",
    "has_tables": "data.table_files",
    "read_tables": "data.tables",
    "BadPhotoError": "errors",
    "StoryctlError": "errors",
    "counted": "errors",
    "first_line": "errors",
    "name_some": "errors",
    "Comparison": "evaluation.compare.results",
    "ReferenceDocuments": "evaluation.documents",
    "OtherSystem": "evaluation.other_system",
    "atomic_path": "files.atomic",
    "cannot_write": "files.atomic",
    "lock_folder": "files.atomic",
    "cache_folder": "files.cache",
    "PHOTO_SUFFIXES": "files.photo_search",
    "PhotoFinder": "files.photo_search",
    "files_below": "files.photo_search",
    "photos_by_stem": "files.photo_search",
    "open_photo": "files.photos",
    "open_shrunk": "files.shrunk",
    "cannot_read": "files.text",
    "read_json": "files.text",
    "read_json_lines": "files.text",
    "read_text": "files.text",
    "split_lines": "files.text",
    "plain_name": "formats.columns",
    "cell_number": "formats.csv_tables",
    "parse_table": "formats.csv_tables",
    "Fields": "formats.fields",
    "canonical_split": "formats.fields",
    "is_story_line": "formats.jsonl",
    "parse_story_lines": "formats.jsonl",
    "with_splits": "formats.stanford",
    "parse_vist": "formats.vist",
    "DecoderGenerator": "generation.decoder_generator",
    "RunGenerator": "generation.decoder_generator",
    "Generation": "generation.generator",
    "Generator": "generation.generator",
    "Request": "generation.generator",
    "StepwiseGenerator": "generation.generator",
    "Question": "generation.questions",
    "Respondent": "generation.questions",
    "PluginSpec": "hookspecs",
    "hookimpl": "hookspecs",
    "before_downloading": "hub.downloads",
    "hub_file": "hub.fetch",
    "optional_hub_file": "hub.fetch",
    "quiet_transformers": "hub.fetch",
    "require_hub": "hub.fetch",
    "revision_of": "hub.fetch",
    "ModelSource": "hub.models",
    "PROCESSOR_FILES": "hub.models",
    "TOKENIZER_FILES": "hub.models",
    "WEIGHTS_FILE": "hub.models",
    "find_model": "hub.models",
    "is_local": "hub.models",
    "Batch": "nn.batch",
    "Stream": "nn.batch",
    "story_means": "nn.batch",
    "target_log_probs": "nn.cross_entropy",
    "Decoder": "nn.decoder",
    "DecoderContext": "nn.decoder",
    "Sentences": "nn.decoder",
    "TeacherForced": "nn.decoder",
    "best_device": "nn.device",
    "upload": "nn.device",
    "Exportable": "nn.exporting",
    "Exported": "nn.exporting",
    "Fused": "nn.fusion",
    "Fusion": "nn.fusion",
    "FusionContext": "nn.fusion",
    "FusionOptions": "nn.fusion",
    "LearnedReward": "nn.learned_reward",
    "Affine": "nn.linear",
    "PackedMatmul": "nn.linear",
    "autocast_dtype": "nn.linear",
    "speed_up_linears": "nn.linear",
    "uses_onednn": "nn.linear",
    "lstm_cell": "nn.lstm",
    "packed_gru": "nn.lstm",
    "packed_lstm": "nn.lstm",
    "pack_sentences": "nn.packing",
    "pack_sequences": "nn.packing",
    "PhotoCache": "nn.photo_cache",
    "PLAIN": "nn.policy",
    "Policy": "nn.policy",
    "has_bf16": "nn.precision",
    "load_frozen": "nn.pretrained",
    "loading_model": "nn.pretrained",
    "ProjectedFusion": "nn.projected_fusion",
    "ProjectedOptions": "nn.projected_fusion",
    "RowDecoder": "nn.recurrent_decoder",
    "RowState": "nn.recurrent_decoder",
    "Vocabulary": "nn.vocabulary",
    "VocabularyOptions": "nn.vocabulary",
    "LISTED": "options",
    "Options": "options",
    "added_option": "options",
    "parse_options": "options",
    "Photo": "records",
    "Story": "records",
    "album_of": "records",
    "note": "reporting",
    "progress": "reporting",
    "warn": "reporting",
    "Examples": "rewards.examples",
    "photos_by_sentence": "rewards.examples",
    "WeightedReward": "rewards.mix",
    "standardised_sum": "rewards.mix",
    "bleu_scores": "scoring.bleu",
    "bleu_statistics": "scoring.bleu",
    "cider_scores": "scoring.cider",
    "require_documents": "scoring.cider",
    "meteor_scorer": "scoring.meteor",
    "MAX_ORDER": "scoring.ngrams",
    "NgramTable": "scoring.ngrams",
    "ngrams_of": "scoring.ngrams",
    "PROTOCOLS": "scoring.protocols",
    "spice": "scoring.reference",
    "SearchOptions": "search.settings",
    "StoredFeatures": "storage.features",
    "Journal": "storage.journal",
    "current_journal": "storage.journal",
    "Manifest": "storage.manifest",
    "Predictions": "storage.predictions",
    "stamp_of": "storage.stamps",
    "is_abbreviation": "text.abbreviations",
    "without_markup": "text.markup",
    "sentences_of": "text.preparation",
    "tidy": "text.preparation",
    "as_prose": "text.prose",
    "split_sentences": "text.sentences",
    "STOP_WORDS": "text.stop_words",
    "words_of": "text.words",
    "text_stats": "training.collapse",
    "fit_module": "training.fitting",
    "LossOutput": "training.loss",
    "MeanStat": "training.loss",
    "PreparedBatch": "training.loss",
    "Objective": "training.objective",
    "ObjectiveContext": "training.objective",
    "Rollout": "training.rollouts",
    "Sampler": "training.rollouts",
    "StartingPolicy": "training.rollouts",
    "weighted_sum": "training.rollouts",
    "without_dropout": "training.rollouts",
    "RlOptions": "training.settings",
    "StageName": "training.settings",
    "StageOptions": "training.settings",
    "compare": "workflows.compare",
    "Export": "workflows.export.command",
    "export": "workflows.export.command",
    "Extraction": "workflows.extract",
    "extract": "workflows.extract",
    "sample": "workflows.sample",
    "ScoreResult": "workflows.score",
    "score": "workflows.score",
    "Storyteller": "workflows.storyteller",
    "load": "workflows.storyteller",
    "train": "workflows.train.command",
    "Training": "workflows.train.run",
}

__all__ = [
    "BOXES",
    "DESCRIPTIONS",
    "LISTED",
    "MAX_ORDER",
    "PHOTO_SUFFIXES",
    "PLAIN",
    "PROCESSOR_FILES",
    "PROTOCOLS",
    "STOP_WORDS",
    "TOKENIZER_FILES",
    "WEIGHTS_FILE",
    "Affine",
    "BadPhotoError",
    "Batch",
    "CombinedReward",
    "Comparison",
    "Corpus",
    "Decoder",
    "DecoderContext",
    "DecoderGenerator",
    "Encoder",
    "Example",
    "Examples",
    "Export",
    "Exportable",
    "Exported",
    "Extraction",
    "Features",
    "Fields",
    "Floats",
    "Fused",
    "Fusion",
    "FusionContext",
    "FusionOptions",
    "Generation",
    "Generator",
    "Item",
    "Journal",
    "LearnedReward",
    "LossOutput",
    "Manifest",
    "MeanStat",
    "Metric",
    "ModelSource",
    "NgramTable",
    "Objective",
    "ObjectiveContext",
    "Options",
    "OtherSystem",
    "PackedMatmul",
    "Passage",
    "Photo",
    "PhotoCache",
    "PhotoFinder",
    "PluginSpec",
    "Policy",
    "Predictions",
    "PreparedBatch",
    "ProjectedFusion",
    "ProjectedOptions",
    "Question",
    "Reader",
    "ReferenceDocuments",
    "Request",
    "Respondent",
    "Reward",
    "RewardContext",
    "RewardOptions",
    "RlOptions",
    "Rollout",
    "RowDecoder",
    "RowState",
    "RunGenerator",
    "Sampler",
    "ScoreResult",
    "SearchOptions",
    "Sentences",
    "StageName",
    "StageOptions",
    "StartingPolicy",
    "StepwiseGenerator",
    "StoredFeatures",
    "Story",
    "StoryctlError",
    "Storyteller",
    "Stream",
    "StreamShape",
    "TeacherForced",
    "Tokenizer",
    "Training",
    "UndefinedScoreError",
    "Vocabulary",
    "VocabularyOptions",
    "WeightedReward",
    "added_option",
    "album_of",
    "as_prose",
    "atomic_path",
    "autocast_dtype",
    "before_downloading",
    "best_device",
    "bleu_scores",
    "bleu_statistics",
    "cache_folder",
    "cannot_read",
    "cannot_write",
    "canonical_split",
    "cell_number",
    "cider_scores",
    "compare",
    "counted",
    "current_journal",
    "export",
    "extract",
    "files_below",
    "find_model",
    "find_photos",
    "first_line",
    "fit_module",
    "has_bf16",
    "has_tables",
    "hookimpl",
    "hub_file",
    "is_abbreviation",
    "is_local",
    "is_story_line",
    "load",
    "load_frozen",
    "loading_model",
    "lock_folder",
    "lstm_cell",
    "meteor_scorer",
    "name_some",
    "ngrams_of",
    "note",
    "open_photo",
    "open_shrunk",
    "optional_hub_file",
    "pack_sentences",
    "pack_sequences",
    "packed_gru",
    "packed_lstm",
    "parse_options",
    "parse_story_lines",
    "parse_table",
    "parse_vist",
    "photos_by_sentence",
    "photos_by_stem",
    "plain_name",
    "progress",
    "quiet_transformers",
    "read_json",
    "read_json_lines",
    "read_tables",
    "read_text",
    "require_documents",
    "require_hub",
    "revision_of",
    "sample",
    "score",
    "sentences_of",
    "speed_up_linears",
    "spice",
    "split_lines",
    "split_sentences",
    "stamp_of",
    "standardised_sum",
    "story_means",
    "tally",
    "target_log_probs",
    "text_stats",
    "tidy",
    "train",
    "unknown_recipe",
    "upload",
    "uses_onednn",
    "warn",
    "weighted_sum",
    "with_splits",
    "without_dropout",
    "without_markup",
    "words_of",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"storyctl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
