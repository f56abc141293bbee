"""The `search` settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from storyctl.errors import StoryctlError
from storyctl.options import LISTED, Options, parse_options

SELECTION_KEYS = frozenset({"samples", "rerank", "rerank_by"})
"""The settings that only `sample` acts on."""

_SAMPLING_KEYS = frozenset({"temperature", "top_k", "top_p"}) | SELECTION_KEYS
_USUAL_SAMPLES = 5
_METHOD_KEYS = _SAMPLING_KEYS | {"method", "beam"}


class SearchOptions(Options):
    """The settings of a search. Lengths count a sentence's tokens, without its end token."""

    method: Literal["beam", "greedy", "sample"] = "beam"
    """How words are chosen. Any setting for sampling or reranking implies `sample`."""
    beam: int = Field(5, ge=1, le=1000)
    """The width of the beam."""
    temperature: float = Field(1.0, gt=0)
    """The temperature for sampling, which applies before top-k and top-p."""
    top_k: int | None = Field(None, ge=1)
    """Samples from only this many of the likeliest tokens."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Samples from only the likeliest tokens that together have this probability."""
    seed: int = Field(0, ge=0)
    """Decides the random draws, together with the story's id. The batch plays no part."""
    min_length: int = Field(5, ge=0)
    """The fewest tokens in a sentence."""
    soft_length: int = Field(30, ge=0)
    """Past this many tokens, a sentence ends at the next `.`, `!` or `;`."""
    max_length: int = Field(100, ge=1)
    """The most tokens in a sentence. A cut sentence gets a warning, and is recorded."""
    length_penalty: float = Field(1.0, ge=0, le=10)
    """The power of its length by which a sentence's score is divided. 0 favours short ones."""
    block_ngrams: int = Field(0, ge=0)
    """Forbids repeating any run of this many tokens within a story. 0 turns it off."""
    block_doubles: bool = False
    """Forbids the same word twice in a row."""
    reuse_penalty: float = Field(0.0, ge=0)
    """Lowers the log-probability of each token that an earlier sentence has."""
    frequency_penalty: float = Field(0.0, ge=0)
    """Lowers a token's log-probability for each use in this sentence and the five before."""
    function_word_share: float = Field(0.25, ge=0, le=1)
    """The share of the frequency penalty that commas and words such as "the" get."""
    whole_sentences: bool = False
    """Ends a sentence only at a mark such as a full stop, and allows none before `min_length`."""
    distinct_sentences: bool = False
    """Forbids the same sentence twice in a story."""
    samples: int | None = Field(None, ge=1, le=1000)
    """The number of stories to sample for each input: by default 1, or 5 with `rerank`."""
    rerank: Annotated[tuple[str, ...], LISTED] = ()
    """The rewards that choose among the samples, each as `NAME` or `NAME=WEIGHT`."""
    rerank_by: Literal["sentence", "story"] = "sentence"
    """Whether the choice is made after each sentence, or once among whole stories."""
    sentences: int | Literal["stop", "reference"] | None = None
    """A paragraph's number of sentences, or its source: the `stop` head or the `reference`."""
    max_sentences: int = Field(6, ge=1, le=1000)
    """The most sentences in a paragraph whose number comes from either of those."""
    batch_size: int = Field(64, ge=1)
    """The number of stories that are written at once."""

    @field_validator("sentences", mode="before")
    @classmethod
    def _a_count_or_its_source(cls, given: Any) -> Any:
        is_count = str(given).isdecimal() and len(str(given)) < 4 and int(given) > 0
        if not is_count and given not in (None, "stop", "reference"):
            raise ValueError("It must be stop, reference, or a number from 1 to 999")
        return given

    @property
    def width(self) -> int:
        return self.beam if self.method == "beam" else 1

    @property
    def draws(self) -> int:
        """The stories written for each input."""
        return self.samples or (_USUAL_SAMPLES if self.rerank else 1)

    def sample_names(self, name: str) -> list[str]:
        """The ids of one input's stories: `ID`, `ID/2` and so on."""
        return [name, *(f"{name}/{number}" for number in range(2, self.draws + 1))]

    @property
    def description(self) -> str:
        method = f"beam {self.beam}" if self.method == "beam" else self.method
        parts = [method]
        if self.method == "sample":
            parts = [f"sampling at temperature {self.temperature:g}", f"seed {self.seed}"]
            parts += [f"top-k {self.top_k}"] if self.top_k else []
            parts += [f"top-p {self.top_p:g}"] if self.top_p < 1 else []
        if self.rerank:
            parts += [f"the best of {self.draws} for each {self.rerank_by}"]
        parts += [f"no repeated {self.block_ngrams}-grams"] if self.block_ngrams else []
        parts += ["no word twice in a row"] if self.block_doubles else []
        return ", ".join(parts)


def search_options(
    given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
) -> SearchOptions:
    """Lay the user's settings over a run's. A temperature, top-k or top-p implies sampling."""
    values = dict(inherited or {})
    sampling = sorted(_SAMPLING_KEYS & given.keys())
    implied = "sample" if sampling else "beam" if "beam" in given else None
    method = given.get("method", implied)
    if method and method != values.get("method"):
        values = {key: value for key, value in values.items() if key not in _METHOD_KEYS}
        values["method"] = method
    options = parse_options(SearchOptions, values | dict(given), section="search")
    unused = [] if options.method == "sample" else sampling
    if "beam" in given and options.beam != options.width:
        unused = [*unused, "beam"]
    if unused:
        raise StoryctlError(
            f"search.{unused[0]} has no effect when search.method is {options.method}.",
            hint="Choose one way to search: a beam, greedy, or temperature, top-k and top-p.",
        )
    return options
