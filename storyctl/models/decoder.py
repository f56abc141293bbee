"""The contract of a decoder, which gives sentences about photos their probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn

from storyctl.models.batch import Batch
from storyctl.models.fusion import Fusion
from storyctl.models.policy import PLAIN, Policy
from storyctl.models.tokenizer import Tokenizer
from storyctl.models.vocabulary import Vocabulary, VocabularyOptions
from storyctl.options import Options, Plugin
from storyctl.storage.encoder import StreamShape

State = TypeVar("State")

Sentences = Sequence[Sequence[Sequence[int]]]
"""Token ids by story and sentence. No sentence is empty: a whole one closes with the end token."""


@dataclass(frozen=True, kw_only=True)
class DecoderContext:
    """The inputs to building a decoder that depend on the data: its tokenizer and its streams.

    `fusion` builds the user's fusion mode, given the width of the decoder's queries. `precision` is
    the run's `train.precision`, for a decoder that chooses its own weights' type.
    """

    tokenizer: Tokenizer
    streams: Mapping[str, StreamShape]
    fusion: Callable[[int], Fusion[Any]] | None = None
    precision: str = "auto"


@dataclass(frozen=True)
class TeacherForced:
    """The output of teacher forcing: `log_probs` [N], and what only some objectives ask for.

    `losses` are further terms for maximum likelihood, each summed over the batch's sentences.
    `states` [N, D] are those that gave each token, for a critic to read. `attention` [B, S, R] is
    each region's share in each sentence.
    """

    log_probs: Tensor
    losses: Mapping[str, Tensor] = field(default_factory=dict)
    states: Tensor | None = None
    attention: Tensor | None = None


class Decoder(Plugin, nn.Module, ABC, Generic[State]):
    """The base class of models that write sentences about photos, a token at a time.

    Training calls `log_probs`. Search calls the rest, on a state that it never looks into.

    A state has one row for each story being written. No method may change a state in place.
    `storyctl.testing.check_decoder` tests all this.
    """

    Options: ClassVar[type[Options]] = VocabularyOptions

    streams: Sequence[str] = ("visual",)
    """The streams of features that it reads. With none, it opens `Batch.photos` itself."""

    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Its method's settings under `fusion`, `mle`, `rl`, `reward`, `search`. Users' beat them."""

    takes_regions: ClassVar[bool] = False
    """True if it uses `DecoderContext.fusion`. It then reads that fusion's streams."""

    sampling_options: ClassVar[Sequence[str]] = ()
    """The options that `sample` may change after training, such as a prompt."""

    has_stop_head: bool = False
    """True if `stops` can decide how many sentences a paragraph has."""

    state_width: int | None = None
    """D of `TeacherForced.states`, if `forward` gives them."""

    def __init__(self, options: Any, context: DecoderContext) -> None:
        nn.Module.__init__(self)
        Plugin.__init__(self, options)
        self.tokenizer = context.tokenizer

    @classmethod
    def pinned_options(cls, options: Any) -> Any:
        """Options that rebuild this very decoder later, with downloads named by revision."""
        return options

    @classmethod
    def check(cls, options: Any) -> None:
        """Fetch what these pinned options need, or raise `StoryctlError`. `doctor` calls this."""

    @classmethod
    def fit_tokenizer(cls, options: Any, sentences: Iterable[str]) -> Tokenizer:
        """Make a new run's tokenizer. The default needs options built on `VocabularyOptions`."""
        return Vocabulary.fit(sentences, options)

    @classmethod
    def load_tokenizer(cls, options: Any, folder: Path) -> Tokenizer:
        return Vocabulary.load(folder, options)

    def fit_features(self, batches: Iterable[Batch]) -> None:
        """See the training photos, in random order, before a new run's first step."""

    def begin_step(self, stage: str, epoch: float) -> None:
        """Hear how far the stage `mle` or `rl` has come, before each of its updates."""

    def decayed_parameters(self) -> Iterable[nn.Parameter]:
        """The parameters that weight decay acts on."""
        return self.parameters()

    def stops(self, state: State) -> Tensor:
        """Whether the sentence that each row has just ended is its paragraph's last [N]."""
        raise NotImplementedError

    def forward(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> TeacherForced:
        """Run teacher forcing. Override this to give further losses, or states."""
        return TeacherForced(self.log_probs(batch, sentences, policy))

    @abstractmethod
    def log_probs(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> Tensor:
        """The log-probability of each token given all before it, flat and in the order given.

        `policy.log_probs` turns logits into these.
        """

    @abstractmethod
    def start(self, batch: Batch) -> State:
        """The state before the first sentence."""

    @abstractmethod
    def next_sentence(self, state: State) -> State:
        """Begin a sentence, from the first state or the one whose logits gave the last token."""

    @abstractmethod
    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read one token a row [N], `tokenizer.start` at first, and return logits [N, V]."""

    @abstractmethod
    def select(self, state: State, rows: Tensor) -> State:
        """Keep these rows, in this order. A row may be named more than once."""

    @abstractmethod
    def join(self, states: Sequence[State]) -> State:
        """Put together the rows of states that ended the same sentence at different steps."""
