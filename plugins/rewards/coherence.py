"""Coherence (Hu et al. 2020): the chance, by BERT's next-sentence head, that a sentence follows."""

from collections.abc import Sequence
from typing import Literal

import torch

from storyctl.api import (
    Example,
    Reward,
    RewardContext,
    RewardOptions,
    StoryctlError,
    best_device,
    find_model,
    note,
)
from storyctl.errors import counted
from storyctl.files.hub import TOKENIZER_FILES
from storyctl_plugins.rewards.next_sentence import (
    FOLLOWS,
    RECORD,
    FitOptions,
    Fitted,
    Pair,
    PairClassifier,
    as_pair_text,
    fit,
    weights_digest,
)

BERT = "google-bert/bert-base-uncased"
FAST = "sentence-transformers/all-MiniLM-L6-v2"
_FEWEST_STORIES = 1000


class CoherenceOptions(FitOptions, RewardOptions):
    """The options of the coherence reward."""

    model: str | None = None
    """A BERT-like hub model or folder. A folder that is already fitted is used as it is."""
    fit: Literal["auto", "always", "never"] = "auto"
    """Whether to fit the model first. `auto` does so before training on 1,000 stories or more."""
    head: Literal["standard", "tanh"] = "standard"
    """`tanh` puts a tanh before the softmax, as the paper does."""


class Coherence(Reward):
    """A reward of the probability that each sentence follows the one before it.

    It comes from BERT's next-sentence classifier, which sees an empty text before a story's first
    sentence. The model to fit is `google-bert/bert-base-uncased` on CUDA, and
    `sentence-transformers/all-MiniLM-L6-v2` on a CPU. Scoring, and training on under 1,000 stories,
    use BERT-base without fitting. The paper gives no settings for fitting.

    Fitting sets true pairs of sentences against false ones, the `negatives`. An `album` negative
    takes its second sentence from another album, or from over 50 lines away if the file names no
    albums. That teaches topic but not order, which `swapped` adds. `scrambled` and `truncated`
    teach the model to refuse word salad and cut-off sentences, which expressiveness would reward.
    """

    Options = CoherenceOptions
    options: CoherenceOptions
    needs_references = False
    _name: str | None = None
    reads = ()

    def check(self, context: RewardContext) -> None:
        if self._name is not None:
            return
        options = self.options
        if context.is_fit_command and "fit" not in options.model_fields_set:
            options = options.model_copy(update={"fit": "always"})
        may_fit = context.folder is not None and context.steps != 0 and options.fit != "never"
        is_enough = len(context.stories) >= _FEWEST_STORIES
        self._will_fit = may_fit and (is_enough or options.fit == "always")
        is_fast = self._will_fit and best_device().type == "cpu"
        name = options.model or (FAST if is_fast else BERT)
        self._folder = find_model(name).fetched(TOKENIZER_FILES)
        if (self._folder / RECORD).is_file():
            self._will_fit &= options.fit == "always"
        elif not self._will_fit:
            few = f" ({counted(len(context.stories), 'story')} are too few)" if may_fit else ""
            note(f"Coherence: stock {name}, not fitted to these stories{few}.")
        self._load()
        if not (self._will_fit or self._classifier.has_head):
            raise StoryctlError(
                f"{name} has no next-sentence head, and it is not being fitted.",
                hint=f"Name {BERT}, or a folder from `storyctl fit coherence`. In training, "
                "--set reward.coherence.fit=always fits it on any number of stories.",
            )
        self._name = name

    def prepare(self, context: RewardContext) -> None:
        self.check(context)
        if self._will_fit and context.folder:
            fit(str(self._name), self._folder, self.options, context, context.folder)
            self._folder, self._will_fit = context.folder, False
            self._load()
        if (self._folder / RECORD).is_file():
            record = Fitted.read(self._folder / RECORD)
            self._name = f"{record.base}+fitted"
            note(
                f"Coherence: {self._folder}, which is {record.base} fitted for "
                f"{counted(record.steps, 'step')} (validation accuracy {record.accuracy:.1%})."
            )
        self._digest = weights_digest(self._folder)
        # A value's last bits depend on its batch, so remembering would spoil an exact resume.
        self._remembered: dict[Pair, float] | None = None if context.folder else {}

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        texts = (list(map(as_pair_text, story)) for story in stories)
        pairs = [pair for story in texts for pair in map(Pair, ["", *story], story)]
        known = {} if self._remembered is None else self._remembered
        new = [pair for pair in dict.fromkeys(pairs) if pair.second and pair not in known]
        known.update(zip(new, self.probabilities(new), strict=True))
        return [known.get(pair, 0.0) for pair in pairs]

    @torch.no_grad()
    def probabilities(self, pairs: Sequence[Pair]) -> list[float]:
        if not pairs:
            return []
        self._classifier.tally_cut(pairs)
        logits = self._classifier(pairs)
        logits = logits.tanh() if self.options.head == "tanh" else logits
        return list(logits.softmax(dim=1)[:, FOLLOWS].tolist())

    def signature(self) -> dict[str, object]:
        changed = {k: v for k, v in super().signature().items() if k in ("head", "max_pieces")}
        return {"model": f"{self._name}@{self._digest}"} | changed

    def _load(self) -> None:
        classifier = PairClassifier(self._folder, max_pieces=self.options.max_pieces)
        self._classifier = classifier.to(best_device()).eval()
