from .commands.compare import compare as compare
from .commands.export import Export as Export, export as export
from .commands.extract import Extraction as Extraction, extract as extract
from .commands.sample import load as load, sample as sample
from .commands.score import score as score
from .commands.train import train as train
from .comparison.results import Comparison as Comparison
from .data.cells import Fields as Fields
from .data.dataset import Reader as Reader
from .data.photos import (
    PhotoFinder as PhotoFinder,
    files_below as files_below,
    find_photos as find_photos,
)
from .data.published import is_story_line as is_story_line, parse_story_lines as parse_story_lines
from .errors import (
    BadPhotoError as BadPhotoError,
    StoryctlError as StoryctlError,
    name_some as name_some,
)
from .files.atomic import atomic_path as atomic_path
from .files.cache import cache_folder as cache_folder
from .files.hub import ModelSource as ModelSource, find_model as find_model
from .files.journal import Journal as Journal, current_journal as current_journal
from .files.photos import open_photo as open_photo
from .files.text import (
    read_json as read_json,
    read_json_lines as read_json_lines,
    read_text as read_text,
)
from .generation.decoder import (
    DecoderGenerator as DecoderGenerator,
    RunGenerator as RunGenerator,
)
from .generation.generator import (
    Generation as Generation,
    Generator as Generator,
    Request as Request,
    StepwiseGenerator as StepwiseGenerator,
)
from .generation.questions import Question as Question, Respondent as Respondent
from .generation.storyteller import Storyteller as Storyteller
from .models.batch import (
    Batch as Batch,
    Sentences as Sentences,
    Stream as Stream,
    story_means as story_means,
)
from .models.decoder import (
    PLAIN as PLAIN,
    Decoder as Decoder,
    DecoderContext as DecoderContext,
    Exportable as Exportable,
    Exported as Exported,
    Policy as Policy,
    RowDecoder as RowDecoder,
    RowState as RowState,
    TeacherForced as TeacherForced,
)
from .models.device import best_device as best_device
from .models.fast.cross_entropy import target_log_probs as target_log_probs
from .models.fast.linear import (
    Affine as Affine,
    PackedMatmul as PackedMatmul,
    autocast_dtype as autocast_dtype,
)
from .models.fast.recurrent import (
    lstm_cell as lstm_cell,
    pack_sentences as pack_sentences,
    packed_lstm as packed_lstm,
)
from .models.fusion import (
    Fused as Fused,
    Fusion as Fusion,
    FusionContext as FusionContext,
    FusionOptions as FusionOptions,
    ProjectedFusion as ProjectedFusion,
    ProjectedOptions as ProjectedOptions,
)
from .models.learned_reward import LearnedReward as LearnedReward
from .models.pretrained import (
    PhotoCache as PhotoCache,
    load_frozen as load_frozen,
    loading_model as loading_model,
)
from .models.vocabulary import Tokenizer as Tokenizer, VocabularyOptions as VocabularyOptions
from .options import Options as Options
from .records import Floats as Floats, Photo as Photo, Story as Story
from .registry import PluginSpec as PluginSpec, hookimpl as hookimpl
from .reporting import note as note, progress as progress, tally as tally, warn as warn
from .rewards import (
    CombinedReward as CombinedReward,
    Example as Example,
    Reward as Reward,
    RewardContext as RewardContext,
    RewardOptions as RewardOptions,
    WeightedReward as WeightedReward,
)
from .scoring.meteor import meteor_scorer as meteor_scorer
from .scoring.metric import (
    Corpus as Corpus,
    Item as Item,
    Metric as Metric,
    Passage as Passage,
    UndefinedScoreError as UndefinedScoreError,
)
from .scoring.ngrams import (
    NgramTable as NgramTable,
    bleu_scores as bleu_scores,
    cider_scores as cider_scores,
    ngrams_of as ngrams_of,
    require_documents as require_documents,
)
from .scoring.reference_set import ReferenceDocuments as ReferenceDocuments
from .scoring.scorer import ScoreResult as ScoreResult
from .search.settings import SearchOptions as SearchOptions
from .storage.encoder import (
    BOXES as BOXES,
    DESCRIPTIONS as DESCRIPTIONS,
    Encoder as Encoder,
    Features as Features,
    StreamShape as StreamShape,
    unknown_recipe as unknown_recipe,
)
from .storage.predictions import Predictions as Predictions
from .text.preparation import sentences_of as sentences_of, tidy as tidy, words_of as words_of
from .text.sentences import STOP_WORDS as STOP_WORDS
from .text.vist import as_prose as as_prose
from .training.loop import fit_module as fit_module
from .training.objective import (
    LossOutput as LossOutput,
    MeanStat as MeanStat,
    Objective as Objective,
    ObjectiveContext as ObjectiveContext,
    PreparedBatch as PreparedBatch,
)
from .training.rollouts import (
    Rollout as Rollout,
    Sampler as Sampler,
    StartingPolicy as StartingPolicy,
)
from .training.settings import (
    RlOptions as RlOptions,
    StageName as StageName,
    StageOptions as StageOptions,
)
from .training.train import Training as Training
from .workspace import resolve as resolve
